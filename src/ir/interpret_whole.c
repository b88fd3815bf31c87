#include "ir/interpret_whole.h"

#include <math.h>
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

void interpret_convolution(Machine *machine) {
    Array result = zeroed_result(machine), input = read_operand(machine, 0),
          weights = read_operand(machine, 1);
    int64_t group_outputs = weights.sizes[1], group_inputs = weights.sizes[2];
    int64_t taps = count_points(weights.sizes + 3, 3), pixels = count_points(input.sizes + 2, 3);
    int64_t point[5] = {0}, tap[3] = {0};
    for (int64_t i = 0; i < count_points(result.sizes, 5); i++, next_point(point, result.sizes, 5)) {
        int64_t first_channel = point[0] * input.sizes[1] + point[1] / group_outputs * group_inputs;
        for (int64_t t = 0; t < taps; t++, next_point(tap, weights.sizes + 3, 3)) {
            int64_t source = source_pixel(&machine->node->window, input.sizes + 2, point + 2, tap);
            for (int64_t c = 0; source >= 0 && c < group_inputs; c++)
                result.at[i].real += input.at[(first_channel + c) * pixels + source].real *
                                     weights.at[(point[1] * group_inputs + c) * taps + t].real;
        }
    }
    write_result(machine, &result, DTYPE_F64);
}

void interpret_weight_gradient(Machine *machine) {
    Array result = zeroed_result(machine), input = read_operand(machine, 0),
          gradient = read_operand(machine, 1);
    int64_t group_inputs = result.sizes[1], group_outputs = result.sizes[0] * group_inputs / input.sizes[1];
    int64_t taps = count_points(result.sizes + 2, 3), pixels = count_points(input.sizes + 2, 3);
    int64_t point[5] = {0}, tap[3] = {0};
    for (int64_t i = 0; i < count_points(gradient.sizes, 5); i++, next_point(point, gradient.sizes, 5)) {
        int64_t first_channel = point[0] * input.sizes[1] + point[1] / group_outputs * group_inputs;
        for (int64_t t = 0; t < taps; t++, next_point(tap, result.sizes + 2, 3)) {
            int64_t source = source_pixel(&machine->node->window, input.sizes + 2, point + 2, tap);
            for (int64_t c = 0; source >= 0 && c < group_inputs; c++)
                result.at[(point[1] * group_inputs + c) * taps + t].real +=
                    input.at[(first_channel + c) * pixels + source].real * gradient.at[i].real;
        }
    }
    write_result(machine, &result, DTYPE_F64);
}

// Turns scores into weights, and returns their logsumexp. If none is visible, all of these are zero.
static double softmax(double *scores, int64_t count) {
    double largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++)
        largest = scores[i] > largest || isnan(scores[i]) ? scores[i] : largest;
    bool hidden = largest == -INFINITY;
    for (int64_t i = 0; i < count; i++)
        total += scores[i] = exp(scores[i] - largest);
    for (int64_t i = 0; i < count; i++)
        scores[i] = hidden ? 0 : scores[i] / total;
    return hidden ? 0 : largest + log(total);
}

Scalar *interpret_attention(Machine *machine) {
    const Node *node = machine->node;
    Array query = read_operand(machine, 0), key = read_operand(machine, 1), value = read_operand(machine, 2);
    Array mask = node->operand_count > 3 ? read_operand(machine, 3) : (Array){0};
    Array result = zeroed_result(machine);
    int64_t rows = count_points(result.sizes, result.rank - 1), queries = trailing_size(&query, 2);
    int64_t keys = trailing_size(&key, 2), depth = trailing_size(&key, 1), width = trailing_size(&value, 1);
    double scale = evaluate(machine, node->scale).real, *scores = NEW_ARRAY(machine->arena, double, keys);
    Scalar *logsumexp = NEW_ARRAY(machine->arena, Scalar, rows);

    for (int64_t row = 0; row < rows; row++) {
        int64_t first_key = row / queries * keys;
        int64_t visible = node->causal && row % queries < keys ? row % queries + 1 : keys;
        for (int64_t j = 0; j < visible; j++) {
            double dot = 0;
            for (int64_t d = 0; d < depth; d++)
                dot += query.at[row * depth + d].real * key.at[(first_key + j) * depth + d].real;
            scores[j] = scale * dot + (mask.at ? mask.at[row * keys + j].real : 0);
        }
        logsumexp[row].real = softmax(scores, visible);
        for (int64_t j = 0; j < visible; j++)
            for (int64_t d = 0; d < width; d++)
                result.at[row * width + d].real += scores[j] * value.at[(first_key + j) * width + d].real;
    }
    write_result(machine, &result, DTYPE_F64);
    return logsumexp;
}
