// Walks the captured graph, lowering each call or leaving it to the host.
#include "aten/shapes.h"
#include "aten/storage.h"

#include <string.h>

typedef struct Driver {
    const braze_graph *captured;
    Graph *graph;
    // By handle.
    Expr **sizes;
    Tensor *tensors;
    Randomness *randomness;
    // The call being lowered.
    const CapturedCall *call;
    const Lowering *lowering;
} Driver;

static Expr *lower_size(const Driver *driver, const CapturedSize *size) {
    static const Op operations[] = {
        [BRAZE_SIZE_ADD] = OP_ADD,    [BRAZE_SIZE_MULTIPLY] = OP_MUL, [BRAZE_SIZE_FLOOR_DIVIDE] = OP_FLOORDIV,
        [BRAZE_SIZE_MODULO] = OP_MOD, [BRAZE_SIZE_MINIMUM] = OP_MIN,  [BRAZE_SIZE_MAXIMUM] = OP_MAX,
    };
    if (size->kind == SIZE_CONSTANT)
        return expr_index(driver->graph->pool, size->value);
    if (size->kind == SIZE_SYMBOL)
        return expr_symbol(driver->graph->pool, (int)size->value);
    return expr_binary(operations[size->value], driver->sizes[size->left], driver->sizes[size->right]);
}

static void describe_tensor(const Driver *driver, const braze_type *type, Tensor *tensor) {
    tensor->dtype = (Dtype)type->dtype;
    for (int i = 0; i < type->rank; i++) {
        dims_push(&tensor->sizes, driver->sizes[type->sizes[i]]);
        dims_push(&tensor->strides, driver->sizes[type->strides[i]]);
    }
    tensor->offset =
        type->dtype == BRAZE_OPAQUE ? expr_index(driver->graph->pool, 0) : driver->sizes[type->offset];
    tensor->root = tensor;
}

static bool writes_input(const CapturedCall *call) {
    return strcmp(call->operation.name, "aten.copy_.default") == 0 && call->operands.count > 0;
}

static void add_inputs(const Driver *driver) {
    const braze_graph *captured = driver->captured;
    bool *written = NEW_ARRAY(driver->graph->arena, bool, captured->types.count);
    FOR_EACH (call, captured->calls)
        if (writes_input(call))
            written[captured->types.items[call->operands.items[0]].base] = true;
    FOR_EACH (input, captured->inputs) {
        Tensor *tensor = &driver->tensors[input->value];
        bool frozen = input->frozen && !written[captured->types.items[input->value].base];
        tensor->node = graph_input(driver->graph, tensor->dtype, &tensor->sizes, &tensor->strides, frozen);
        tensor->input = tensor->pin = tensor->node;
        if (input->is_seed)
            driver->randomness->seed = tensor->node;
    }
}

// Inputs that shared a storage when the graph was captured need not do so when it runs, so a view's root
// is found through the operand that it was made from.
static void find_roots(const Driver *driver) {
    const CapturedCall *call = driver->call;
    const braze_type *types = driver->captured->types.items;
    for (braze_value value = call->first_result; value < call->first_result + call->operation.result_count;
         value++) {
        Tensor *result = &driver->tensors[value], *root = &driver->tensors[types[value].base];
        if (root == result)
            continue;
        for (int i = call->operands.count - 1; i >= 0; i--)
            if (types[call->operands.items[i]].base == types[value].base)
                root = driver->tensors[call->operands.items[i]].root;
        if (result->dtype != DTYPE_OPAQUE && root->dtype != DTYPE_OPAQUE)
            result->root = root;
    }
}

static bool has_only_empty_results(const Call *call) {
    for (int i = 0; i < call->result_count; i++)
        if (!shape_is_empty(&call->results[i].sizes))
            return false;
    return call->result_count > 0;
}

static void lower_natively(void *context) {
    const Driver *driver = context;
    const Lowering *lowering = driver->lowering;
    Call call = {
        .graph = driver->graph,
        .pool = driver->graph->pool,
        .operation = &driver->call->operation,
        .variant = lowering->variant,
        .size_table = driver->sizes,
        .tensor_table = driver->tensors,
        .randomness = driver->randomness,
        .results = &driver->tensors[driver->call->first_result],
        .result_count = driver->call->operation.result_count,
    };
    call_require(&call, !driver->call->opaque, "only PyTorch can read one of its arguments or results");
    call_require(&call, !call.operation->defines_symbols, "its sizes depend on data");
    call_require(&call, !call_flag(&call, "pin_memory", false), "it asks for page-locked memory");
    call_require(&call, call.result_count == 1 || !lowering->element, "it should have one result");
    if (call.result_count) {
        call.dtype = call.results->dtype;
        call.math = dtype_for_arithmetic(call.dtype);
        call.sizes = call.results->sizes;
        call.index = dims_axes(&call.sizes);
    }
    if (!has_only_empty_results(&call)) {
        if (lowering->element)
            call_return_element(&call, 0, lowering->element(&call));
        else
            lowering->lower(&call);
    }
    for (int i = 0; i < call.result_count; i++) {
        Tensor *result = &call.results[i];
        if (shape_is_empty(&result->sizes))
            result->node = graph_map(call.graph, &result->sizes, expr_integer(call.pool, result->dtype, 0));
        call_require(&call, result->node, "it has more results than expected");
    }
}

static void leave_to_host(const Driver *driver) {
    Graph *graph = driver->graph;
    const CapturedCall *call = driver->call;
    NodeList operands = {0};
    FOR_EACH (operand, call->operands)
        PUSH(graph->arena, operands, storage_pin(graph, &driver->tensors[*operand]));
    Node *node = graph_extern(graph, call->origin->call, &operands, call->operation.result_count,
                              call->operation.defines_symbols);
    for (int i = 0; i < call->operation.result_count; i++) {
        Tensor *result = &driver->tensors[call->first_result + i];
        // The host copies a result that would be a view.
        Dims strides = result->root == result ? result->strides : storage_dense_strides(result);
        result->node = result->pin =
            graph_extern_result(graph, node, i, result->dtype, &result->sizes, &strides);
    }
}

// The host works on copies of all but the inputs, and must not write memory that kernels read.
static bool host_can_run(const Driver *driver) {
    if (!driver->lowering->reads_storage || !driver->call->operands.count)
        return true;
    const Tensor *self = &driver->tensors[driver->call->operands.items[0]];
    bool is_input = self->input && self->pin == self->input;
    return is_input && (!writes_input(driver->call) || self->dtype == DTYPE_OPAQUE);
}

static void lower_call(Driver *driver, const CapturedCall *call) {
    Arena *arena = driver->graph->arena;
    driver->call = call;
    driver->lowering = lowering_find(call->operation.name);
    driver->graph->origin = call->origin;
    find_roots(driver);
    if (driver->lowering) {
        braze_status status;
        braze_code code = arena_try(arena, &status, lower_natively, driver);
        if (code == BRAZE_OK)
            return;
        status.call = call->origin->call;
        if (code != BRAZE_UNSUPPORTED || !host_can_run(driver))
            arena_rethrow(arena, &status);
    }
    leave_to_host(driver);
}

// Of several writes to one input, the last counts.
static void drop_overwritten_mutations(Graph *graph) {
    Map last = {0};
    FOR_EACH (mutation, graph->mutations)
        map_put(graph->arena, &last, mutation->input, mutation->value);
    int count = 0;
    FOR_EACH (mutation, graph->mutations)
        if (map_get(&last, mutation->input) == mutation->value)
            graph->mutations.items[count++] = *mutation;
    graph->mutations.count = count;
}

Graph *aten_lower(const braze_graph *captured, Arena *arena) {
    ExprPool *pool = NEW(arena, ExprPool);
    pool->arena = arena;
    FOR_EACH (symbol, captured->symbols)
        PUSH(arena, pool->symbols, *symbol);
    Driver driver = {
        .captured = captured,
        .graph = graph_create(pool),
        .sizes = NEW_ARRAY(arena, Expr *, captured->sizes.count),
        .tensors = NEW_ARRAY(arena, Tensor, captured->types.count),
        .randomness = NEW(arena, Randomness),
    };
    for (int i = 0; i < captured->sizes.count; i++)
        driver.sizes[i] = lower_size(&driver, &captured->sizes.items[i]);
    for (int i = 0; i < captured->types.count; i++)
        describe_tensor(&driver, &captured->types.items[i], &driver.tensors[i]);

    add_inputs(&driver);
    FOR_EACH (call, captured->calls)
        lower_call(&driver, call);
    drop_overwritten_mutations(driver.graph);
    storage_add_outputs(driver.graph, driver.tensors, &captured->outputs);
    driver.graph->origin = NULL;
    return driver.graph;
}
