// What the builder functions record. Every handle in it has been checked.
#ifndef BRAZE_ATEN_CAPTURE_H
#define BRAZE_ATEN_CAPTURE_H

#include "aten/aten.h"

typedef enum SizeKind { SIZE_CONSTANT, SIZE_SYMBOL, SIZE_OPERATION, SIZE_REAL, SIZE_FUNCTION } SizeKind;

typedef struct CapturedSize {
    SizeKind kind;
    // The constant, the symbol's number, the braze_size_operator, a real's bits, or see aten/numbers.h.
    int64_t value;
    braze_size left, right, third;
} CapturedSize;

typedef struct CapturedInput {
    braze_value value;
    bool frozen, is_seed;
    // See aten_quantize: the input that holds its scales, or else 0, and the dimension that they run along.
    int32_t scales, scaled_dimension;
} CapturedInput;

typedef LIST(braze_value) ValueList;

typedef struct CapturedCall {
    // Its `results` and `source` are not kept here.
    braze_operation operation;
    const Origin *origin;
    // The tensor arguments, depth first.
    ValueList operands;
    braze_value first_result;
    // Whether an argument or a result is one that only the host understands.
    bool opaque;
    // Whether it changes its first operand and returns that.
    bool writes;
    // See aten_set_condition.
    braze_value condition;
} CapturedCall;

struct braze_graph {
    Arena arena;
    braze_status status;
    LIST(braze_symbol) symbols;
    // By symbol: the call that sets it if it is read back, and otherwise -1.
    ValueList setters;
    LIST(CapturedSize) sizes;
    // Here `base` is never -1: the first tensor with a storage is its own base.
    LIST(braze_type) types;
    // For each tensor, itself, or the tensor that it is because an in-place call returned it.
    ValueList identities;
    LIST(CapturedInput) inputs;
    LIST(CapturedCall) calls;
    ValueList outputs;
    // See braze_graph_release_inputs and braze_graph_keep_sum_order.
    bool releases_inputs, keeps_sum_order;
    braze_value condition;
    bool infers_sharing;
    // See aten/supplied.h.
    LIST(const struct Schema *) schemas;
};

#endif
