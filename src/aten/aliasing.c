#include "aten/aliasing.h"

#include "aten/flow.h"
#include "aten/shapes.h"
#include "aten/storage.h"

// ---- which results are views ----

// PyTorch chose between a view and a copy at the traced sizes, and the graph holds wherever that choice does.
static bool has_strides(const Tensor *tensor, const Dims *strides) {
    for (int i = 0; i < tensor->sizes.rank; i++)
        if (expr_example(tensor->sizes.at[i]) != 1 &&
            expr_example(tensor->strides.at[i]) != expr_example(strides->at[i]))
            return false;
    return true;
}

static bool is_contiguous(const Tensor *tensor) {
    Dims strides = dims_contiguous_strides(&tensor->sizes);
    return has_strides(tensor, &strides);
}

Tensor *alias_infer_parent(const Call *call, int number) {
    Sharing sharing = call->gives_view ? SHARES_ALWAYS : call->lowering->shares;
    int position = sharing == SHARES_EACH ? number : 0;
    if (sharing == SHARES_NOTHING || position >= call->operands->count)
        return NULL;
    Tensor *self = &call->tensor_table[call->operands->items[position]], *result = &call->results[number];
    switch (sharing) {
    case SHARES_IF_VIEWABLE:
        // A copy is contiguous, and so is a view only if `self` is.
        return is_contiguous(self) || !is_contiguous(result) ? self : NULL;
    case SHARES_IF_UNCHANGED:
        return self->dtype == result->dtype && dims_equal(&self->sizes, &result->sizes) &&
                       has_strides(self, &result->strides) && !call_flag(call, "copy", false)
                   ? self
                   : NULL;
    case SHARES_UNLESS_RANDOM:
        return !call_flag(call, "train", true) || is_real_constant(call_number(call, "p", DTYPE_F64, 0), 0)
                   ? self
                   : NULL;
    default:
        return self;
    }
}

// ---- where a view's elements lie in its root ----

// Replaces the loads from a stand-in, and from the maps that were made of it, by what they stand for.
typedef struct Redirection {
    const Node *stand_in;
    Expr *element;
    bool sees_through;
    Map memo;
} Redirection;

static Expr *redirect_load(Expr *expr, void *context) {
    Redirection *redirection = context;
    if (expr->op != OP_LOAD)
        return expr;
    const Node *node = expr->node;
    Dims indices = load_indices(expr);
    if (node == redirection->stand_in)
        return expr_substitute(redirection->element, &indices, expr->args[0]);
    if (!redirection->sees_through || node->id < redirection->stand_in->id || node->kind != NODE_MAP)
        return expr;
    return expr_substitute(expr_rewrite(node->loop.body, &redirection->memo, redirect_load, redirection),
                           &indices, expr->args[0]);
}

static Expr *redirect(Expr *expr, Redirection redirection) {
    return expr_rewrite(expr, &redirection.memo, redirect_load, &redirection);
}

// Each view is defined once, by its lowering, so this runs that again on a stand-in for the parent.
static void trace_view(const Tensor *view) {
    enum { MAX_PLACE_DEPTH = 256 };
    Call call = *view->view;
    Tensor *parent = view->parent, *root = view->root, *siblings = call.results;
    Node *parent_node = parent->node, *root_node = root->node;
    Node *stand_in = graph_empty(call.graph, parent->dtype, &parent->sizes);
    call.results = arena_copy(call.graph->arena, siblings, (size_t)call.result_count * sizeof *siblings);
    root->node = root->place->node;
    parent->node = stand_in;
    call_lower(&call);
    parent->node = parent_node;
    root->node = root_node;
    for (int i = 0; i < call.result_count; i++) {
        if (siblings[i].parent != parent)
            continue;
        siblings[i].place =
            redirect(node_element(call.results[i].node), (Redirection){stand_in, parent->place, true, {0}});
        call_require(&call, siblings[i].place->depth < MAX_PLACE_DEPTH, "it ends too long a chain of views");
    }
}

static Expr *place_of(Tensor *tensor) {
    Tensor *root = tensor->root;
    Graph *graph = root->node->graph;
    if (!root->place)
        root->place = node_element(graph_empty(graph, root->dtype, &root->sizes));
    LIST(Tensor *) chain = {0};
    for (Tensor *link = tensor; !link->place; link = link->parent) {
        if (!link->view)
            arena_fail(graph->arena, BRAZE_UNSUPPORTED,
                       "a tensor is changed in place that shares memory with a view only PyTorch can take");
        PUSH(graph->arena, chain, link);
    }
    while (chain.count)
        trace_view(chain.items[--chain.count]);
    return tensor->place;
}

static void set_value(Tensor *tensor, Node *node, int version) {
    tensor->node = node;
    tensor->version = version;
    tensor->pin = tensor->unpadded = tensor->sums = NULL;
}

void alias_refresh(Tensor *tensor) {
    Tensor *root = tensor->root;
    if (tensor->version == root->version)
        return;
    Expr *place = place_of(tensor);
    Expr *element = redirect(place, (Redirection){root->place->node, node_element(root->node), false, {0}});
    set_value(tensor, graph_map(root->node->graph, &tensor->sizes, element), root->version);
}

// ---- writes ----

// If the view has each of the root's elements once, the root is in turn a view of the new value.
static Node *invert_view(const Tensor *root, const Dims *index, Node *value) {
    ExprPool *pool = value->graph->pool;
    Expr *position = dims_flatten(pool, index, &root->sizes);
    Tensor flat = {.sizes = value->sizes, .offset = expr_index(pool, 0)};
    for (int i = 0; i < value->sizes.rank; i++) {
        Expr *stride = expr_stride(position, i);
        if (!stride)
            return NULL;
        dims_push(&flat.strides, stride);
    }
    Dims axes = dims_axes(&value->sizes), root_axes = dims_axes(&root->sizes), source;
    if (dims_product(pool, &value->sizes) != dims_product(pool, &root->sizes) ||
        position != dims_dot(pool, &axes, &flat.strides) ||
        !storage_find_index(&flat, dims_flatten(pool, &root_axes, &root->sizes), &source))
        return NULL;
    return graph_map(value->graph, &root->sizes, node_load(value, &source));
}

// The root's new value.
static Node *write_through(const Call *call, Tensor *view, Node *value) {
    const Tensor *root = view->root;
    Expr *place = place_of(view), *guard = expr_bool(call->pool, true);
    for (; place->op == OP_CHECK || place->op == OP_BITCAST; place = place->args[0])
        if (place->op == OP_CHECK)
            guard = both(guard, expr_check(invert(place->args[1]), place->args[1], place->fault));
    call_require(call, place->op == OP_LOAD && place->node == root->place->node,
                 "it writes through a view whose dtype has another width");
    guard = both(guard, place->args[0]);
    Dims index = load_indices(place);
    Loop loop = {view->sizes, view->sizes.rank, expr_bitcast(node_element(value), root->dtype), index,
                 guard,       .overwrite = true};
    // A scatter into the view need touch no more of the root than it does of the view.
    if (value->kind == NODE_SCATTER && value->operands[0] == view->node && view->dtype == root->dtype &&
        proven(guard)) {
        loop = value->loop;
        loop.index = index;
        for (int i = 0; i < index.rank; i++)
            loop.index.at[i] = expr_substitute(index.at[i], &value->loop.index, NULL);
        return graph_scatter(call->graph, root->node, &loop);
    }
    Node *whole =
        proven(guard) ? invert_view(root, &index, graph_map(call->graph, &view->sizes, loop.body)) : NULL;
    return whole ? whole : graph_scatter(call->graph, root->node, &loop);
}

static bool is_from_outside(const Call *call, const Tensor *root) {
    const Flow *flow = call->flow;
    return flow->regions.count &&
           root - call->tensor_table < flow->regions.items[flow->regions.count - 1].begin->first_result;
}

void alias_write(const Call *call, Tensor *tensor, Node *value) {
    Tensor *root = tensor->root;
    call_require(call, !is_from_outside(call, root), "it changes a tensor from outside its branch or loop");
    value = shape_reshape(shape_cast(value, tensor->dtype), &tensor->sizes);
    if (value == tensor->node || dims_have_zero(&tensor->sizes))
        return;
    if (call->condition && call->condition != root->condition)
        value = graph_map(call->graph, &tensor->sizes,
                          expr_select(call->condition, node_element(value), node_element(tensor->node)));
    set_value(root, tensor == root ? value : write_through(call, tensor, value), root->version + 1);
    root->writer = call->graph->origin;
}
