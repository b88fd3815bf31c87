// braze/training.h, with Python objects in place of its structures.
#include "extension.h"

#include "braze/training.h"

PyObject *native_graph_cut(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    PyObject *origins, *marks;
    braze_options options = {0};
    unsigned dtypes;
    long long least_bytes;
    int scaled, excludes_inputs;
    if (!PyArg_ParseTuple(args, "O&OzS(ILpp)", parse_graph, &graph, &origins, &options.target, &marks,
                          &dtypes, &least_bytes, &scaled, &excludes_inputs))
        return NULL;
    const braze_cut *cut;
    braze_status status;
    if (braze_graph_cut(
            graph, &options, (const uint8_t *)PyBytes_AsString(marks), (int32_t)PyBytes_Size(marks),
            &(braze_quantization){dtypes, least_bytes, scaled, excludes_inputs}, &cut, &status) != BRAZE_OK)
        return raise_status(origins, &status);
    return Py_BuildValue("NNNNLL", PyBytes_FromStringAndSize((const char *)cut->fates, cut->value_count),
                         PyBytes_FromStringAndSize((const char *)cut->twins,
                                                   cut->value_count * (Py_ssize_t)sizeof *cut->twins),
                         PyBytes_FromStringAndSize((const char *)cut->unread,
                                                   cut->call_count * (Py_ssize_t)sizeof *cut->unread),
                         PyBytes_FromStringAndSize((const char *)cut->channels_last, cut->value_count),
                         (long long)cut->saved_bytes, (long long)cut->spared_bytes);
}

PyObject *native_graph_keep_sum_order(PyObject *Py_UNUSED(module), PyObject *object) {
    braze_graph *graph;
    if (!parse_graph(object, &graph))
        return NULL;
    braze_graph_keep_sum_order(graph);
    Py_RETURN_NONE;
}

PyObject *native_graph_release_inputs(PyObject *Py_UNUSED(module), PyObject *object) {
    braze_graph *graph;
    if (!parse_graph(object, &graph))
        return NULL;
    braze_graph_release_inputs(graph);
    Py_RETURN_NONE;
}
