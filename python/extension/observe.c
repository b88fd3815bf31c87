// The profiler and the comparison of tensors.
#include "extension.h"

#include "braze/compare.h"
#include "braze/profile.h"

static PyObject *take_json(char *json) {
    PyObject *bytes = PyBytes_FromString(json);
    free(json);
    return bytes;
}

PyObject *describe_program(const braze_program *program, const int64_t *symbols) {
    char *json;
    braze_status status;
    return braze_program_describe(program, symbols, &json, &status) == BRAZE_OK ? take_json(json)
                                                                                : raise_plain_status(&status);
}

PyObject *native_profile_start(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    braze_status status;
    return braze_profile_start(&status) == BRAZE_OK ? Py_NewRef(Py_None) : raise_plain_status(&status);
}

PyObject *native_profile_stop(PyObject *Py_UNUSED(module), PyObject *wanted) {
    char *json = NULL;
    braze_status status;
    PyThreadState *thread = PyEval_SaveThread();
    braze_code code = braze_profile_stop(wanted == Py_True ? &json : NULL, &status);
    PyEval_RestoreThread(thread);
    if (code != BRAZE_OK)
        return raise_plain_status(&status);
    return json ? take_json(json) : PyBytes_FromString("");
}

// Observers nest, as when braze.verify runs under torch.profiler.
typedef struct Observer {
    PyObject *function;
    struct Observer *outer;
} Observer;

static _Thread_local Observer *innermost;

static void tell_observers(void *first, const char *name) {
    PyGILState_STATE state = PyGILState_Ensure();
    // A fallback call's exception may be on its way up.
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    for (const Observer *observer = first; observer; observer = observer->outer) {
        PyObject *none = PyObject_CallFunction(observer->function, "z", name);
        if (!none)
            PyErr_WriteUnraisable(observer->function);
        Py_XDECREF(none);
    }
    PyErr_Restore(type, error, traceback);
    PyGILState_Release(state);
}

static void set_innermost(Observer *observer) {
    innermost = observer;
    braze_observe_steps(observer ? tell_observers : NULL, observer);
}

PyObject *native_observe_steps(PyObject *Py_UNUSED(module), PyObject *args) {
    Observer observer = {.outer = innermost};
    PyObject *function, *arguments;
    if (!PyArg_ParseTuple(args, "OOO!", &observer.function, &function, &PyTuple_Type, &arguments))
        return NULL;
    // A fallback call may run another program, whose steps the same function then hears of once.
    if (innermost && innermost->function == observer.function)
        return PyObject_CallObject(function, arguments);
    set_innermost(&observer);
    PyObject *result = PyObject_CallObject(function, arguments);
    set_innermost(observer.outer);
    return result;
}

// None leaves the rank as it is.
static int parse_tensor(PyObject *view, void *tensor) {
    bool on_gpu;
    return view == Py_None || read_view(view, tensor, &on_gpu);
}

PyObject *native_compare(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_tensor actual = {.rank = -1}, expected = actual, exact = actual;
    if (!PyArg_ParseTuple(args, "O&O&O&", parse_tensor, &actual, parse_tensor, &expected, parse_tensor,
                          &exact))
        return NULL;
    braze_status status;
    PyThreadState *thread = PyEval_SaveThread();
    braze_code code = braze_compare(&actual, &expected, exact.rank < 0 ? NULL : &exact, 0, &status);
    PyEval_RestoreThread(thread);
    if (code == BRAZE_ASSERTION_FAILED)
        return PyUnicode_FromString(status.message);
    return code == BRAZE_OK ? Py_NewRef(Py_None) : raise_plain_status(&status);
}
