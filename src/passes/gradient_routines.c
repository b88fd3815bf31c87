#include "ir/gradients.h"
#include "passes/images.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

// ---- the gradient of a convolution's weights ----

// The input as [images, d, h, w, channels], with the zeros around it that the windows reach.
static Node *padded_pixels(Graph *graph, const Node *node, Node *input, const Dims *windows) {
    ExprPool *pool = graph->pool;
    const Window *window = &node->window;
    Expr *one = expr_index(pool, 1);
    Dims sizes = {1, {input->sizes.at[0]}};
    for (int i = 0; i < SPATIAL; i++) {
        Expr *last = expr_mul(expr_sub(windows->at[2 + i], one), expr_index(pool, window->stride[i]));
        Expr *reach = expr_mul(expr_sub(node->sizes.at[2 + i], one), expr_index(pool, window->dilation[i]));
        dims_push(&sizes, expr_add(expr_add(last, reach), one));
    }
    dims_push(&sizes, input->sizes.at[1]);
    Dims axes = dims_axes(&sizes), index = {2, {axes.at[0], axes.at[4]}};
    Expr *inside = expr_bool(pool, true);
    for (int i = 0; i < SPATIAL; i++) {
        dims_push(&index, expr_sub(axes.at[1 + i], expr_index(pool, window->padding[i])));
        inside = expr_and(inside, expr_within(index.at[2 + i], input->sizes.at[2 + i]));
    }
    return graph_map(graph, &sizes, node_load_or_zero(input, &index, inside));
}

// `pixel` is [image, d, h, w] in the gradient.
static Expr *under_tap(Node *padded, const Window *window, const Dims *pixel, Expr *const *tap,
                       Expr *channel) {
    ExprPool *pool = channel->pool;
    Dims index = {1, {pixel->at[0]}};
    for (int i = 0; i < SPATIAL; i++)
        dims_push(&index, expr_add(expr_mul(pixel->at[1 + i], expr_index(pool, window->stride[i])),
                                   expr_mul(tap[i], expr_index(pool, window->dilation[i]))));
    dims_push(&index, channel);
    return node_load(padded, &index);
}

static Expr *at_pixel(Node *gradient, const Dims *pixel, Expr *channel) {
    Dims index = dims_insert(pixel, 1, channel);
    return node_load(gradient, &index);
}

static Node *depthwise_as_reduction(Graph *graph, const Node *node, Node *padded, Node *gradient) {
    Expr *const *sizes = node->sizes.at;
    Dims domain = {4, {sizes[2], sizes[3], sizes[4], sizes[0]}}, pixels = pixel_of(&gradient->sizes);
    for (int i = 0; i < pixels.rank; i++)
        dims_push(&domain, pixels.at[i]);
    Dims axes = dims_axes(&domain), pixel = dims_slice(&axes, 4, 8);
    Expr *multiplier = expr_binary(OP_FLOORDIV, sizes[0], padded->sizes.at[4]);
    Expr *x =
        under_tap(padded, &node->window, &pixel, axes.at, expr_binary(OP_FLOORDIV, axes.at[3], multiplier));
    Dtype real = dtype_for_arithmetic(node->dtype);
    Node *sums =
        graph_reduce(graph, OP_ADD, &domain, 4,
                     expr_mul(expr_cast(x, real), expr_cast(at_pixel(gradient, &pixel, axes.at[3]), real)));
    axes = dims_axes(&node->sizes);
    return graph_view(graph, sums, &node->sizes,
                      &(Dims){4, {axes.at[2], axes.at[3], axes.at[4], axes.at[0]}});
}

// Narrow groups are multiplied a few at a time as if they were one, and the products across them are dropped.
static Expr *groups_in_bundle(Expr *groups, const Expr *inputs) {
    enum { WIDE_GROUP = 16 };
    int64_t count = groups->op == OP_CONSTANT && inputs->op == OP_CONSTANT && inputs->low > 0
                        ? WIDE_GROUP / inputs->low
                        : 1;
    while (count > 1 && groups->low % count != 0)
        count--;
    return expr_index(groups->pool, count > 1 ? count : 1);
}

// A result that is small beside an image would give few tasks, which all read the same memory.
static bool sums_images_apart(const Node *node, const Node *padded, const Node *gradient) {
    ExprPool *pool = node->graph->pool;
    int64_t read = dims_example_product(pool, &padded->sizes) + dims_example_product(pool, &gradient->sizes);
    return 4 * dims_example_product(pool, &node->sizes) * expr_example(gradient->sizes.at[0]) <= read;
}

// For each bundle of groups, [outputs, pixels] times [pixels, taps and inputs].
static Node *weights_as_matmul(Graph *graph, const Node *node, Node *padded, Node *gradient) {
    ExprPool *pool = graph->pool;
    Dtype real = dtype_for_arithmetic(node->dtype);
    Expr *const *sizes = node->sizes.at;
    Expr *groups = expr_binary(OP_FLOORDIV, padded->sizes.at[4], sizes[1]);
    Expr *bundle = groups_in_bundle(groups, sizes[1]), *bundles = expr_binary(OP_FLOORDIV, groups, bundle);
    Expr *group_outputs = expr_binary(OP_FLOORDIV, sizes[0], groups);
    Expr *inputs = expr_mul(bundle, sizes[1]), *outputs = expr_mul(bundle, group_outputs);
    Dims pixels = pixel_of(&gradient->sizes), window = {4, {sizes[2], sizes[3], sizes[4], inputs}};
    Dims batch = {2, {expr_index(pool, 1), bundles}};
    if (sums_images_apart(node, padded, gradient)) {
        batch.at[0] = pixels.at[0];
        pixels.at[0] = expr_index(pool, 1);
    }

    Dims shape = {3, {dims_product(pool, &batch), outputs, dims_product(pool, &pixels)}};
    Dims axes = dims_axes(&shape), outer = dims_unflatten(axes.at[0], &batch);
    Dims pixel = dims_unflatten(axes.at[2], &pixels);
    pixel.at[0] = expr_add(pixel.at[0], outer.at[0]);
    Expr *element = at_pixel(gradient, &pixel, expr_add(expr_mul(outer.at[1], outputs), axes.at[1]));
    Node *left = graph_map(graph, &shape, expr_cast(element, real));

    shape = (Dims){3, {shape.at[0], shape.at[2], dims_product(pool, &window)}};
    axes = dims_axes(&shape);
    pixel = dims_unflatten(axes.at[1], &pixels);
    pixel.at[0] = expr_add(pixel.at[0], outer.at[0]);
    Dims tap = dims_unflatten(axes.at[2], &window);
    element =
        under_tap(padded, &node->window, &pixel, tap.at, expr_add(expr_mul(outer.at[1], inputs), tap.at[3]));
    Node *products = graph_matmul(graph, left, graph_map(graph, &shape, expr_cast(element, real)));

    Dims domain = dims_insert(&node->sizes, node->sizes.rank, batch.at[0]);
    axes = dims_axes(&domain);
    outer = (Dims){2, {axes.at[5], expr_binary(OP_FLOORDIV, axes.at[0], outputs)}};
    Expr *row = expr_binary(OP_MOD, axes.at[0], outputs);
    Expr *input = expr_add(expr_mul(expr_binary(OP_FLOORDIV, row, group_outputs), sizes[1]), axes.at[1]);
    tap = (Dims){4, {axes.at[2], axes.at[3], axes.at[4], input}};
    Dims index = {3, {dims_flatten(pool, &outer, &batch), row, dims_flatten(pool, &tap, &window)}};
    return expr_is(batch.at[0], 1)
               ? graph_view(graph, products, &node->sizes, &index)
               : graph_reduce(graph, OP_ADD, &domain, node->sizes.rank, node_load(products, &index));
}

static bool is_one_pixel(const Node *node) {
    Dims taps = dims_slice(&node->sizes, 2, 2 + SPATIAL);
    return expr_is(dims_product(node->graph->pool, &taps), 1);
}

static Node *weight_gradient_on_cpu(Graph *graph, const Node *node, Node *input, Node *gradient) {
    static const int channels_last[] = {0, 2, 3, 4, 1};
    Node *padded = padded_pixels(graph, node, input, &gradient->sizes);
    bool depthwise = expr_is(node->sizes.at[1], 1) && input->sizes.at[1]->low > 1;
    // What is read once for every tap repays a copy in the best layout.
    if (!is_one_pixel(node)) {
        padded = graph_pin_contiguous(graph, padded);
        gradient = depthwise ? graph_arrange(graph, gradient, channels_last) : gradient;
    }
    return (depthwise ? depthwise_as_reduction : weights_as_matmul)(graph, node, padded, gradient);
}

// ---- operands ----

// What is broadcast stays so.
static Node *cast_compactly(Graph *graph, Node *node, Dtype dtype) {
    if (node->dtype == dtype || !dtype_is_float(node->dtype))
        return node;
    Dims sizes = node->sizes;
    for (int i = 0; i < sizes.rank; i++)
        if (!(node_element(node)->axes & 1U << i))
            sizes.at[i] = expr_index(graph->pool, 1);
    Dims index = dims_axes(&sizes);
    return graph_view(graph, graph_cast(graph, graph_view(graph, node, &sizes, &index), dtype), &node->sizes,
                      &index);
}

// Whether neighbouring heads are one in memory, which cuDNN's gradient does not take.
static bool shares_heads(Node *node) {
    const Expr *load = node_element(node);
    for (int i = 1; load->op == OP_LOAD && node->sizes.rank == 4 && i < load->count; i++)
        if (load->args[i]->op == OP_FLOORDIV && load->args[i]->axes == 1U << 1)
            return true;
    return false;
}

static bool lacks_dtype(const Target *target, const Node *node) {
    if (target->id != TARGET_CUDA)
        return dtype_bytes(node->dtype) < 4;
    return node->kind == NODE_WEIGHT_GRADIENT && node->dtype == DTYPE_BF16 &&
           target->capability < TENSOR_CORE_CAPABILITY;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    const Target *target = rewriter->context;
    Graph *graph = rewriter->to;
    if (node->kind == NODE_RESULT && node_is_training_attention(node->operands[0])) {
        Node *routine = rewriter_routine(rewriter, node->operands[0]);
        return graph_cast(graph, graph_attention_result(graph, routine, (Role)node->number), node->dtype);
    }
    if (!node->library)
        return NULL;
    Node copy = rewriter_prototype(rewriter, node);
    Node **operands = (Node **)copy.operands;
    bool on_gpu = target->id == TARGET_CUDA;
    if (node->kind == NODE_WEIGHT_GRADIENT && !on_gpu)
        return graph_cast(graph, weight_gradient_on_cpu(graph, node, operands[0], operands[1]), node->dtype);
    if (lacks_dtype(target, node))
        copy.dtype = DTYPE_F32;
    for (int i = 0; i < copy.operand_count; i++) {
        if (!on_gpu || copy.dtype != node->dtype)
            operands[i] = cast_compactly(graph, operands[i], copy.dtype);
        if (on_gpu && node->kind == NODE_ATTENTION_GRADIENT && !node->dropout &&
            dtype_bytes(node->dtype) == 2 && shares_heads(operands[i]))
            operands[i] = graph_pin_contiguous(graph, operands[i]);
    }
    return graph_cast(graph, graph_add(graph, &copy), node->dtype);
}

Graph *choose_gradient_routines(const Graph *graph, const Target *target) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = (void *)target});
}
