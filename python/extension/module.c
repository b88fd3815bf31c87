// The module's table of functions and constants, and its exceptions.
#include "braze/training.h"
#include "model.h"

Names names;

PyObject *raise_status(PyObject *owner, const braze_status *status) {
    if (PyErr_Occurred())
        return NULL;
    PyObject *message = PyUnicode_DecodeUTF8(status->message, (Py_ssize_t)strlen(status->message), "replace");
    PyObject *error = PyObject_CallMethod(owner, "explain", "iiN", (int)status->code, status->call, message);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *raise_plain_status(const braze_status *status) {
    PyObject *errors = PyErr_Occurred() ? NULL : PyImport_ImportModule("braze._errors");
    if (errors)
        raise_status(errors, status);
    Py_XDECREF(errors);
    return NULL;
}

static PyObject *operator_is_native(PyObject *Py_UNUSED(module), PyObject *name) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    return text ? PyBool_FromLong(braze_operator_is_native(text)) : NULL;
}

static PyMethodDef functions[] = {
    {"operator_is_native", operator_is_native, METH_O, NULL},
    {"profile_start", native_profile_start, METH_NOARGS, NULL},
    {"profile_stop", native_profile_stop, METH_O, NULL},
    {"observe_steps", native_observe_steps, METH_VARARGS, NULL},
    {"compare", native_compare, METH_VARARGS, NULL},
    {"graph_create", native_graph_create, METH_NOARGS, NULL},
    {"graph_constant", native_graph_constant, METH_VARARGS, NULL},
    {"graph_symbol", native_graph_symbol, METH_VARARGS, NULL},
    {"graph_size", native_graph_size, METH_VARARGS, NULL},
    {"graph_real", native_graph_real, METH_VARARGS, NULL},
    {"graph_function", native_graph_function, METH_VARARGS, NULL},
    {"graph_input", native_graph_input, METH_VARARGS, NULL},
    {"graph_call", native_graph_call, METH_VARARGS, NULL},
    {"graph_seed", native_graph_seed, METH_VARARGS, NULL},
    {"graph_output", native_graph_output, METH_VARARGS, NULL},
    {"graph_cut", native_graph_cut, METH_VARARGS, NULL},
    {"graph_release_inputs", native_graph_release_inputs, METH_O, NULL},
    {"graph_keep_sum_order", native_graph_keep_sum_order, METH_O, NULL},
    {"graph_compile", native_graph_compile, METH_VARARGS, NULL},
    {"graph_describe", native_graph_describe, METH_VARARGS, NULL},
    {"plan_create", native_plan_create, METH_VARARGS, NULL},
    {"plan_run", native_plan_run, METH_VARARGS, NULL},
    {"gpu_use_allocator", native_gpu_use_allocator, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

// clang-format off
#define PUBLIC(name) {#name, BRAZE_##name}
#define OWN(name) {#name, name}
static const struct { const char *name; long value; } constants[] = {
    PUBLIC(MAX_RANK), PUBLIC(OPAQUE), PUBLIC(DEVICE_BEST), PUBLIC(DEVICE_CPU), PUBLIC(DEVICE_GPU),
    PUBLIC(INVALID_ARGUMENT), PUBLIC(IO_FAILED),
    PUBLIC(UNSUPPORTED), PUBLIC(OUT_OF_MEMORY), PUBLIC(INDEX_OUT_OF_RANGE), PUBLIC(DIVISION_BY_ZERO),
    PUBLIC(SIZE_ADD), PUBLIC(SIZE_MULTIPLY), PUBLIC(SIZE_FLOOR_DIVIDE), PUBLIC(SIZE_MODULO),
    PUBLIC(SIZE_MINIMUM), PUBLIC(SIZE_MAXIMUM),
    PUBLIC(ARGUMENT_DTYPE), PUBLIC(ARGUMENT_SIZE), PUBLIC(ARGUMENT_TENSOR),
    PUBLIC(FORM_IR), PUBLIC(FORM_SCHEDULE), PUBLIC(FORM_SOURCE), PUBLIC(FORM_OBJECTS),
    PUBLIC(MARK_AFTER_FORWARD), PUBLIC(MARK_BACKWARD), PUBLIC(MARK_WANTED), PUBLIC(MARK_STATIC),
    PUBLIC(MARK_OVERWRITTEN), PUBLIC(MARK_SAVE), PUBLIC(MARK_RECOMPUTE),
    PUBLIC(FATE_UNUSED), PUBLIC(FATE_COMPUTED), PUBLIC(FATE_QUANTIZED),
    OWN(INPUT_OPAQUE), OWN(INPUT_MUTATED), OWN(INPUT_FROZEN), OWN(INPUT_VERSIONED),
    OWN(EXTENT_SYMBOLIC), OWN(EXTENT_UNGUARDED),
};
// clang-format on

static bool add_dtype_names(PyObject *module) {
    PyObject *list = PyList_New(BRAZE_OPAQUE);
    for (int dtype = 0; list && dtype < BRAZE_OPAQUE; dtype++)
        PyList_SetItem(list, dtype, PyUnicode_FromString(braze_dtype_name((braze_dtype)dtype)));
    bool added = !PyErr_Occurred() && PyModule_AddObjectRef(module, "DTYPE_NAMES", list) == 0;
    Py_XDECREF(list);
    return added;
}

static bool initialize(PyObject *module) {
#define INTERN(name)                                \
    names.name = PyUnicode_InternFromString(#name); \
    if (!names.name)                                \
        return false;
    EACH_NAME(INTERN)
#undef INTERN
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    return PyModule_AddStringConstant(module, "BRAZE_VERSION", braze_version()) == 0 &&
           add_dtype_names(module) && add_package_functions(module) && add_offload_functions(module);
}

PyMODINIT_FUNC PyInit__native(void) { // NOLINT(bugprone-reserved-identifier): Python picks the name
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "braze._native", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !initialize(module))
        Py_CLEAR(module);
    return module;
}
