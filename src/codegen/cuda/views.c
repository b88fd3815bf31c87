#include "codegen/cuda/views.h"

#include "package/gpu_steps.h"

void push_size(Emitter *emitter, Expr *size) {
    PUSH(emitter->arena, emitter->code->parameters, size);
}

void push_number(Emitter *emitter, int64_t number) {
    push_size(emitter, expr_index(emitter->schedule->graph->pool, number));
}

void push_view(Emitter *emitter, const View *view) {
    const Buffer *buffer = view->node ? emitter->schedule->values[view->node->id].buffer : NULL;
    Expr *zero = expr_index(emitter->schedule->graph->pool, 0);
    push_number(emitter, view->node ? argument_number(&emitter->code->arguments, buffer) : GPU_NO_ARGUMENT);
    push_number(emitter, view->node ? view->node->dtype : 0);
    push_size(emitter, view->offset ? view->offset : zero);
    for (int i = 0; i < GPU_TENSOR_RANK; i++)
        push_size(emitter, i < view->sizes.rank ? view->sizes.at[i] : zero);
    for (int i = 0; i < GPU_TENSOR_RANK; i++)
        push_size(emitter, i < view->strides.rank ? view->strides.at[i] : zero);
}

void push_window(Emitter *emitter, const Window *window) {
    const int64_t *fields[] = {window->stride, window->padding, window->dilation};
    for (int i = 0; i < 3 * COUNT_OF(fields); i++)
        push_number(emitter, fields[i / 3][i % 3]);
}

// Without a fixed stride for each axis, the view is of no node.
static View view_of(const Node *node, Expr *offset, const Dims *sizes) {
    View view = {node, offset, *sizes, {.rank = sizes->rank}};
    Expr *dense = expr_index(offset->pool, 1);
    for (int axis = sizes->rank - 1; axis >= 0; axis--) {
        Expr *stride = expr_stride(offset, axis);
        if (!stride || stride->axes)
            return (View){0};
        view.offset = expr_sub(view.offset, expr_mul(stride, expr_axis(axis, sizes->at[axis])));
        view.strides.at[axis] = expr_is(sizes->at[axis], 1) ? dense : stride;
        Expr *spanned = expr_mul(view.strides.at[axis], sizes->at[axis]);
        dense = expr_binary(OP_MAX, dense, spanned);
    }
    return view;
}

View strided_view(const Node *node, Expr *offset, const Dims *sizes) {
    View view = view_of(node, offset, sizes);
    if (!view.node)
        arena_fail(offset->pool->arena, BRAZE_INTERNAL_ERROR, "a library's operand has no fixed strides");
    return view;
}

View port_view(const Port *port) {
    return strided_view(port->value->node, port->value->args[1], &port->domain);
}

View node_view(const Emitter *emitter, const Node *node) {
    return (View){node, NULL, node->sizes, emitter->schedule->values[node->id].strides};
}

View channels_last(View view, Dims sizes) {
    static const int order[] = {0, 2, 3, 4, 1};
    return (View){view.node, view.offset, sizes, dims_strides_in_order(&sizes, order)};
}

View heads_view(const Port *port, const Dims *result, Expr *group) {
    Expr *heads = expr_exact_quotient(result->at[1], group);
    if (!heads)
        return (View){0};
    Dims sizes = {4, {result->at[0], heads, port->domain.at[AXIS_ROW], port->domain.at[AXIS_COLUMN]}};
    Dims axes = dims_axes(&sizes);
    Expr *batch = expr_add(expr_mul(axes.at[0], result->at[1]), expr_mul(axes.at[1], group));
    return view_of(port->value->node,
                   expr_substitute(port->value->args[1], &(Dims){3, {batch, axes.at[2], axes.at[3]}}, NULL),
                   &sizes);
}
