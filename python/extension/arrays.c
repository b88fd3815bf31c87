// Tensors from Views, to and from NumPy's array interface, and to DLPack. The last two are fixed ABIs, so
// neither needs a header.
#include "model.h"

#include <stdlib.h>

static const char kinds[BRAZE_OPAQUE] = {
    [BRAZE_BOOL] = 'b',  [BRAZE_UINT8] = 'u',   [BRAZE_INT8] = 'i',    [BRAZE_UINT16] = 'u',
    [BRAZE_INT16] = 'i', [BRAZE_UINT32] = 'u',  [BRAZE_INT32] = 'i',   [BRAZE_UINT64] = 'u',
    [BRAZE_INT64] = 'i', [BRAZE_FLOAT16] = 'f', [BRAZE_FLOAT32] = 'f', [BRAZE_FLOAT64] = 'f',
};

bool read_view(PyObject *view, braze_tensor *tensor, bool *on_gpu) {
    unsigned long long address;
    int dtype, is_on_gpu;
    PyObject *sizes, *strides;
    if (!PyArg_ParseTuple(view, "KiO!O!p", &address, &dtype, &PyTuple_Type, &sizes, &PyTuple_Type, &strides,
                          &is_on_gpu))
        return false;
    // The library refuses a rank that is too high before it reads any size.
    *tensor =
        (braze_tensor){(void *)(uintptr_t)address, (braze_dtype)dtype, .rank = (int32_t)PyTuple_Size(sizes)};
    for (int32_t axis = 0; axis < tensor->rank && axis < BRAZE_MAX_RANK; axis++) {
        tensor->sizes[axis] = PyLong_AsLongLong(PyTuple_GetItem(sizes, axis));
        tensor->strides[axis] = PyLong_AsLongLong(PyTuple_GetItem(strides, axis));
    }
    *on_gpu = is_on_gpu;
    return !PyErr_Occurred();
}

// ---- NumPy ----

enum { INTERFACE_VERSION = 2, ARRAY_ALIGNED = 0x100, ARRAY_NOT_SWAPPED = 0x200, ARRAY_WRITEABLE = 0x400 };

// What __array_struct__ points to. Its strides count bytes.
typedef struct ArrayInterface {
    int version, rank;
    char kind;
    int width, flags;
    Py_ssize_t *sizes, *strides;
    void *data;
    PyObject *fields;
} ArrayInterface;

// The base of an array that a call returned.
typedef struct Output {
    PyObject object;
    braze_item item;
    ArrayInterface interface;
    Py_ssize_t sizes[BRAZE_MAX_RANK], strides[BRAZE_MAX_RANK];
} Output;

static PyObject *ndarray, *asarray, *array_struct, *output_type;

static PyObject *get_interface(PyObject *self, void *Py_UNUSED(closure)) {
    return PyCapsule_New(&((Output *)self)->interface, NULL, NULL);
}

static void destroy_output(PyObject *self) {
    braze_items_release(&((Output *)self)->item, 1);
    PyObject_Free(self);
    Py_DECREF(output_type);
}

bool import_numpy(void) {
    static PyGetSetDef attributes[] = {{.name = "__array_struct__", .get = get_interface}, {0}};
    static PyType_Slot slots[] = {{Py_tp_getset, attributes}, {Py_tp_dealloc, destroy_output}, {0}};
    static PyType_Spec spec = {"braze._native.Output", sizeof(Output), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    if (output_type)
        return true;
    PyObject *numpy = PyImport_ImportModule("numpy");
    ndarray = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
    asarray = ndarray ? PyObject_GetAttrString(numpy, "asarray") : NULL;
    array_struct = asarray ? PyUnicode_InternFromString(attributes[0].name) : NULL;
    Py_XDECREF(numpy);
    if (array_struct && !output_type)
        output_type = PyType_FromSpec(&spec);
    return output_type != NULL;
}

static bool read_interface(const ArrayInterface *array, bool written, braze_tensor *tensor) {
    int wanted = ARRAY_NOT_SWAPPED | (written ? ARRAY_WRITEABLE : 0);
    if ((array->flags & wanted) != wanted || array->rank > BRAZE_MAX_RANK)
        return false;
    braze_dtype dtype = 0;
    while (dtype < BRAZE_OPAQUE && (kinds[dtype] != array->kind || braze_dtype_bytes(dtype) != array->width))
        dtype++;
    if (dtype == BRAZE_OPAQUE)
        return false;
    *tensor = (braze_tensor){.data = array->data, .dtype = dtype, .rank = array->rank};
    for (int axis = 0; axis < array->rank; axis++) {
        if (array->strides[axis] % array->width)
            return false;
        tensor->sizes[axis] = array->sizes[axis];
        tensor->strides[axis] = array->strides[axis] / array->width;
    }
    return true;
}

bool read_array(PyObject *object, bool written, braze_tensor *tensor) {
    if ((PyObject *)Py_TYPE(object) != ndarray)
        return false;
    PyObject *capsule = PyObject_GetAttr(object, array_struct);
    const ArrayInterface *array = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    if (!array)
        PyErr_Clear();
    bool readable = array && read_interface(array, written, tensor);
    Py_XDECREF(capsule);
    return readable;
}

PyObject *output_as_array(braze_item *item) {
    Output *output = PyObject_New(Output, (PyTypeObject *)output_type);
    if (!output) {
        braze_items_release(item, 1);
        return NULL;
    }
    output->item = *item;
    const braze_tensor *tensor = &item->tensor;
    int width = braze_dtype_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) {
        output->sizes[axis] = tensor->sizes[axis];
        output->strides[axis] = tensor->strides[axis] * width;
    }
    output->interface = (ArrayInterface){.version = INTERFACE_VERSION,
                                         .rank = tensor->rank,
                                         .kind = kinds[tensor->dtype] ? kinds[tensor->dtype] : 'u',
                                         .width = width,
                                         .flags = ARRAY_ALIGNED | ARRAY_NOT_SWAPPED | ARRAY_WRITEABLE,
                                         .sizes = output->sizes,
                                         .strides = output->strides,
                                         // An empty array needs an address too.
                                         .data = tensor->data ? tensor->data : output};
    PyObject *array = PyObject_CallFunctionObjArgs(asarray, output, NULL);
    Py_DECREF(output);
    return array;
}

// ---- DLPack ----

#define DLPACK_CAPSULE "dltensor"

enum { DLPACK_CPU = 1, DLPACK_CUDA = 2 };
enum { DLPACK_INT = 0, DLPACK_UINT = 1, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6 };

// A DLManagedTensor, and then what it manages.
typedef struct Exchange {
    void *data;
    int32_t device_type, device, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *sizes, *strides;
    uint64_t byte_offset;
    void *context;
    void (*deleter)(struct Exchange *);
    braze_item item;
} Exchange;

// PyTorch calls this on any thread, without the GIL.
static void delete_exchange(Exchange *exchange) {
    braze_items_release(&exchange->item, 1);
    free(exchange);
}

// Whoever takes the tensor renames the capsule.
static void destroy_untaken(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE))
        delete_exchange(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
}

static uint8_t dlpack_code(braze_dtype dtype) {
    switch (kinds[dtype]) {
    case 'b':
        return DLPACK_BOOL;
    case 'i':
        return DLPACK_INT;
    case 'f':
        return DLPACK_FLOAT;
    default:
        return dtype == BRAZE_BFLOAT16 ? DLPACK_BFLOAT : DLPACK_UINT;
    }
}

PyObject *output_as_dlpack(braze_item *item, int32_t gpu) {
    Exchange *exchange = malloc(sizeof *exchange);
    if (!exchange) {
        braze_items_release(item, 1);
        return PyErr_NoMemory();
    }
    *exchange = (Exchange){.data = item->tensor.data,
                           .device_type = item->on_gpu ? DLPACK_CUDA : DLPACK_CPU,
                           .device = item->on_gpu ? gpu : 0,
                           .rank = item->tensor.rank,
                           .code = dlpack_code(item->tensor.dtype),
                           .bits = (uint8_t)(8 * braze_dtype_bytes(item->tensor.dtype)),
                           .lanes = 1,
                           .sizes = exchange->item.tensor.sizes,
                           .strides = exchange->item.tensor.strides,
                           .deleter = delete_exchange,
                           .item = *item};
    PyObject *capsule = PyCapsule_New(exchange, DLPACK_CAPSULE, destroy_untaken);
    if (!capsule)
        delete_exchange(exchange);
    return capsule;
}
