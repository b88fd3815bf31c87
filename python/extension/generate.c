// braze_model_generate for Python.
#include "model.h"

#include "braze/generate.h"

typedef struct Listener {
    PyObject *function;
    // The callback takes the GIL back from here.
    PyThreadState *thread;
} Listener;

// Also lets Ctrl-C end the work.
static bool pass_on(void *context, int64_t id) {
    Listener *listener = context;
    PyEval_RestoreThread(listener->thread);
    PyObject *answer =
        PyErr_CheckSignals() == 0 ? PyObject_CallFunction(listener->function, "L", (long long)id) : NULL;
    bool go_on = answer == Py_True;
    Py_XDECREF(answer);
    listener->thread = PyEval_SaveThread();
    return go_on;
}

// Each list of ids is bytes, whose contents CPython aligns for int64.
static const int64_t *ids_in(PyObject *bytes, int64_t *count) {
    *count = PyBytes_Size(bytes) / (Py_ssize_t)sizeof(int64_t);
    return (const int64_t *)PyBytes_AsString(bytes);
}

PyObject *native_model_generate(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_model *model;
    PyObject *prompt, *stop_ids;
    Listener listener;
    braze_generate_options options = {.on_token = pass_on, .context = &listener};
    int64_t max_new_tokens, length, stop_count = 0;
    if (!PyArg_ParseTuple(args, "O&SLdLdKOO", parse_model, &model, &prompt, &max_new_tokens,
                          &options.temperature, &options.top_k, &options.top_p, &options.seed, &stop_ids,
                          &listener.function))
        return NULL;
    const int64_t *ids = ids_in(prompt, &length);
    if (stop_ids != Py_None && !(options.stop_ids = ids_in(stop_ids, &stop_count)))
        return NULL;
    options.stop_count = (int32_t)stop_count;
    braze_status status;
    listener.thread = PyEval_SaveThread();
    braze_code code = braze_model_generate(model, ids, length, max_new_tokens, &options, NULL, NULL, &status);
    PyEval_RestoreThread(listener.thread);
    return code == BRAZE_OK && !PyErr_Occurred() ? Py_NewRef(Py_None) : raise_plain_status(&status);
}
