#include "aten/storage.h"

#include "aten/aliasing.h"
#include "aten/shapes.h"

// The dimensions of a dense tensor, outermost in memory first. Those of size 1 are left out.
typedef struct Order {
    int count;
    int at[BRAZE_MAX_RANK];
} Order;

// Whether the elements are known to fill a block of memory, each place once.
static bool find_dense_order(const Tensor *tensor, Order *order) {
    const Dims *sizes = &tensor->sizes;
    bool remaining[BRAZE_MAX_RANK] = {0};
    order->count = 0;
    for (int i = 0; i < sizes->rank; i++) {
        remaining[i] = !expr_is(sizes->at[i], 1);
        order->count += remaining[i];
    }
    // PyTorch multiplies some strides by the size, and others by the size or 1, whichever is larger.
    Expr *stride = like(tensor->offset, 1), *nonzero_stride = stride;
    for (int place = order->count - 1; place >= 0; place--) {
        int next = sizes->rank - 1;
        while (next >= 0 && !(remaining[next] && (tensor->strides.at[next] == stride ||
                                                  tensor->strides.at[next] == nonzero_stride)))
            next--;
        if (next < 0)
            return false;
        order->at[place] = next;
        remaining[next] = false;
        Expr *size = sizes->at[next];
        stride = multiply(tensor->strides.at[next], size);
        nonzero_stride = multiply(tensor->strides.at[next], maximum(size, like(size, 1)));
    }
    return true;
}

static bool is_dense(const Tensor *tensor) {
    Order order;
    return find_dense_order(tensor, &order);
}

static Expr *element_count(const Tensor *tensor) {
    return dims_product(tensor->offset->pool, &tensor->sizes);
}

Dims storage_dense_strides(const Tensor *tensor) {
    return is_dense(tensor) ? tensor->strides : dims_contiguous_strides(&tensor->sizes);
}

bool storage_find_index(const Tensor *tensor, Expr *position, Dims *index) {
    Order order;
    if (!find_dense_order(tensor, &order))
        return false;
    Dims sizes = {0};
    for (int i = 0; i < order.count; i++)
        dims_push(&sizes, tensor->sizes.at[order.at[i]]);
    Dims places = dims_unflatten(subtract(position, tensor->offset), &sizes);
    index->rank = tensor->sizes.rank;
    for (int i = 0; i < index->rank; i++)
        index->at[i] = like(position, 0);
    for (int i = 0; i < order.count; i++)
        index->at[order.at[i]] = places.at[i];
    return true;
}

Node *storage_pin(Graph *graph, Tensor *tensor) {
    if (!tensor->pin) {
        Dims strides = storage_dense_strides(tensor);
        tensor->pin = graph_pin(graph, tensor->node, &strides);
    }
    return tensor->pin;
}

// ---- outputs ----

static Node *pin_with_eager_strides(Graph *graph, Tensor *tensor) {
    if (tensor->input)
        return tensor->input;
    alias_refresh(tensor);
    if (!tensor->pin || !dims_equal(&tensor->pin->strides, &tensor->strides)) {
        graph->origin = tensor->node->origin;
        tensor->pin = graph_pin(graph, tensor->node, &tensor->strides);
    }
    return tensor->pin;
}

// Whether a view can be handed out in place of its root without anyone being able to tell.
static bool replaces_root(const Tensor *view) {
    const Tensor *root = view->root;
    return !root->input && !root->pin && view->dtype == root->dtype && expr_is(view->offset, 0) &&
           is_dense(view) && element_count(view) == element_count(root);
}

static Expr *offset_from_root(const Tensor *view) {
    Expr *bytes = subtract(times(view->offset, dtype_bytes(view->dtype)),
                           times(view->root->offset, dtype_bytes(view->root->dtype)));
    return floor_divide(bytes, like(bytes, dtype_bytes(view->dtype)));
}

void storage_add_outputs(Graph *graph, Tensor *tensors, const ValueList *outputs) {
    Map first_output = {0}, shared = {0};
    FOR_EACH (value, *outputs) {
        Tensor *tensor = &tensors[*value], *first = map_get(&first_output, tensor->root);
        if (!first)
            map_put(graph->arena, &first_output, tensor->root, tensor);
        else if (first != tensor)
            map_put(graph->arena, &shared, tensor->root, tensor);
    }
    FOR_EACH (value, *outputs) {
        Tensor *tensor = &tensors[*value];
        bool is_view = tensor->root != tensor && (map_get(&shared, tensor->root) || !replaces_root(tensor));
        Output output = {
            .node = pin_with_eager_strides(graph, is_view ? tensor->root : tensor),
            .is_view = is_view,
            .dtype = tensor->dtype,
            .sizes = tensor->sizes,
            .strides = tensor->strides,
            .offset = is_view ? offset_from_root(tensor) : expr_index(graph->pool, 0),
        };
        PUSH(graph->arena, graph->outputs, output);
    }
}

// ---- operators ----

// The elements that as_strided's arguments pick out of a storage.
typedef struct Strided {
    Dims sizes, index;
    // In the storage: the first, the last, and the one at `index`.
    Expr *first, *last, *position;
} Strided;

static Strided read_strided(const Call *call, const Tensor *self) {
    Strided view = {0};
    view.first = call_has(call, "storage_offset") ? call_size(call, "storage_offset", 0) : self->offset;
    view.last = view.position = view.first;
    for (int i = 0; i < call_length(call, "size"); i++) {
        Expr *size = call_size_at(call, "size", i, 0), *stride = call_size_at(call, "stride", i, 0);
        dims_push(&view.sizes, size);
        dims_push(&view.index, expr_axis(i, size));
        view.last = add(view.last, multiply(plus(size, -1), stride));
        view.position = add(view.position, multiply(view.index.at[i], stride));
    }
    return view;
}

static Expr *covers(const Tensor *dense, const Strided *view) {
    return both(at_most(dense->offset, view->first),
                less(view->last, add(dense->offset, element_count(dense))));
}

static Dims index_at(const Call *call, const Tensor *tensor, Expr *position) {
    Dims index;
    if (!storage_find_index(tensor, position, &index))
        call_decline(call, "the tensor has gaps or overlaps");
    return index;
}

static Expr *as_strided(Call *call) {
    static const char outside[] = "as_strided reaches outside the tensor that the graph holds";
    const Tensor *source = call_tensor(call, "self");
    Strided view = read_strided(call, source);
    if (!is_dense(source) || !proven(covers(source, &view)))
        source = source->root;
    call_require(call, source->dtype == call->dtype, "the storage has another dtype");
    // An input may be part of a larger storage. A tensor made here nearly always is all of its own.
    Expr *inside = covers(source, &view);
    call_require(call, source->input ? proven(inside) : !proven(invert(inside)), outside);
    Dims index = index_at(call, source, view.position);
    return call_check(call, node_load_if(source->node, &index, inside), invert(inside), BRAZE_UNSUPPORTED,
                      outside);
}

static void as_strided_scatter(Call *call) {
    const Tensor *self = call_tensor(call, "self");
    Strided view = read_strided(call, self);
    Loop loop = {
        .domain = view.sizes,
        .body =
            expr_cast(shape_broadcast_load(call_node(call, "src"), &view.sizes, &view.index), self->dtype),
        .index = index_at(call, self, view.position),
        .guard = expr_within(subtract(view.position, self->offset), element_count(self)),
        .overwrite = true,
    };
    call_return(call, 0, graph_scatter(call->graph, self->node, &loop));
}

// The first elements of the memory, seen with other sizes. Any beyond the old ones are zero.
static Expr *resize(Call *call) {
    Tensor copy = *call_tensor(call, "self");
    copy.strides = storage_dense_strides(&copy);
    copy.offset = expr_index(call->pool, 0);
    Expr *position = dims_dot(call->pool, &call->index, &call->results->strides);
    Expr *is_old = less(position, element_count(&copy)), *zero = expr_integer(call->pool, copy.dtype, 0);
    if (dims_have_zero(&copy.sizes))
        return zero;
    Dims index = index_at(call, &copy, position);
    return expr_select(is_old, node_load_if(copy.node, &index, is_old), zero);
}

// In place it is a view, so long as the memory need not grow.
static Expr *resize_in_place(Call *call) {
    const Tensor *self = call_tensor(call, "self");
    call_require(call, is_dense(self) && proven(at_most(element_count(call->results), element_count(self))),
                 "it reaches past the tensor's elements");
    return resize(call);
}

const Lowering storage_lowerings[] = {
    {"as_strided", .element = as_strided, .shares = SHARES_ALWAYS, .reads_storage = true},
    {"as_strided_copy", .element = as_strided, .reads_storage = true},
    {"as_strided_scatter", .lower = as_strided_scatter, .reads_storage = true},
    {"resize", .element = resize},
    {"resize_", .element = resize_in_place, .shares = SHARES_ALWAYS},
    {0},
};
