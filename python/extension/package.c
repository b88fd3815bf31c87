// braze_package for Python.
#include "model.h"

typedef struct Packaging {
    braze_package_options options;
    // Bytes objects that hold the arrays of the sources and options.
    PyObject *blocks;
    // A function, or else a path as bytes.
    PyObject *write;
    // Takes the JSON of each record.
    PyObject *record;
    // The callbacks take the GIL back from here.
    PyThreadState *thread;
} Packaging;

// An array with an element for each item of the tuple, and one of zeros.
static void *array_for(Packaging *packaging, PyObject *tuple, size_t size, int32_t *count) {
    Py_ssize_t length = PyTuple_Size(tuple);
    PyObject *block = length < 0 ? NULL : PyBytes_FromStringAndSize(NULL, (length + 1) * (Py_ssize_t)size);
    bool kept = block && PyList_Append(packaging->blocks, block) == 0;
    Py_XDECREF(block);
    *count = (int32_t)length;
    return kept ? memset(PyBytes_AsString(block), 0, (size_t)(length + 1) * size) : NULL;
}

static bool read_strings(Packaging *packaging, PyObject *tuple, const char *const **result, int32_t *count) {
    const char **strings = array_for(packaging, tuple, sizeof *strings, count);
    *result = strings;
    for (int32_t i = 0; strings && i < *count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &strings[i]))
            return false;
    return strings != NULL;
}

static bool read_metadata(Packaging *packaging, PyObject *pairs, const braze_metadata **result,
                          int32_t *count) {
    braze_metadata *metadata = array_for(packaging, pairs, sizeof *metadata, count);
    *result = metadata;
    for (int32_t i = 0; metadata && i < *count; i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "ss", &metadata[i].key, &metadata[i].value))
            return false;
    return metadata != NULL;
}

static bool read_source(Packaging *packaging, PyObject *tuple, braze_source *source) {
    PyObject *path, *targets, *metadata;
    if (!PyArg_ParseTuple(tuple, "sSOO", &source->method, &path, &targets, &metadata))
        return false;
    source->path = PyBytes_AsString(path);
    return read_strings(packaging, targets, &source->targets, &source->target_count) &&
           read_metadata(packaging, metadata, &source->metadata, &source->metadata_count);
}

// Lets Ctrl-C end the work.
static bool check_signals(void *context, const char *Py_UNUSED(stage), int64_t Py_UNUSED(done),
                          int64_t Py_UNUSED(total)) {
    Packaging *packaging = context;
    PyEval_RestoreThread(packaging->thread);
    bool go_on = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
    packaging->thread = PyEval_SaveThread();
    return go_on;
}

// The bytes are copied, a piece at a time, since a file object may keep what it is given.
static bool write_bytes(void *context, const void *bytes, size_t length) {
    enum { PIECE_BYTES = 1 << 20 };
    Packaging *packaging = context;
    PyEval_RestoreThread(packaging->thread);
    for (size_t at = 0; at < length && !PyErr_Occurred(); at += PIECE_BYTES) {
        size_t piece = length - at < PIECE_BYTES ? length - at : PIECE_BYTES;
        Py_XDECREF(PyObject_CallFunction(
            packaging->write, "N", PyBytes_FromStringAndSize((const char *)bytes + at, (Py_ssize_t)piece)));
    }
    bool written = !PyErr_Occurred();
    packaging->thread = PyEval_SaveThread();
    return written;
}

static void pass_record(void *context, const char *json) {
    Packaging *packaging = context;
    PyEval_RestoreThread(packaging->thread);
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(packaging->record, "y", json));
    packaging->thread = PyEval_SaveThread();
}

static PyObject *package_with(Packaging *packaging, PyObject *programs, PyObject *metadata) {
    braze_package_options *options = &packaging->options;
    int32_t count;
    braze_source *sources = array_for(packaging, programs, sizeof *sources, &count);
    if (!sources || !read_metadata(packaging, metadata, &options->metadata, &options->metadata_count))
        return NULL;
    for (int32_t i = 0; i < count; i++)
        if (!read_source(packaging, PyTuple_GetItem(programs, i), &sources[i]))
            return NULL;
    const char *path = PyBytes_Check(packaging->write) ? PyBytes_AsString(packaging->write) : NULL;
    braze_status status;
    packaging->thread = PyEval_SaveThread();
    braze_code code = path ? braze_package(sources, count, options, path, &status)
                           : braze_package_write(sources, count, options, write_bytes, packaging, &status);
    PyEval_RestoreThread(packaging->thread);
    return code == BRAZE_OK && !PyErr_Occurred() ? Py_NewRef(Py_None) : raise_plain_status(&status);
}

PyObject *native_package(PyObject *Py_UNUSED(module), PyObject *args) {
    Packaging packaging = {
        .options = {.progress = check_signals, .context = &packaging, .record = pass_record}};
    PyObject *programs, *metadata, *settings, *schemas;
    int weights, deterministic, single_copy, is_static;
    if (!PyArg_ParseTuple(args, "OOOpOpOzpO", &programs, &packaging.write, &metadata, &weights, &settings,
                          &deterministic, &packaging.record, &packaging.options.quantize, &single_copy,
                          &schemas))
        return NULL;
    braze_project project = {0};
    if (settings != Py_None) {
        if (!PyArg_ParseTuple(settings, "zpz", &project.name, &is_static, &project.folder))
            return NULL;
        project.is_static = is_static;
        packaging.options.project = &project;
    }
    packaging.options.omit_weights = !weights;
    packaging.options.deterministic = deterministic;
    packaging.options.single_copy = single_copy;
    packaging.blocks = PyList_New(0);
    int32_t count;
    PyObject *result =
        packaging.blocks && read_strings(&packaging, schemas, &packaging.options.operators, &count)
            ? package_with(&packaging, programs, metadata)
            : NULL;
    Py_XDECREF(packaging.blocks);
    return result;
}
