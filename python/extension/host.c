// The callbacks of braze_host. Slots are kept here; whatever takes PyTorch goes to braze._host.Host.
#include "extension.h"

bool read_address(PyObject *tensor, void **address) {
    // An effect token is declared as an empty tensor but arrives as None.
    if (tensor == Py_None) {
        *address = NULL;
        return true;
    }
    PyObject *number = PyObject_CallMethodObjArgs(tensor, names.data_ptr, NULL);
    if (!number)
        return false;
    *address = PyLong_AsVoidPtr(number);
    Py_DECREF(number);
    return *address || !PyErr_Occurred();
}

bool read_symbols(const Frame *frame, int64_t *symbols) {
    for (int32_t i = 0; i < frame->plan->symbol_count; i++) {
        PyObject *value = PyDict_GetItem(frame->values, PyTuple_GetItem(frame->plan->symbol_names, i));
        if (value && PyFloat_Check(value)) {
            double real = PyFloat_AsDouble(value);
            memcpy(&symbols[i], &real, sizeof real);
        } else if (value) {
            symbols[i] = PyLong_AsLongLong(value);
            if (symbols[i] == -1 && PyErr_Occurred())
                return false;
        }
    }
    return true;
}

static PyObject *integer_tuple(const int64_t *integers, int32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(integers[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

// Calls host.method(sizes, strides, dtype), followed by `tensor` and `offset` unless they are NULL.
static PyObject *call_with_layout(const Frame *frame, PyObject *method, const braze_tensor *layout,
                                  PyObject *tensor, PyObject *offset) {
    PyObject *sizes = integer_tuple(layout->sizes, layout->rank);
    PyObject *strides = sizes ? integer_tuple(layout->strides, layout->rank) : NULL;
    PyObject *dtypes = strides ? PyObject_GetAttr(frame->host, names.dtypes) : NULL;
    PyObject *dtype = dtypes ? PyTuple_GetItem(dtypes, layout->dtype) : NULL;
    PyObject *result =
        dtype ? PyObject_CallMethodObjArgs(frame->host, method, sizes, strides, dtype, tensor, offset, NULL)
              : NULL;
    Py_XDECREF(dtypes);
    Py_XDECREF(strides);
    Py_XDECREF(sizes);
    return result;
}

// Takes over the reference to `tensor`.
static void store(Slot *slot, PyObject *tensor, bool is_result) {
    PyObject *old = slot->tensor;
    *slot = (Slot){tensor, is_result};
    Py_XDECREF(old);
}

// A borrowed reference.
static PyObject *load(const Frame *frame, int32_t slot) {
    PyObject *tensor = frame->slots[slot].tensor;
    if (!tensor)
        PyErr_Format(PyExc_RuntimeError, "internal error in Braze: slot %d is read while empty", slot);
    return tensor;
}

static bool fill_slot(Frame *frame, Slot *slot, braze_tensor *layout) {
    if (layout->dtype == BRAZE_OPAQUE) {
        layout->data = NULL;
        return true;
    }
    PyObject *tensor = slot->is_result ? call_with_layout(frame, names.lay_out, layout, slot->tensor, NULL)
                                       : call_with_layout(frame, names.allocate, layout, NULL, NULL);
    if (!tensor)
        return false;
    store(slot, tensor, slot->is_result);
    return read_address(tensor, &layout->data);
}

static bool provide(void *context, int32_t slot, braze_tensor *tensor) {
    Frame *frame = context;
    PyEval_RestoreThread(frame->thread);
    bool ok = fill_slot(frame, &frame->slots[slot], tensor);
    frame->thread = PyEval_SaveThread();
    return ok;
}

// Returns the list of the call's results, of which only those that are wanted need be valid.
static PyObject *call_host(Frame *frame, int32_t number, const int32_t *operands, int32_t operand_count,
                           const int32_t *results, int32_t result_count, const int64_t *symbols) {
    PyObject *tensors = PyTuple_New(operand_count);
    for (int32_t i = 0; tensors && i < operand_count; i++) {
        PyObject *tensor = load(frame, operands[i]);
        if (!tensor || PyTuple_SetItem(tensors, i, Py_NewRef(tensor)) < 0)
            Py_CLEAR(tensors);
    }
    PyObject *wanted = tensors ? PyTuple_New(result_count) : NULL;
    for (int32_t i = 0; wanted && i < result_count; i++)
        PyTuple_SetItem(wanted, i, PyBool_FromLong(results[i] >= 0));
    PyObject *bytes = wanted
                          ? PyBytes_FromStringAndSize((const char *)symbols,
                                                      frame->plan->symbol_count * (Py_ssize_t)sizeof *symbols)
                          : NULL;
    return PyObject_CallMethod(frame->host, "call", "iNNON", number, tensors, wanted, frame->values, bytes);
}

static bool call(void *context, int32_t number, const int32_t *operands, int32_t operand_count,
                 const int32_t *results, int32_t result_count, int64_t *symbols) {
    Frame *frame = context;
    PyEval_RestoreThread(frame->thread);
    PyObject *tensors = call_host(frame, number, operands, operand_count, results, result_count, symbols);
    bool ok = tensors && read_symbols(frame, symbols);
    for (int32_t i = 0; ok && i < result_count; i++) {
        PyObject *tensor = PyList_GetItem(tensors, i);
        ok = tensor != NULL;
        if (ok && results[i] >= 0)
            store(&frame->slots[results[i]], Py_NewRef(tensor), true);
    }
    Py_XDECREF(tensors);
    frame->thread = PyEval_SaveThread();
    return ok;
}

static void release(void *context, int32_t slot) {
    Frame *frame = context;
    PyEval_RestoreThread(frame->thread);
    store(&frame->slots[slot], NULL, false);
    frame->thread = PyEval_SaveThread();
}

static PyObject *make_output(Frame *frame, int32_t slot, const braze_tensor *view, int64_t offset) {
    PyObject *tensor = load(frame, slot);
    if (!tensor || !view)
        return Py_XNewRef(tensor);
    PyObject *number = PyLong_FromLongLong(offset);
    PyObject *method = slot < frame->plan->input_count ? names.view : names.alias;
    PyObject *result = number ? call_with_layout(frame, method, view, tensor, number) : NULL;
    Py_XDECREF(number);
    return result;
}

static bool output(void *context, int32_t index, int32_t slot, const braze_tensor *view, int64_t offset) {
    Frame *frame = context;
    PyEval_RestoreThread(frame->thread);
    PyObject *tensor = make_output(frame, slot, view, offset);
    bool ok = tensor && PyList_SetItem(frame->outputs, index, tensor) == 0;
    frame->thread = PyEval_SaveThread();
    return ok;
}

braze_host frame_host(Frame *frame) {
    return (braze_host){frame, provide, call, release, output};
}
