#include "aten/compose.h"

#include "aten/shapes.h"

static void describe(Tensor *tensor, ExprPool *pool, Dtype dtype, const Dims *sizes) {
    *tensor = (Tensor){.dtype = dtype,
                       .sizes = *sizes,
                       .strides = dims_contiguous_strides(sizes),
                       .offset = expr_index(pool, 0),
                       .root = tensor};
}

Node *compose(const Call *call, const char *name, const Dims *sizes, const Operand *operands) {
    Arena *arena = call->graph->arena;
    int count = 0;
    while (operands[count].name)
        count++;
    braze_argument *arguments = NEW_ARRAY(arena, braze_argument, count);
    braze_operation operation = {.name = call->operation->name,
                                 .arguments = arguments,
                                 .argument_count = count,
                                 .result_count = 1,
                                 .on_gpu = call->operation->on_gpu};
    ValueList tensors = {0};
    Tensor result;
    describe(&result, call->pool, call->dtype, sizes);

    Call part = call_part(call, name, &operation, &result);
    part.operands = &tensors;
    part.size_table = NEW_ARRAY(arena, Expr *, count);
    part.tensor_table = NEW_ARRAY(arena, Tensor, count);
    for (int i = 0; i < count; i++) {
        Node *node = operands[i].node;
        braze_argument_kind kind = node                 ? BRAZE_ARGUMENT_TENSOR
                                   : operands[i].number ? BRAZE_ARGUMENT_SIZE
                                                        : BRAZE_ARGUMENT_NONE;
        arguments[i] = (braze_argument){.name = operands[i].name, .kind = kind, .integer = i};
        if (operands[i].text)
            arguments[i] = (braze_argument){
                .name = operands[i].name, .kind = BRAZE_ARGUMENT_STRING, .string = operands[i].text};
        part.size_table[i] = operands[i].number;
        if (node) {
            describe(&part.tensor_table[i], call->pool, node->dtype, &node->sizes);
            part.tensor_table[i].node = node;
            PUSH(arena, tensors, i);
        }
    }
    call_lower(&part);
    return result.node;
}

Node *compose_linear(const Call *call, Node *input, Node *weight, Node *bias) {
    call_require(call, input->sizes.rank > 0 && weight->sizes.rank == 2, "a tensor has an unexpected rank");
    Dims sizes = shape_replace(&input->sizes, input->sizes.rank - 1, weight->sizes.at[0]);
    return compose(call, "aten.linear.default", &sizes,
                   (Operand[]){{"input", .node = shape_cast(input, call->dtype)},
                               {"weight", .node = shape_cast(weight, call->dtype)},
                               {"bias", .node = bias},
                               {0}});
}

Node *compose_norm(const Call *call, Node *vectors, Expr *order) {
    vectors = shape_at_least(vectors, 1);
    Dims sizes = dims_slice(&vectors->sizes, 0, vectors->sizes.rank - 1);
    return compose(call, "aten.linalg_vector_norm.default", &sizes,
                   (Operand[]){{"self", .node = vectors},
                               {"ord", .number = order},
                               {"dim", .number = expr_index(call->pool, -1)},
                               {0}});
}
