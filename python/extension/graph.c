// The graph builder of braze/compiler.h, with Python objects in place of its structures.
#include "extension.h"

static void destroy_graph(PyObject *capsule) {
    braze_graph_destroy(PyCapsule_GetPointer(capsule, GRAPH_CAPSULE));
}

int parse_graph(PyObject *object, void *graph) {
    braze_graph *pointer = PyCapsule_GetPointer(object, GRAPH_CAPSULE);
    *(braze_graph **)graph = pointer;
    return pointer != NULL;
}

PyObject *native_graph_create(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    braze_graph *graph = braze_graph_create();
    if (!graph)
        return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(graph, GRAPH_CAPSULE, destroy_graph);
    if (!capsule)
        braze_graph_destroy(graph);
    return capsule;
}

PyObject *native_graph_constant(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    long long value;
    if (!PyArg_ParseTuple(args, "O&L", parse_graph, &graph, &value))
        return NULL;
    return PyLong_FromLong(braze_graph_constant(graph, value));
}

PyObject *native_graph_symbol(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    long long minimum, maximum, example;
    int real, late, read_back;
    if (!PyArg_ParseTuple(args, "O&LLLppp", parse_graph, &graph, &minimum, &maximum, &example, &real, &late,
                          &read_back))
        return NULL;
    braze_symbol symbol = {.minimum = minimum,
                           .maximum = maximum,
                           .example = example,
                           .real = real,
                           .late = late,
                           .read_back = read_back};
    return PyLong_FromLong(braze_graph_symbol(graph, &symbol));
}

PyObject *native_graph_size(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    int op, left, right;
    if (!PyArg_ParseTuple(args, "O&iii", parse_graph, &graph, &op, &left, &right))
        return NULL;
    return PyLong_FromLong(braze_graph_size(graph, (braze_size_operator)op, left, right));
}

PyObject *native_graph_real(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    double value;
    if (!PyArg_ParseTuple(args, "O&d", parse_graph, &graph, &value))
        return NULL;
    return PyLong_FromLong(braze_graph_real(graph, value));
}

PyObject *native_graph_function(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    const char *name;
    braze_size operands[3];
    if (!PyArg_ParseTuple(args, "O&si|ii", parse_graph, &graph, &name, operands, operands + 1, operands + 2))
        return NULL;
    return PyLong_FromLong(braze_graph_function(graph, name, operands, (int32_t)PyTuple_Size(args) - 2));
}

// What a braze_type points to.
typedef struct Layout {
    braze_size sizes[BRAZE_MAX_RANK], strides[BRAZE_MAX_RANK];
} Layout;

static bool read_type(PyObject *object, braze_type *type, Layout *layout) {
    int dtype;
    PyObject *sizes, *strides;
    if (!PyArg_ParseTuple(object, "iO!O!ii", &dtype, &PyList_Type, &sizes, &PyList_Type, &strides,
                          &type->offset, &type->base))
        return false;
    Py_ssize_t rank = PyList_Size(sizes);
    if (rank > BRAZE_MAX_RANK || rank != PyList_Size(strides)) {
        PyErr_Format(PyExc_ValueError, "a type has a stride for each of at most %d sizes", BRAZE_MAX_RANK);
        return false;
    }
    for (Py_ssize_t i = 0; i < rank; i++) {
        layout->sizes[i] = (braze_size)PyLong_AsLong(PyList_GetItem(sizes, i));
        layout->strides[i] = (braze_size)PyLong_AsLong(PyList_GetItem(strides, i));
    }
    type->dtype = (braze_dtype)dtype;
    type->rank = (int32_t)rank;
    type->sizes = layout->sizes;
    type->strides = layout->strides;
    return !PyErr_Occurred();
}

PyObject *native_graph_input(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    PyObject *object;
    int frozen;
    braze_type type;
    Layout layout;
    if (!PyArg_ParseTuple(args, "O&Op", parse_graph, &graph, &object, &frozen) ||
        !read_type(object, &type, &layout))
        return NULL;
    return PyLong_FromLong(braze_graph_input(graph, &type, frozen));
}

static bool read_argument(PyObject *object, braze_argument *argument);

// Whether or not this succeeds, the caller frees the items.
static bool read_list(PyObject *objects, braze_argument *list) {
    Py_ssize_t count = PyList_Size(objects);
    braze_argument *items = PyMem_Calloc((size_t)count, sizeof *items);
    if (!items) {
        PyErr_NoMemory();
        return false;
    }
    list->kind = BRAZE_ARGUMENT_LIST;
    list->items = items;
    list->count = (int32_t)count;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_argument(PyList_GetItem(objects, i), &items[i]))
            return false;
    return true;
}

static void free_items(const braze_argument *argument) {
    if (argument->kind != BRAZE_ARGUMENT_LIST)
        return;
    for (int32_t i = 0; i < argument->count; i++)
        free_items(&argument->items[i]);
    PyMem_Free((void *)argument->items);
}

static bool read_argument(PyObject *object, braze_argument *argument) {
    if (PyList_Check(object))
        return read_list(object, argument);
    argument->kind = BRAZE_ARGUMENT_OPAQUE;
    if (object == Py_None) {
        argument->kind = BRAZE_ARGUMENT_NONE;
    } else if (PyLong_Check(object)) {
        int overflow;
        argument->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        if (!overflow)
            argument->kind = PyBool_Check(object) ? BRAZE_ARGUMENT_BOOL : BRAZE_ARGUMENT_INTEGER;
    } else if (PyFloat_Check(object)) {
        argument->kind = BRAZE_ARGUMENT_REAL;
        argument->real = PyFloat_AsDouble(object);
    } else if (PyUnicode_Check(object)) {
        argument->kind = BRAZE_ARGUMENT_STRING;
        argument->string = PyUnicode_AsUTF8AndSize(object, NULL);
    } else if (PyTuple_Check(object)) {
        int kind, handle;
        if (!PyArg_ParseTuple(object, "ii", &kind, &handle))
            return false;
        argument->kind = (braze_argument_kind)kind;
        argument->integer = handle;
    }
    return !PyErr_Occurred();
}

static bool read_names(PyObject *objects, const braze_argument *list) {
    for (int32_t i = 0; i < list->count; i++) {
        PyObject *object = PyList_GetItem(objects, i);
        const char *name = object ? PyUnicode_AsUTF8AndSize(object, NULL) : NULL;
        if (!name)
            return false;
        ((braze_argument *)list->items)[i].name = name;
    }
    return true;
}

PyObject *native_graph_call(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    braze_operation operation = {0};
    PyObject *argument_names, *arguments, *results;
    int defines_symbols, on_gpu;
    if (!PyArg_ParseTuple(args, "O&sO!O!O!ppz", parse_graph, &graph, &operation.name, &PyList_Type,
                          &argument_names, &PyList_Type, &arguments, &PyList_Type, &results, &defines_symbols,
                          &on_gpu, &operation.source))
        return NULL;

    Py_ssize_t result_count = PyList_Size(results);
    braze_type *types = PyMem_Calloc((size_t)result_count, sizeof *types);
    Layout *layouts = PyMem_Calloc((size_t)result_count, sizeof *layouts);
    braze_argument list = {0};
    if (!types || !layouts)
        PyErr_NoMemory();
    bool ok = types && layouts && read_list(arguments, &list) && read_names(argument_names, &list);
    for (Py_ssize_t i = 0; ok && i < result_count; i++)
        ok = read_type(PyList_GetItem(results, i), &types[i], &layouts[i]);

    operation.arguments = list.items;
    operation.argument_count = list.count;
    operation.results = types;
    operation.result_count = (int32_t)result_count;
    operation.defines_symbols = defines_symbols;
    operation.on_gpu = on_gpu;
    PyObject *first = ok ? PyLong_FromLong(braze_graph_call(graph, &operation)) : NULL;
    free_items(&list);
    PyMem_Free(layouts);
    PyMem_Free(types);
    return first;
}

PyObject *native_graph_seed(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    if (!PyArg_ParseTuple(args, "O&", parse_graph, &graph))
        return NULL;
    return PyBool_FromLong(braze_graph_seed(graph) >= 0);
}

PyObject *native_graph_output(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    braze_value value;
    if (!PyArg_ParseTuple(args, "O&i", parse_graph, &graph, &value))
        return NULL;
    braze_graph_output(graph, value);
    Py_RETURN_NONE;
}
