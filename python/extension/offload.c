// braze/offload.h for Python, and which offloads a run has inputs from.
#include "extension.h"

#define OFFLOAD_CAPSULE "braze.offload"

// A run holds its inputs, and through them their offloads.
typedef struct Offload {
    braze_offload *native;
    // By address: the version counter of the tensor that a run last had there.
    PyObject *versions;
    struct Offload *next;
} Offload;

// The GIL guards the list.
static Offload *alive;

static void free_offload(Offload *offload) {
    Py_XDECREF(offload->versions);
    PyThreadState *thread = PyEval_SaveThread();
    braze_offload_destroy(offload->native);
    PyEval_RestoreThread(thread);
    PyMem_Free(offload);
}

static void destroy_offload(PyObject *capsule) {
    Offload *offload = PyCapsule_GetPointer(capsule, OFFLOAD_CAPSULE), **link = &alive;
    while (*link != offload)
        link = &(*link)->next;
    *link = offload->next;
    free_offload(offload);
}

static int parse_offload(PyObject *object, void *offload) {
    return (*(Offload **)offload = PyCapsule_GetPointer(object, OFFLOAD_CAPSULE)) != NULL;
}

static PyObject *offload_create(PyObject *Py_UNUSED(module), PyObject *args) {
    int gpu;
    long long budget;
    if (!PyArg_ParseTuple(args, "iL", &gpu, &budget))
        return NULL;
    Offload *offload = PyMem_Calloc(1, sizeof *offload);
    if (!offload)
        return PyErr_NoMemory();
    braze_status status;
    offload->versions = PyDict_New();
    if (braze_offload_create(gpu, budget, &offload->native, &status) != BRAZE_OK)
        raise_plain_status(&status);
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(offload, OFFLOAD_CAPSULE, destroy_offload);
    if (!capsule) {
        free_offload(offload);
        return NULL;
    }
    offload->next = alive;
    alive = offload;
    return capsule;
}

// Keeps the GIL, under which other threads look through the offload's memory.
static PyObject *offload_allocate(PyObject *Py_UNUSED(module), PyObject *args) {
    Offload *offload;
    long long bytes;
    if (!PyArg_ParseTuple(args, "O&L", parse_offload, &offload, &bytes))
        return NULL;
    void *memory;
    braze_status status;
    return braze_offload_allocate(offload->native, bytes, &memory, &status) == BRAZE_OK
               ? PyLong_FromVoidPtr(memory)
               : raise_plain_status(&status);
}

static PyObject *offload_measure(PyObject *Py_UNUSED(module), PyObject *capsule) {
    Offload *offload;
    if (!parse_offload(capsule, (void *)&offload))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    long long ring = braze_offload_measure(offload->native, BRAZE_OFFLOAD_RING),
              resident = braze_offload_measure(offload->native, BRAZE_OFFLOAD_RESIDENT),
              streamed = braze_offload_measure(offload->native, BRAZE_OFFLOAD_STREAMED);
    PyEval_RestoreThread(thread);
    return Py_BuildValue("LLL", ring, resident, streamed);
}

static PyObject *parse_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *text;
    if (!PyArg_ParseTuple(args, "s", &text))
        return NULL;
    int64_t bytes;
    braze_status status;
    return braze_parse_bytes(text, &bytes, &status) == BRAZE_OK ? PyLong_FromLongLong(bytes)
                                                                : raise_plain_status(&status);
}

static bool note_version(const Offload *offload, PyObject *tensor, void *address) {
    int64_t version = read_version(tensor);
    PyObject *key = PyLong_FromVoidPtr(address);
    PyObject *known = key ? PyDict_GetItem(offload->versions, key) : NULL;
    if (key && (!known || PyLong_AsLongLong(known) != version)) {
        braze_offload_refresh(offload->native);
        PyObject *number = PyLong_FromLongLong(version);
        if (number)
            PyDict_SetItem(offload->versions, key, number);
        Py_XDECREF(number);
    }
    Py_XDECREF(key);
    return !PyErr_Occurred();
}

bool find_offloads(Frame *frame, PyObject *inputs, void *const *addresses) {
    for (const Offload *offload = alive; offload; offload = offload->next) {
        bool is_needed = false;
        for (int32_t i = 0; i < frame->plan->input_count; i++) {
            if (!braze_offload_holds(offload->native, addresses[i]))
                continue;
            if (!note_version(offload, PyList_GetItem(inputs, i), addresses[i]))
                return false;
            is_needed = true;
        }
        if (!is_needed)
            continue;
        void *grown =
            PyMem_Realloc((void *)frame->offloads, (size_t)(frame->offload_count + 1) * sizeof(void *));
        if (!grown)
            return PyErr_NoMemory();
        frame->offloads = (braze_offload **)grown;
        frame->offloads[frame->offload_count++] = offload->native;
    }
    return true;
}

bool add_offload_functions(PyObject *module) {
    static PyMethodDef functions[] = {
        {"offload_create", offload_create, METH_VARARGS, NULL},
        {"offload_allocate", offload_allocate, METH_VARARGS, NULL},
        {"offload_measure", offload_measure, METH_O, NULL},
        {"parse_bytes", parse_bytes, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
