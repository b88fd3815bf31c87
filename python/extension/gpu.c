// Where a run on a GPU goes, and the memory that it takes from PyTorch.
#include "extension.h"

// Kept for good, as prepared memory may be freed after all else is gone.
static PyObject *torch_allocate, *torch_free;

// The device is PyTorch's current one. Tuning asks for more than it needs, so a refusal raises nothing here.
static void *allocate(void *Py_UNUSED(context), int32_t Py_UNUSED(device), void *stream, int64_t bytes) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *number =
        PyObject_CallFunction(torch_allocate, "LN", (long long)bytes, PyLong_FromVoidPtr(stream));
    void *memory = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    PyErr_Clear();
    PyGILState_Release(state);
    return memory;
}

// A callback's exception may be on its way up.
static void release(void *Py_UNUSED(context), void *memory) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *none = PyObject_CallFunction(torch_free, "N", PyLong_FromVoidPtr(memory));
    Py_XDECREF(none);
    PyErr_Restore(type, error, traceback);
    PyGILState_Release(state);
}

PyObject *native_gpu_use_allocator(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_UnpackTuple(args, "gpu_use_allocator", 2, 2, &torch_allocate, &torch_free))
        return NULL;
    Py_INCREF(torch_allocate);
    Py_INCREF(torch_free);
    Py_RETURN_NONE;
}

bool read_gpu(PyObject *settings, braze_gpu *gpu) {
    int device, tf32_matmul, tf32_convolution, deterministic;
    unsigned long long stream;
    if (!PyArg_ParseTuple(settings, "iKppp", &device, &stream, &tf32_matmul, &tf32_convolution,
                          &deterministic))
        return false;
    *gpu = (braze_gpu){.device = device,
                       .stream = (void *)(uintptr_t)stream,
                       .tf32_matmul = tf32_matmul,
                       .tf32_convolution = tf32_convolution,
                       .deterministic = deterministic,
                       .allocate = allocate,
                       .free = release};
    return true;
}
