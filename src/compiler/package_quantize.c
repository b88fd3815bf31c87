// Replaces the weights of linear layers by int8 with a scale for each output, rounding as torchao's
// Int8WeightOnlyConfig does. A table that is tied to such a weight is quantized with it.
#include "aten/aten.h"
#include "compiler/packaging.h"
#include "package/hash.h"
#include "package/tensor.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { NOT_A_MATRIX = -1, HALF_VALUES = 1 << 16 };

// ---- finding the weights ----

// The dimension of the input that the matmul's columns run along, if all of that input is its right operand.
static int output_dimension(const Node *matmul, const Node **input) {
    Node *right = matmul->operands[1];
    const Expr *load = node_element(right);
    if (load->op != OP_LOAD || load->node->kind != NODE_INPUT || load->node->sizes.rank != 2 ||
        !load->node->frozen || dtype_for_arithmetic(load->dtype) != DTYPE_F32 || dtype_bytes(load->dtype) < 2)
        return NOT_A_MATRIX;
    *input = load->node;
    int column = right->sizes.rank - 1;
    for (int outputs = 0; outputs < 2; outputs++)
        if (load->args[1 + outputs] == expr_axis(column, load->node->sizes.at[outputs]) &&
            load->args[2 - outputs] == expr_axis(column - 1, load->node->sizes.at[!outputs]))
            return outputs;
    return NOT_A_MATRIX;
}

// By the graph's input. Adds the names of the weights that the method changes to `written`.
static int *find_matrices(Arena *arena, const Draft *draft, Map *written) {
    const Graph *graph = aten_lower(draft->graph, arena);
    int *dimensions = NEW_ARRAY(arena, int, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        dimensions[i] = NOT_A_MATRIX;
    FOR_EACH (node, graph->nodes) {
        const Node *input;
        int dimension = (*node)->kind == NODE_MATMUL ? output_dimension(*node, &input) : NOT_A_MATRIX;
        if (dimension != NOT_A_MATRIX)
            dimensions[input->number] = dimension;
    }
    FOR_EACH (weight, draft->method.signature.weights)
        if (weight->slot != NO_SLOT && !graph->inputs.items[weight->slot]->frozen)
            *map_intern(arena, written, weight->name, strlen(weight->name)) = weight;
    return dimensions;
}

// ---- rounding them ----

typedef struct Quantizer {
    Packaging *packaging;
    // For bfloat16 and float16: the value of every bit pattern. NULL until it is needed.
    float *halves[2];
} Quantizer;

typedef struct Matrix {
    const char *data;
    Dtype dtype;
    const float *halves;
    int64_t outputs, inputs, output_stride, input_stride;
} Matrix;

static const float *values_of(Quantizer *quantizer, Dtype dtype) {
    float **values = &quantizer->halves[dtype == DTYPE_F16];
    if (dtype != DTYPE_F32 && !*values) {
        *values = NEW_ARRAY(&quantizer->packaging->arena, float, HALF_VALUES);
        for (int bits = 0; bits < HALF_VALUES; bits++)
            (*values)[bits] = (float)scalar_read(&(uint16_t){(uint16_t)bits}, dtype).real;
    }
    return dtype == DTYPE_F32 ? NULL : *values;
}

static inline float element_of(const Matrix *matrix, int64_t output, int64_t input) {
    int64_t at = output * matrix->output_stride + input * matrix->input_stride;
    uint16_t bits;
    float value;
    if (!matrix->halves)
        return *(float *)memcpy(&value, matrix->data + at * (int64_t)sizeof value, sizeof value);
    memcpy(&bits, matrix->data + at * (int64_t)sizeof bits, sizeof bits);
    return matrix->halves[bits];
}

// False if an element is not finite.
static bool quantize_row(const Matrix *matrix, int64_t output, int8_t *integers, float *scale) {
    // Adding this and taking it off again rounds to the nearest even integer.
    static const float ROUNDER = 0x1.8p23F;
    float largest = 0;
    for (int64_t i = 0; i < matrix->inputs; i++) {
        float magnitude = fabsf(element_of(matrix, output, i));
        if (!(magnitude <= FLT_MAX))
            return false;
        largest = magnitude > largest ? magnitude : largest;
    }
    *scale = fmaxf((float)scalar_cast((Scalar){.real = largest / 127.5F}, DTYPE_F32, matrix->dtype).real,
                   FLT_EPSILON);
    const float inverse = 1 / *scale;
    for (int64_t i = 0; i < matrix->inputs; i++) {
        float rounded = element_of(matrix, output, i) * inverse + ROUNDER - ROUNDER;
        integers[i] = (int8_t)(rounded > INT8_MAX ? INT8_MAX : rounded < INT8_MIN ? INT8_MIN : rounded);
    }
    return true;
}

static int32_t add_storage(Arena *arena, Method *method, const void *data, int64_t bytes) {
    PUSH(arena, method->storages, (MethodStorage){data, bytes, NULL});
    return method->storages.count - 1;
}

static void check_storage(Packaging *packaging, const Draft *draft, const MethodWeight *weight) {
    const MethodStorage *storage = &draft->method.signature.storages.items[weight->storage];
    if (!storage->unchecked)
        return;
    uint32_t crc = 0;
    hash_mapped(draft->zip, storage->data, storage->bytes, &crc);
    if (crc != storage->unchecked->crc)
        packaging_fail_damaged(packaging, draft, weight);
}

static void quantize_weight(Quantizer *quantizer, Draft *draft, const MethodWeight old, int dimension) {
    Arena *arena = &quantizer->packaging->arena;
    Method *method = &draft->method.signature;
    check_storage(quantizer->packaging, draft, &old);
    const MethodStorage source = method->storages.items[old.storage];
    const braze_tensor *view = &old.view;
    const Matrix matrix = {source.data + old.offset * braze_dtype_bytes(view->dtype),
                           (Dtype)view->dtype,
                           values_of(quantizer, (Dtype)view->dtype),
                           view->sizes[dimension],
                           view->sizes[!dimension],
                           view->strides[dimension],
                           view->strides[!dimension]};
    int8_t *integers = NEW_ARRAY(arena, int8_t, matrix.outputs * matrix.inputs);
    float *scales = NEW_ARRAY(arena, float, matrix.outputs);
    bool finite = true;
#pragma omp parallel for reduction(&& : finite)
    for (int64_t output = 0; output < matrix.outputs; output++)
        finite = finite && quantize_row(&matrix, output, integers + output * matrix.inputs, &scales[output]);
    if (!finite)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT,
                   "the weight \"%s\" cannot be quantized: it has an infinity or a NaN", old.name);
    zipfile_drop_pages(draft->zip, source.data, source.bytes);

    int32_t storage = add_storage(arena, method, integers, matrix.outputs * matrix.inputs);
    FOR_EACH (weight, method->weights) {
        if (weight->storage != old.storage || weight->offset != old.offset ||
            memcmp(&weight->view, view, sizeof *view) != 0)
            continue;
        weight->storage = storage;
        weight->offset = 0;
        weight->view.dtype = BRAZE_INT8;
        weight->view.strides[dimension] = matrix.inputs;
        weight->view.strides[!dimension] = 1;
    }
    MethodWeight scale = {arena_format(arena, "%s.scale", old.name), old.kind,
                          aten_quantize(draft->graph, old.slot, dimension),
                          add_storage(arena, method, scales, matrix.outputs * (int64_t)sizeof *scales),
                          .view = braze_tensor_contiguous(NULL, BRAZE_FLOAT32, 1, &matrix.outputs)};
    PUSH(arena, method->weights, scale);
}

void packaging_quantize(Packaging *packaging) {
    Arena *arena = &packaging->arena;
    const char *format = packaging->options.quantize;
    if (!format)
        return;
    if (strcmp(format, "int8") != 0)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "weights can be quantized to int8, but not to '%s'",
                   format);
    if (packaging->options.omit_weights)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "weights that are left out cannot be quantized");
    Map written = {0};
    int **dimensions = NEW_ARRAY(arena, int *, packaging->drafts.count);
    for (int i = 0; i < packaging->drafts.count; i++)
        dimensions[i] = find_matrices(arena, packaging->drafts.items[i], &written);
    Quantizer quantizer = {.packaging = packaging};
    for (int i = 0; i < packaging->drafts.count; i++) {
        const Method *method = &packaging->drafts.items[i]->method.signature;
        for (int number = 0, count = method->weights.count; number < count; number++) {
            MethodWeight weight = method->weights.items[number];
            if (weight.kind == WEIGHT_PARAMETER && weight.slot != NO_SLOT &&
                dimensions[i][weight.slot] != NOT_A_MATRIX && method->storages.items[weight.storage].data &&
                !map_find(&written, weight.name, strlen(weight.name)))
                quantize_weight(&quantizer, packaging->drafts.items[i], weight, dimensions[i][weight.slot]);
        }
    }
}
