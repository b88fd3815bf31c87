#include "ir/interpret_whole.h"

#include <stdlib.h>

Scalar *tensor_read(Machine *machine, const braze_tensor *tensor) {
    int64_t count = count_points(tensor->sizes, tensor->rank), index[BRAZE_MAX_RANK] = {0};
    Scalar *elements = NEW_ARRAY(machine->arena, Scalar, count);
    for (int64_t i = 0; i < count; i++, next_point(index, tensor->sizes, tensor->rank))
        elements[i] = scalar_read(tensor_element(machine, tensor, index), (Dtype)tensor->dtype);
    return elements;
}

void tensor_write(Machine *machine, const braze_tensor *tensor, const Scalar *elements, Dtype dtype) {
    int64_t count = count_points(tensor->sizes, tensor->rank), index[BRAZE_MAX_RANK] = {0};
    for (int64_t i = 0; i < count; i++, next_point(index, tensor->sizes, tensor->rank))
        scalar_write(tensor_element(machine, tensor, index), (Dtype)tensor->dtype,
                     scalar_cast(elements[i], dtype, (Dtype)tensor->dtype));
}

typedef struct Array {
    Scalar *at;
    int rank;
    const int64_t *sizes;
} Array;

static Array read_operand(Machine *machine, int number) {
    const braze_tensor *tensor = &machine->tensors[machine->node->operands[number]->id];
    return (Array){tensor_read(machine, tensor), tensor->rank, tensor->sizes};
}

static Array zeroed_result(Machine *machine) {
    const braze_tensor *tensor = &machine->tensors[machine->node->id];
    return (Array){NEW_ARRAY(machine->arena, Scalar, count_points(tensor->sizes, tensor->rank)), tensor->rank,
                   tensor->sizes};
}

static void write_result(Machine *machine, const Array *result, Dtype dtype) {
    tensor_write(machine, &machine->tensors[machine->node->id], result->at, dtype);
}

// `back` is 1 for the last dimension.
static int64_t trailing_size(const Array *array, int back) {
    return array->sizes[array->rank - back];
}

typedef struct Entry {
    int64_t key, position;
} Entry;

static int compare_entries(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->position > b->position) - (a->position < b->position);
}

void interpret_sort(Machine *machine) {
    Array keys = read_operand(machine, 0), result = zeroed_result(machine);
    int64_t length = trailing_size(&keys, 1), keep = trailing_size(&result, 1);
    Entry *entries = NEW_ARRAY(machine->arena, Entry, length);
    for (int64_t row = 0; row < count_points(keys.sizes, keys.rank - 1); row++) {
        for (int64_t i = 0; i < length; i++)
            entries[i] = (Entry){keys.at[row * length + i].integer, i};
        qsort(entries, (size_t)length, sizeof *entries, compare_entries);
        for (int64_t i = 0; i < keep && i < length; i++)
            result.at[row * keep + i].integer = entries[i].position;
    }
    write_result(machine, &result, DTYPE_I64);
}

void interpret_matmul(Machine *machine) {
    Array result = zeroed_result(machine), left = read_operand(machine, 0), right = read_operand(machine, 1);
    int64_t m = trailing_size(&result, 2), n = trailing_size(&result, 1), k = trailing_size(&left, 1);
    for (int64_t row = 0; row < count_points(result.sizes, result.rank - 1); row++)
        for (int64_t i = 0; i < k; i++)
            for (int64_t column = 0; column < n; column++)
                result.at[row * n + column].real +=
                    left.at[row * k + i].real * right.at[(row / m * k + i) * n + column].real;
    write_result(machine, &result, DTYPE_F64);
}

// The row-major position of the input pixel that `tap` brings to output pixel `pixel`, or -1 for none.
static int64_t source_pixel(const Window *window, const int64_t *input_sizes, const int64_t *pixel,
                            const int64_t *tap) {
    int64_t source = 0;
    for (int i = 0; i < 3; i++) {
        int64_t shift = tap[i] * window->dilation[i] - window->padding[i], stride = window->stride[i];
        if (window->transposed && (pixel[i] - shift) % stride)
            return -1;
        int64_t position = window->transposed ? (pixel[i] - shift) / stride : pixel[i] * stride + shift;
        if (position < 0 || position >= input_sizes[i])
            return -1;
        source = source * input_sizes[i] + position;
    }
    return source;
}

// Runs through the products of a convolution. With `to_weights` they add up to the weights' gradient, from
// that of the output.
static void convolve(const Window *window, Array input, Array weights, Array output, bool to_weights) {
    const int64_t *kernel = weights.sizes + weights.rank - 3;
    int64_t group_inputs = trailing_size(&weights, 4), taps = count_points(kernel, 3);
    if (!group_inputs)
        return;
    int64_t group_outputs = output.sizes[1] * group_inputs / input.sizes[1];
    int64_t pixels = count_points(input.sizes + 2, 3), point[5] = {0}, tap[3] = {0};
    for (int64_t i = 0; i < count_points(output.sizes, 5); i++, next_point(point, output.sizes, 5)) {
        int64_t first_channel = point[0] * input.sizes[1] + point[1] / group_outputs * group_inputs;
        for (int64_t t = 0; t < taps; t++, next_point(tap, kernel, 3)) {
            int64_t source = source_pixel(window, input.sizes + 2, point + 2, tap);
            for (int64_t c = 0; source >= 0 && c < group_inputs; c++) {
                double x = input.at[(first_channel + c) * pixels + source].real;
                Scalar *weight = &weights.at[(point[1] * group_inputs + c) * taps + t];
                if (to_weights)
                    weight->real += x * output.at[i].real;
                else
                    output.at[i].real += x * weight->real;
            }
        }
    }
}

void interpret_convolution(Machine *machine) {
    Array output = zeroed_result(machine);
    convolve(&machine->node->window, read_operand(machine, 0), read_operand(machine, 1), output, false);
    write_result(machine, &output, DTYPE_F64);
}

void interpret_weight_gradient(Machine *machine) {
    Array weights = zeroed_result(machine);
    convolve(&machine->node->window, read_operand(machine, 0), weights, read_operand(machine, 1), true);
    write_result(machine, &weights, DTYPE_F64);
}
