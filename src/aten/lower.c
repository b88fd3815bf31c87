// Walks the captured graph, lowering each call or leaving it to the host.
#include "aten/aliasing.h"
#include "aten/flow.h"
#include "aten/late.h"
#include "aten/numbers.h"
#include "aten/shapes.h"
#include "aten/storage.h"
#include "aten/supplied.h"
#include "ir/check.h"

#include <string.h>

typedef struct Driver {
    const braze_graph *captured;
    Graph *graph;
    // By handle.
    Expr **sizes;
    Tensor *tensors;
    Randomness *randomness;
    Flow *flow;
    // If set, it is told of the calls that cannot be lowered, and none is left to the host.
    Survey *survey;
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
    if (size->kind == SIZE_REAL)
        return expr_constant(driver->graph->pool, DTYPE_F64, (Scalar){.integer = size->value});
    if (size->kind == SIZE_FUNCTION)
        return number_function_apply((int)size->value,
                                     (Expr *[]){driver->sizes[size->left],
                                                size->right < 0 ? NULL : driver->sizes[size->right],
                                                size->third < 0 ? NULL : driver->sizes[size->third]});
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

static Node *dequantized(Graph *graph, Node *integers, const CapturedInput *input, Dtype dtype) {
    Dims axes = dims_axes(&integers->sizes), output = {1, {axes.at[input->scaled_dimension]}};
    Expr *scale = node_load(graph->inputs.items[input->scales], &output);
    return graph_map(graph, &integers->sizes,
                     expr_cast(multiply(expr_cast(node_element(integers), DTYPE_F32), scale), dtype));
}

static void add_inputs(const Driver *driver) {
    FOR_EACH (input, driver->captured->inputs) {
        Tensor *tensor = &driver->tensors[input->value];
        if (input->scales) {
            const int order[] = {input->scaled_dimension, !input->scaled_dimension};
            Dims strides = dims_strides_in_order(&tensor->sizes, order);
            tensor->node = graph_input(driver->graph, DTYPE_I8, &tensor->sizes, &strides, false);
            continue;
        }
        tensor->node =
            graph_input(driver->graph, tensor->dtype, &tensor->sizes, &tensor->strides, input->frozen);
        tensor->input = tensor->pin = tensor->node;
        if (input->is_seed)
            driver->randomness->seed = tensor->node;
    }
    FOR_EACH (input, driver->captured->inputs) {
        Tensor *tensor = &driver->tensors[input->value];
        if (input->scales)
            tensor->node = dequantized(driver->graph, tensor->node, input, tensor->dtype);
    }
}

static Tensor *operand_at(const Driver *driver, int position) {
    return &driver->tensors[driver->call->operands.items[position]];
}

// Inputs that shared a storage when the graph was captured need not do so when it runs, so a view's root
// is found through the operand that it was made from.
static Tensor *declared_parent(const Driver *driver, int number) {
    const CapturedCall *call = driver->call;
    const braze_type *types = driver->captured->types.items;
    braze_value value = call->first_result + number, base = types[value].base;
    for (int i = 0; i < call->operands.count; i++)
        if (types[call->operands.items[i]].base == base)
            return operand_at(driver, i);
    return base == value ? NULL : &driver->tensors[base];
}

static void set_parent(Tensor *result, Tensor *parent, const Call *view) {
    if (!parent || result->dtype == DTYPE_OPAQUE || parent->root->dtype == DTYPE_OPAQUE)
        return;
    result->parent = parent;
    result->view = view;
    result->root = parent->root;
    result->version = parent->root->version;
}

// An in-place operator computes as its twin does, in the dtype that its operands promote to.
static Dtype dtype_in_place(const Driver *driver, const Tensor *self) {
    Dtype dtype = self->dtype;
    for (int i = 1; driver->lowering->element && i < driver->call->operands.count; i++) {
        const Tensor *other = operand_at(driver, i);
        if (dtype_is_float(other->dtype) == dtype_is_float(dtype) && (other->sizes.rank || !self->sizes.rank))
            dtype = promote_dtypes(dtype, other->dtype);
    }
    return dtype;
}

static Call describe_call(const Driver *driver) {
    const CapturedCall *captured = driver->call;
    Call call = {
        .graph = driver->graph,
        .pool = driver->graph->pool,
        .operation = &captured->operation,
        .lowering = driver->lowering,
        .variant = driver->lowering->variant,
        .operands = &captured->operands,
        .condition = captured->condition < 0 ? NULL : node_element(driver->tensors[captured->condition].node),
        .size_table = driver->sizes,
        .tensor_table = driver->tensors,
        .randomness = driver->randomness,
        .flow = driver->flow,
        .results = &driver->tensors[captured->first_result],
        .result_count = captured->operation.result_count,
    };
    if (call.result_count) {
        call.dtype = captured->writes ? dtype_in_place(driver, call.results) : call.results->dtype;
        call.math = dtype_for_arithmetic(call.dtype);
        call.sizes = call.results->sizes;
        call.index = dims_axes(&call.sizes);
    }
    return call;
}

static void refresh_operands(const Driver *driver) {
    for (int i = 0; i < driver->call->operands.count; i++)
        alias_refresh(operand_at(driver, i));
}

// Eager lets only fills write to an expanded tensor. AOTAutograd makes a copy of each of those.
static void require_distinct_elements(const Call *call, const Tensor *self) {
    const char *name = call->operation->name;
    if (!call->lowering->element || strstr(name, "fill") || strstr(name, "zero") || strstr(name, "copy"))
        return;
    for (int i = 0; i < self->sizes.rank && !dims_have_zero(&self->sizes); i++)
        if (expr_is(self->strides.at[i], 0) && self->sizes.at[i]->low > 1)
            arena_fail(
                call->graph->arena, BRAZE_INVALID_ARGUMENT,
                "%s: more than one element of the written-to tensor refers to a single memory location",
                name);
}

static void lower_natively(void *context) {
    const Driver *driver = context;
    const CapturedCall *captured = driver->call;
    Call call = describe_call(driver);
    call_require(&call, !captured->opaque, "only PyTorch can read one of its arguments or results");
    call_require(&call, !call_flag(&call, "pin_memory", false), "it asks for page-locked memory");
    refresh_operands(driver);
    late_begin_call(&call);
    call_lower(&call);
    late_end_call(&call);
    if (captured->writes) {
        call_require(&call, captured->operands.count && call.result_count == 1,
                     "it should return its operand");
        require_distinct_elements(&call, operand_at(driver, 0));
        alias_write(&call, operand_at(driver, 0), call.results->node);
        return;
    }
    const Call *view = NULL;
    for (int i = 0; i < call.result_count; i++) {
        Tensor *parent =
            driver->captured->infers_sharing ? alias_infer_parent(&call, i) : declared_parent(driver, i);
        if (parent && !view)
            view = arena_copy(call.graph->arena, &call, sizeof call);
        set_parent(&call.results[i], parent, view);
        call.results[i].condition = call.condition;
    }
}

static void leave_to_host(const Driver *driver) {
    Graph *graph = driver->graph;
    const CapturedCall *call = driver->call;
    NodeList operands = {0};
    refresh_operands(driver);
    FOR_EACH (operand, call->operands)
        PUSH(graph->arena, operands, storage_pin(graph, &driver->tensors[*operand]));
    Node *node = graph_extern(graph, call->origin->call, &operands, call->operation.result_count,
                              call->operation.defines_symbols);
    for (int i = 0; i < call->operation.result_count; i++) {
        Tensor *result = &driver->tensors[call->first_result + i];
        set_parent(result, declared_parent(driver, i), NULL);
        // The host copies a result that would be a view.
        Dims strides = result->root == result ? result->strides : storage_dense_strides(result);
        result->node = result->pin =
            graph_extern_result(graph, node, i, result->dtype, &result->sizes, &strides);
    }
}

// The host works on copies of all but the inputs, and must not write memory that kernels read.
static bool host_can_run(const Driver *driver) {
    const CapturedCall *call = driver->call;
    if (driver->lowering && driver->lowering->steers)
        return false;
    if (!call->operands.count || !(call->writes || (driver->lowering && driver->lowering->reads_storage)))
        return true;
    const Tensor *self = operand_at(driver, 0);
    return self->input && self->pin == self->input && (!call->writes || self->dtype == DTYPE_OPAQUE);
}

static void note_refusal(const Driver *driver, const char *reason) {
    Graph *graph = driver->graph;
    PUSH(graph->arena, driver->survey->refusals, (Refusal){driver->call->origin, reason});
    for (int i = 0; i < driver->call->operation.result_count; i++) {
        Tensor *result = &driver->tensors[driver->call->first_result + i];
        result->node = graph_empty(graph, result->dtype, &result->sizes);
    }
}

static void lower_call(Driver *driver, const CapturedCall *call) {
    Arena *arena = driver->graph->arena;
    driver->call = driver->flow->call = call;
    driver->lowering = supplied_find(driver->captured, call->operation.name)
                           ? &supplied_lowering
                           : lowering_find(call->operation.name);
    driver->graph->origin = call->origin;
    driver->randomness->repeated = NULL;
    FOR_EACH (operand, call->operands)
        if (driver->tensors[*operand].draw)
            driver->randomness->repeated = driver->tensors[*operand].draw;
    braze_status status;
    // An unknown operator is an error only if it writes, since the host can run any other.
    braze_code code = driver->lowering ? arena_try(arena, &status, lower_natively, driver)
                                       : status_set(&status, BRAZE_UNSUPPORTED,
                                                    "%s changes its argument in place", call->operation.name);
    if (code == BRAZE_OK)
        return;
    status.call = call->origin->call;
    if (code != BRAZE_UNSUPPORTED || (!driver->survey && !host_can_run(driver)))
        arena_rethrow(arena, &status);
    if (driver->survey)
        note_refusal(driver, driver->lowering ? arena_format(arena, "%s", status.message) : NULL);
    else
        leave_to_host(driver);
}

static void add_mutations(const Driver *driver) {
    Graph *graph = driver->graph;
    FOR_EACH (input, driver->captured->inputs) {
        const Tensor *tensor = &driver->tensors[input->value];
        if (!tensor->version)
            continue;
        graph->origin = tensor->writer;
        tensor->input->frozen = false;
        PUSH(graph->arena, graph->mutations,
             (Mutation){tensor->input, graph_pin(graph, tensor->node, &tensor->strides)});
    }
}

static Graph *lower_graph(const braze_graph *captured, Arena *arena, Survey *survey, Watcher *watch,
                          void *context) {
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
        .flow = flow_create(arena, captured),
        .survey = survey,
    };
    for (int i = 0; i < captured->sizes.count; i++)
        driver.sizes[i] = lower_size(&driver, &captured->sizes.items[i]);
    for (int i = 0; i < captured->types.count; i++)
        describe_tensor(&driver, &captured->types.items[i], &driver.tensors[i]);

    add_inputs(&driver);
    FOR_EACH (call, captured->calls) {
        lower_call(&driver, call);
        if (watch)
            watch(context, driver.tensors, call);
    }
    if (driver.flow->regions.count && !(survey && survey->refusals.count))
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "a branch or a loop has no end");
    add_mutations(&driver);
    storage_add_outputs(driver.graph, driver.tensors, &captured->outputs);
    driver.graph->origin = NULL;
    return driver.graph;
}

Graph *aten_lower(const braze_graph *captured, Arena *arena) {
    return lower_graph(captured, arena, NULL, NULL, NULL);
}

Graph *aten_lower_watched(const braze_graph *captured, Arena *arena, Watcher *watch, void *context) {
    return lower_graph(captured, arena, NULL, watch, context);
}

Survey aten_survey(const braze_graph *captured, Arena *arena) {
    Survey survey = {.written = NEW_ARRAY(arena, bool, captured->inputs.count)};
    const Graph *graph = lower_graph(captured, arena, &survey, NULL, NULL);
    // What follows a refused call may use sizes that the call would have set.
    if (survey.refusals.count)
        return survey;
    graph_check(graph);
    graph_check_corners(graph);
    FOR_EACH (mutation, graph->mutations)
        survey.written[mutation->input->number] = true;
    return survey;
}
