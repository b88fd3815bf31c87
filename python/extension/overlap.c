// Finds mutated inputs whose range of addresses meets another input's.
#include "extension.h"

typedef struct Range {
    uintptr_t start, end;
    int32_t input;
} Range;

static int compare_ranges(const void *left, const void *right) {
    const Range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

// Returns -1 with an exception set.
static int64_t read_extent(const Frame *frame, const Input *input, PyObject *tensor) {
    if (input->extent >= 0)
        return input->extent;
    PyObject *number = PyObject_CallMethodObjArgs(frame->host, names.extent, tensor, NULL);
    int64_t extent = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    return extent;
}

static bool check_ranges(const Frame *frame, PyObject *inputs, const Range *ranges, int32_t count) {
    const Input *declared = frame->plan->inputs;
    for (const Range *a = ranges; a < ranges + count; a++) {
        for (const Range *b = a + 1; b < ranges + count && b->start < a->end; b++) {
            if (!((declared[a->input].flags | declared[b->input].flags) & INPUT_MUTATED))
                continue;
            PyObject *none = PyObject_CallMethodObjArgs(frame->host, names.check_disjoint,
                                                        PyList_GetItem(inputs, a->input),
                                                        PyList_GetItem(inputs, b->input), NULL);
            if (!none)
                return false;
            Py_DECREF(none);
        }
    }
    return true;
}

static bool check_all(const Frame *frame, PyObject *inputs, void *const *addresses) {
    const Plan *plan = frame->plan;
    Range *ranges = PyMem_Malloc((size_t)plan->input_count * sizeof *ranges);
    if (!ranges) {
        PyErr_NoMemory();
        return false;
    }
    int32_t count = 0;
    int64_t extent = 0;
    for (int32_t i = 0; extent >= 0 && i < plan->input_count; i++) {
        uintptr_t start = (uintptr_t)addresses[i];
        extent = start ? read_extent(frame, &plan->inputs[i], PyList_GetItem(inputs, i)) : 0;
        if (extent > 0)
            ranges[count++] = (Range){start, start + (uintptr_t)extent, i};
    }
    qsort(ranges, (size_t)count, sizeof *ranges, compare_ranges);
    bool ok = extent >= 0 && check_ranges(frame, inputs, ranges, count);
    PyMem_Free(ranges);
    return ok;
}

// A decoder brings the same hundreds of tensors for every token.
bool check_overlap(const Frame *frame, PyObject *inputs, void *const *addresses, const int64_t *symbols) {
    Plan *plan = (Plan *)frame->plan;
    size_t first = (size_t)plan->input_count * sizeof *addresses,
           rest = (size_t)plan->symbol_count * sizeof *symbols;
    if (plan->disjoint_call && memcmp(plan->disjoint_call, addresses, first) == 0 &&
        memcmp(plan->disjoint_call + first, symbols, rest) == 0)
        return true;
    if (!check_all(frame, inputs, addresses))
        return false;
    for (int32_t i = 0; i < plan->input_count; i++)
        if (plan->inputs[i].extent == EXTENT_UNGUARDED)
            return true;
    if (plan->disjoint_call || (plan->disjoint_call = PyMem_Malloc(first + rest))) {
        memcpy(plan->disjoint_call, addresses, first);
        memcpy(plan->disjoint_call + first, symbols, rest);
    }
    return true;
}
