// braze/model.h for Python. Whatever may wait or take long runs without the GIL.
#include "model.h"

#define MODEL_CAPSULE "braze.model"
#define METHOD_CAPSULE "braze.method"

static void destroy_model(PyObject *capsule) {
    braze_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    PyThreadState *thread = PyEval_SaveThread();
    braze_model_destroy(model);
    PyEval_RestoreThread(thread);
}

static PyObject *wrap_model(braze_code code, braze_model *model, const braze_status *status) {
    if (code != BRAZE_OK)
        return raise_plain_status(status);
    PyObject *capsule = PyCapsule_New(model, MODEL_CAPSULE, destroy_model);
    if (!capsule)
        braze_model_destroy(model);
    return capsule;
}

int parse_model(PyObject *object, void *model) {
    return (*(braze_model **)model = PyCapsule_GetPointer(object, MODEL_CAPSULE)) != NULL;
}

static int parse_method(PyObject *object, void *method) {
    return (*(braze_method **)method = PyCapsule_GetPointer(object, METHOD_CAPSULE)) != NULL;
}

static PyObject *load_operators(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    braze_status status;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    return braze_load_operators(path, &status) == BRAZE_OK ? Py_NewRef(Py_None) : raise_plain_status(&status);
}

static PyObject *model_open(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source;
    int is_path, device;
    long long budget;
    braze_model_options options = {.accept_library = true};
    char *bytes;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "SpiiiL", &source, &is_path, &device, &options.gpu_index, &options.threads,
                          &budget) ||
        PyBytes_AsStringAndSize(source, &bytes, &length) < 0)
        return NULL;
    options.device = (braze_device)device;
    options.weight_budget = budget;
    braze_model *model = NULL;
    braze_status status;
    PyThreadState *thread = PyEval_SaveThread();
    braze_code code = is_path ? braze_model_open(bytes, &options, &model, &status)
                              : braze_model_open_memory(bytes, (size_t)length, &options, &model, &status);
    PyEval_RestoreThread(thread);
    return wrap_model(code, model, &status);
}

static PyObject *model_clone(PyObject *Py_UNUSED(module), PyObject *capsule) {
    braze_model *model, *clone = NULL;
    if (!parse_model(capsule, (void *)&model))
        return NULL;
    braze_status status;
    PyThreadState *thread = PyEval_SaveThread();
    braze_code code = braze_model_clone(model, &clone, &status);
    PyEval_RestoreThread(thread);
    return wrap_model(code, clone, &status);
}

static PyObject *model_manifest(PyObject *Py_UNUSED(module), PyObject *capsule) {
    braze_model *model;
    return parse_model(capsule, (void *)&model) ? PyBytes_FromString(braze_model_manifest(model)) : NULL;
}

static PyObject *model_method(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_model *model;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", parse_model, &model, &name) || !import_numpy())
        return NULL;
    braze_method *method;
    braze_status status;
    PyThreadState *thread = PyEval_SaveThread();
    braze_code code = braze_model_method(model, name, &method, &status);
    PyEval_RestoreThread(thread);
    if (code != BRAZE_OK)
        return raise_plain_status(&status);
    return Py_BuildValue("Nsi", PyCapsule_New(method, METHOD_CAPSULE, NULL), braze_method_target(method),
                         braze_method_gpu(method));
}

// ---- calls ----

// Returns false for a value that it does not take, and may then have set an exception.
static bool read_scalar(PyObject *object, braze_item *item) {
    if (object == Py_None) {
        item->kind = BRAZE_ITEM_NONE;
    } else if (PyLong_Check(object)) {
        int overflow;
        item->kind = PyBool_Check(object) ? BRAZE_ITEM_BOOL : BRAZE_ITEM_INTEGER;
        item->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        return !overflow;
    } else if (PyFloat_Check(object)) {
        item->kind = BRAZE_ITEM_REAL;
        item->real = PyFloat_AsDouble(object);
    } else {
        item->kind = BRAZE_ITEM_STRING;
        return PyUnicode_Check(object) && PyArg_Parse(object, "s", &item->string);
    }
    return true;
}

typedef struct Call {
    braze_method *method;
    braze_call_options options;
    // Whether tensors come as views instead of arrays, and go as DLPack capsules instead of arrays.
    bool takes_views, gives_dlpack;
} Call;

static bool read_input(const Call *call, int32_t index, PyObject *object, braze_item *item) {
    if (call->takes_views && PyTuple_Check(object))
        return read_view(object, &item->tensor, &item->on_gpu);
    const braze_port *port = braze_method_port(call->method, BRAZE_INPUTS, index);
    // NumPy's float64 is a Python float, too.
    if (port && port->example.kind == BRAZE_ITEM_TENSOR)
        return read_array(object, port->written, &item->tensor);
    return read_scalar(object, item);
}

static PyObject *wrap_output(const Call *call, braze_item *item) {
    switch (item->kind) {
    case BRAZE_ITEM_TENSOR:
        return call->gives_dlpack ? output_as_dlpack(item, braze_method_gpu(call->method))
                                  : output_as_array(item);
    case BRAZE_ITEM_BOOL:
        return PyBool_FromLong(item->integer != 0);
    case BRAZE_ITEM_INTEGER:
        return PyLong_FromLongLong(item->integer);
    case BRAZE_ITEM_REAL:
        return PyFloat_FromDouble(item->real);
    case BRAZE_ITEM_STRING:
        return PyUnicode_FromString(item->string);
    default:
        Py_RETURN_NONE;
    }
}

static PyObject *wrap_outputs(const Call *call, braze_item *outputs, int32_t count) {
    PyObject *list = PyList_New(count);
    int32_t taken = 0;
    for (; list && taken < count; taken++) {
        PyObject *value = wrap_output(call, &outputs[taken]);
        if (!value || PyList_SetItem(list, taken, value) < 0)
            Py_CLEAR(list);
    }
    braze_items_release(outputs + taken, count - taken);
    return list;
}

static PyObject *call_with(const Call *call, PyObject *values, braze_item *inputs, int32_t output_count) {
    int32_t input_count = (int32_t)PyTuple_Size(values);
    for (int32_t i = 0; i < input_count; i++)
        if (!read_input(call, i, PyTuple_GetItem(values, i), &inputs[i]))
            return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    braze_item *outputs = inputs + input_count;
    braze_status status;
    PyThreadState *thread = PyEval_SaveThread();
    braze_code code =
        braze_method_call(call->method, inputs, input_count, outputs, output_count, &call->options, &status);
    PyEval_RestoreThread(thread);
    return code == BRAZE_OK ? wrap_outputs(call, outputs, output_count) : raise_plain_status(&status);
}

static PyObject *method_call(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call = {0};
    PyObject *values, *settings = Py_None;
    int gives_dlpack = -1;
    if (!PyArg_ParseTuple(args, "O&O!|piO", parse_method, &call.method, &PyTuple_Type, &values, &gives_dlpack,
                          &call.options.threads, &settings))
        return NULL;
    call.takes_views = gives_dlpack >= 0;
    call.gives_dlpack = gives_dlpack > 0;
    braze_gpu gpu;
    if (settings != Py_None) {
        if (!read_gpu(settings, &gpu))
            return NULL;
        call.options.gpu = &gpu;
        call.options.outputs_on_gpu = true;
    }
    int32_t output_count = braze_method_count(call.method, BRAZE_OUTPUTS);
    braze_item *items = PyMem_Calloc((size_t)(PyTuple_Size(values) + output_count), sizeof *items);
    PyObject *outputs = items ? call_with(&call, values, items, output_count) : PyErr_NoMemory();
    PyMem_Free(items);
    return outputs;
}

static bool read_weights(PyObject *pairs, braze_weight *weights) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(pairs); i++) {
        PyObject *view;
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "sO", &weights[i].name, &view) ||
            !read_view(view, &weights[i].tensor, &weights[i].on_gpu))
            return false;
    }
    return true;
}

static PyObject *method_set_weights(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_method *method;
    PyObject *pairs;
    int complete, borrow;
    if (!PyArg_ParseTuple(args, "O&O!pp", parse_method, &method, &PyTuple_Type, &pairs, &complete, &borrow))
        return NULL;
    int32_t count = (int32_t)PyTuple_Size(pairs);
    braze_weight *weights = PyMem_Calloc((size_t)count, sizeof *weights);
    if (!weights)
        return PyErr_NoMemory();
    braze_code code = BRAZE_HOST_FAILED;
    braze_status status;
    if (read_weights(pairs, weights)) {
        uint32_t flags = (complete ? BRAZE_WEIGHTS_COMPLETE : 0) | (borrow ? BRAZE_WEIGHTS_BORROW : 0);
        PyThreadState *thread = PyEval_SaveThread();
        code = braze_method_set_weights(method, weights, count, flags, &status);
        PyEval_RestoreThread(thread);
    }
    PyMem_Free(weights);
    return code == BRAZE_OK ? Py_NewRef(Py_None) : raise_plain_status(&status);
}

bool add_package_functions(PyObject *module) {
    static PyMethodDef functions[] = {
        {"package", native_package, METH_VARARGS, NULL},
        {"load_operators", load_operators, METH_VARARGS, NULL},
        {"model_open", model_open, METH_VARARGS, NULL},
        {"model_clone", model_clone, METH_O, NULL},
        {"model_manifest", model_manifest, METH_O, NULL},
        {"model_method", model_method, METH_VARARGS, NULL},
        {"model_generate", native_model_generate, METH_VARARGS, NULL},
        {"method_call", method_call, METH_VARARGS, NULL},
        {"method_set_weights", method_set_weights, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
