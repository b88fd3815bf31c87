// The profiler and the comparison of tensors.
#include "extension.h"

#include "braze/compare.h"
#include "braze/profile.h"

static PyObject *raise_plainly(const braze_status *status) {
    PyErr_SetString(status->code == BRAZE_OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_RuntimeError,
                    status->message);
    return NULL;
}

static PyObject *take_json(char *json) {
    PyObject *bytes = PyBytes_FromString(json);
    free(json);
    return bytes;
}

PyObject *describe_program(const braze_program *program, const int64_t *symbols) {
    char *json;
    braze_status status;
    return braze_program_describe(program, symbols, &json, &status) == BRAZE_OK ? take_json(json)
                                                                                : raise_plainly(&status);
}

PyObject *native_profile_start(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    braze_status status;
    return braze_profile_start(&status) == BRAZE_OK ? Py_NewRef(Py_None) : raise_plainly(&status);
}

PyObject *native_profile_stop(PyObject *Py_UNUSED(module), PyObject *wanted) {
    char *json = NULL;
    braze_status status;
    PyThreadState *thread = PyEval_SaveThread();
    braze_code code = braze_profile_stop(wanted == Py_True ? &json : NULL, &status);
    PyEval_RestoreThread(thread);
    if (code != BRAZE_OK)
        return raise_plainly(&status);
    return json ? take_json(json) : PyBytes_FromString("");
}

static void tell_observer(void *observer, const char *name) {
    PyGILState_STATE state = PyGILState_Ensure();
    // A fallback call's exception may be on its way up.
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *none = PyObject_CallFunction(observer, "z", name);
    if (!none)
        PyErr_WriteUnraisable(observer);
    Py_XDECREF(none);
    PyErr_Restore(type, error, traceback);
    PyGILState_Release(state);
}

PyObject *native_observe_steps(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *observer, *function, *arguments;
    if (!PyArg_ParseTuple(args, "OOO!", &observer, &function, &PyTuple_Type, &arguments))
        return NULL;
    braze_observe_steps(tell_observer, observer);
    PyObject *result = PyObject_CallObject(function, arguments);
    braze_observe_steps(NULL, NULL);
    return result;
}

// Of (address, dtype, sizes, strides). None leaves the rank as it is.
static int parse_tensor(PyObject *object, void *result) {
    braze_tensor *tensor = result;
    unsigned long long address;
    int dtype;
    PyObject *sizes, *strides;
    if (object == Py_None)
        return true;
    if (!PyArg_ParseTuple(object, "KiO!O!", &address, &dtype, &PyTuple_Type, &sizes, &PyTuple_Type, &strides))
        return false;
    *tensor =
        (braze_tensor){(void *)(uintptr_t)address, (braze_dtype)dtype, .rank = (int32_t)PyTuple_Size(sizes)};
    for (int32_t i = 0; i < tensor->rank && i < BRAZE_MAX_RANK && i < PyTuple_Size(strides); i++) {
        tensor->sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(sizes, i));
        tensor->strides[i] = PyLong_AsLongLong(PyTuple_GetItem(strides, i));
    }
    return !PyErr_Occurred();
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
    return code == BRAZE_OK ? Py_NewRef(Py_None) : raise_plainly(&status);
}
