// Branches and loops. A front end adds the calls of their graphs in line, between these:
//
//   braze.cond.begin(condition)   braze.cond.otherwise(values)   braze.cond.end(values) -> the values taken
//
//   braze.loop.begin(values, stacks) -> the values carried, and for this trip a row of each stack
//   braze.loop.test(condition)          left out if there are stacks, whose rows then count the trips
//   braze.loop.end(values, rows)     -> the last values, and the rows of all trips, stacked
//
// With `trace`, the end's results are instead the values after each trip, or with no trips the first values.
// A loop that `folds` has no values of its own. It carries a row for each stack, which after the first trip
// is that stack's first row, and its end's results are those after each trip.
#include "aten/flow.h"

#include "aten/aliasing.h"
#include "aten/late.h"
#include "aten/shapes.h"
#include "aten/storage.h"
#include "ir/flow.h"

#include <string.h>

Flow *flow_create(Arena *arena, const braze_graph *captured) {
    Flow *flow = NEW(arena, Flow);
    *flow = (Flow){captured, .symbols = NEW_ARRAY(arena, ValueList, captured->calls.count + 1),
                   .is_set = NEW_ARRAY(arena, bool, captured->symbols.count)};
    for (int i = 0; i < captured->setters.count; i++) {
        int32_t setter = captured->setters.items[i];
        if (setter >= 0)
            PUSH(arena, flow->symbols[setter], i);
        flow->reads_back |= setter >= 0;
    }
    return flow;
}

// ---- regions ----

static bool is_mark(const CapturedCall *call, const char *ending) {
    const char *name = call->operation.name, *rest = after_prefix(name, "braze.cond.");
    rest = rest ? rest : after_prefix(name, "braze.loop.");
    return rest && strcmp(rest, ending) == 0;
}

static const CapturedCall *find_end(const Call *call) {
    const braze_graph *captured = call->flow->captured;
    int depth = 0;
    for (const CapturedCall *at = call->flow->call; at < captured->calls.items + captured->calls.count; at++)
        if (!(depth += is_mark(at, "begin") - is_mark(at, "end")))
            return at;
    call_decline(call, "it has no end");
}

// The tensors from outside that the region reads must not come to refer to nodes inside it.
static void visit_outer_tensors(const Call *call, const Region *region, void (*visit)(Tensor *)) {
    for (const CapturedCall *inner = region->begin; inner <= region->end; inner++)
        FOR_EACH (operand, inner->operands)
            if (*operand < region->begin->first_result)
                visit(&call->tensor_table[*operand]);
}

static void forget_pin(Tensor *tensor) {
    if (tensor->pin && tensor->pin != tensor->node)
        tensor->pin = NULL;
}

static Region *begin_region(const Call *call) {
    Flow *flow = call->flow;
    call_require(call, flow->regions.count < MAX_FLOW_DEPTH, "branches and loops nest more than 32 deep");
    Region region = {flow->call, find_end(call), .outer_seed = call->randomness->seed};
    visit_outer_tensors(call, &region, alias_refresh);
    PUSH(call->graph->arena, flow->regions, region);
    return &flow->regions.items[flow->regions.count - 1];
}

static Region *region_after(const Call *call, Action mark) {
    const Flow *flow = call->flow;
    Region *region = flow->regions.count ? &flow->regions.items[flow->regions.count - 1] : NULL;
    if (!region || !region->mark || region->mark->action != mark)
        call_decline(call, "it is out of place");
    return region;
}

static Node *add_mark(const Call *call, Region *region, Action action, const NodeList *operands,
                      int results) {
    Node *mark = graph_action(call->graph, action, 0, operands, results);
    region->mark = mark;
    visit_outer_tensors(call, region, forget_pin);
    return mark;
}

static void add_test(const Call *call, Region *region, Action action, Expr *condition) {
    Node *operand = late_scalar(call, expr_cast(condition, DTYPE_BOOL));
    add_mark(call, region, action, &(NodeList){&operand, 1, 1}, 0);
}

// A new pinned copy. The sizes are the node's own when the program runs, though they may be spelled
// otherwise.
static Node *hand_over(const Call *call, Node *node, Dtype dtype, const Dims *sizes, const Dims *strides) {
    call_require(call, node->dtype == dtype && node->sizes.rank == sizes->rank,
                 "a value changes its dtype or its number of dimensions");
    Dims index = dims_axes(sizes);
    for (int i = 0; i < sizes->rank; i++)
        late_settle(call, sizes->at[i], node->sizes.at[i]);
    if (!dims_equal(sizes, &node->sizes))
        node = graph_map(call->graph, sizes, node_load(node, &index));
    return graph_pin(call->graph, node, strides);
}

static Node *hand_over_as(const Call *call, Node *node, const Tensor *result) {
    Dims strides = storage_dense_strides(result);
    return hand_over(call, node, result->dtype, &result->sizes, &strides);
}

static Node *result_like(const Call *call, Node *mark, int number) {
    const Node *operand = mark->operands[number];
    return graph_extern_result(call->graph, mark, number, operand->dtype, &operand->sizes, &operand->strides);
}

// ---- cond ----

static void begin_cond(Call *call) {
    add_test(call, begin_region(call), ACTION_IF, late_only_element(call, "condition"));
}

// Each branch sets the symbols of the results, for the sizes in which the two differ.
static Node *end_branch(const Call *call, Action previous) {
    Region *region = region_after(call, previous);
    Flow *flow = call->flow;
    const CapturedCall *own = flow->call, *end = region->end;
    call_require(call, call_length(call, "values") == end->operation.result_count && !end->opaque,
                 "its branches return different numbers of values, or values that only PyTorch can read");
    FOR_EACH (symbol, flow->symbols[end->origin->call])
        flow->is_set[*symbol] = false;
    flow->call = end;
    NodeList values = {0};
    for (int i = 0; i < end->operation.result_count; i++)
        PUSH(call->graph->arena, values,
             hand_over_as(call, call_node_in(call, "values", i), &call->tensor_table[end->first_result + i]));
    flow->call = own;
    return add_mark(call, region, previous + 1, &values, previous == ACTION_ELSE ? values.count : 0);
}

static void begin_other_branch(Call *call) {
    end_branch(call, ACTION_IF);
}

static void end_cond(Call *call) {
    Node *mark = end_branch(call, ACTION_ELSE);
    call->flow->regions.count--;
    for (int i = 0; i < call->result_count; i++)
        call_return(call, i, result_like(call, mark, i));
}

// ---- loops ----

static Expr *trips_of(const Region *loop) {
    return node_element(loop->carried.items[loop->carried.count - 1]);
}

static Node *row_of(const Call *call, Node *stack, Expr *trip) {
    call_require(call, stack->sizes.rank, "it runs along a tensor that has no dimensions");
    return shape_part(stack, expr_position(trip, stack->sizes.at[0]));
}

static void begin_loop(Call *call) {
    static const int64_t SEED_STEP = 0x2545F4914F6CDD1D;
    Graph *graph = call->graph;
    Region *loop = begin_region(call);
    bool folds = call_flag(call, "folds", false);
    int stacks = call_length(call, "stacks"), count = folds ? stacks : call_length(call, "values");
    Expr *zero = expr_integer(call->pool, DTYPE_I64, 0);
    call_require(call, call->result_count == count + stacks, "it has an unexpected number of results");
    for (int i = 0; i < count; i++) {
        Node *first =
            folds ? row_of(call, call_node_in(call, "stacks", i), zero) : call_node_in(call, "values", i);
        PUSH(graph->arena, loop->initial, hand_over_as(call, first, &call->results[i]));
    }
    PUSH(graph->arena, loop->initial, late_scalar(call, zero));
    Node *mark = add_mark(call, loop, ACTION_LOOP, &loop->initial, count + 1);
    for (int i = 0; i <= count; i++)
        PUSH(graph->arena, loop->carried, result_like(call, mark, i));
    for (int i = 0; i < count; i++)
        call_return(call, i, loop->carried.items[i]);

    Expr *trips = trips_of(loop), *length = NULL;
    for (int i = 0; i < stacks; i++) {
        Node *stack = call_node_in(call, "stacks", i);
        call_return(call, count + i, row_of(call, stack, trips));
        if (folds)
            PUSH(graph->arena, loop->rows, call->results[count + i].node);
        length = length ? minimum(length, stack->sizes.at[0]) : stack->sizes.at[0];
    }
    // Each trip draws other random numbers.
    if (loop->outer_seed)
        call->randomness->seed = graph_map(
            graph, &(Dims){0},
            add(multiply(node_element(loop->outer_seed), expr_integer(call->pool, DTYPE_I64, SEED_STEP)),
                trips));
    if (length)
        add_test(call, loop, ACTION_WHILE, less(trips, expr_cast(length, DTYPE_I64)));
}

static void test_loop(Call *call) {
    add_test(call, region_after(call, ACTION_LOOP), ACTION_WHILE, late_only_element(call, "condition"));
}

// Of a loop that made no trips, a trace has the first value as its only row.
static Node *stack_of(const Call *call, const Region *loop, Node *mark, int number, const Tensor *result) {
    Dims strides = dims_contiguous_strides(&result->sizes);
    Node *stack = graph_extern_result(call->graph, mark, number, result->dtype, &result->sizes, &strides);
    if (!call_flag(call, "trace", false))
        return stack;
    Expr *first = shape_broadcast_load(loop->carried.items[number], &result->sizes,
                                       (Dims[]){dims_axes(&result->sizes)});
    return graph_map(call->graph, &result->sizes,
                     expr_select(is_zero(trips_of(loop)), first, node_element(stack)));
}

static Node *next_value(const Call *call, const Region *loop, int number) {
    Node *value = call_node_in(call, "values", number);
    if (!loop->rows.count)
        return value;
    Node *row = loop->rows.items[number];
    call_require(call, value->dtype == row->dtype && dims_equal(&value->sizes, &row->sizes),
                 "it changes its rows' type");
    return graph_map(call->graph, &row->sizes,
                     expr_select(is_zero(trips_of(loop)), node_element(row), node_element(value)));
}

static void end_loop(Call *call) {
    Region loop = *region_after(call, ACTION_WHILE);
    bool traces = call_flag(call, "trace", false);
    bool stacks_values = traces || loop.rows.count;
    int count = loop.carried.count - 1, rows = stacks_values ? count : call_length(call, "rows");
    int first_stack = stacks_values ? 0 : count;
    call_require(call, call_length(call, "values") == count && call->result_count == first_stack + rows,
                 "it has an unexpected number of values or results");
    NodeList operands = {0};
    for (int i = 0; i < count; i++) {
        const Node *carried = loop.carried.items[i];
        PUSH(call->graph->arena, operands,
             hand_over(call, next_value(call, &loop, i), carried->dtype, &carried->sizes, &carried->strides));
    }
    PUSH(call->graph->arena, operands, late_scalar(call, plus(trips_of(&loop), 1)));
    for (int i = 0; i < rows; i++) {
        const Tensor *stack = &call->results[first_stack + i];
        call_require(call, stack->sizes.rank, "a stack of rows has no dimensions");
        Dims sizes = shape_remove(&stack->sizes, 0), strides = dims_contiguous_strides(&sizes);
        PUSH(call->graph->arena, operands,
             hand_over(call, stacks_values ? next_value(call, &loop, i) : call_node_in(call, "rows", i),
                       stack->dtype, &sizes, &strides));
    }
    Node *mark = add_mark(call, &loop, ACTION_REPEAT, &operands, rows);
    call->flow->regions.count--;
    call->randomness->seed = loop.outer_seed;

    Expr *trips = trips_of(&loop);
    for (int i = 0; i < rows; i++)
        late_settle(call, call->results[first_stack + i].sizes.at[0],
                    traces ? maximum(trips, like(trips, 1)) : trips);
    for (int i = 0; i < call->result_count; i++)
        call_return(call, i,
                    i < first_stack ? loop.carried.items[i]
                                    : stack_of(call, &loop, mark, i - first_stack, &call->results[i]));
}

const Lowering flow_lowerings[] = {
    {"cond.begin", .lower = begin_cond, .steers = true},
    {"cond.otherwise", .lower = begin_other_branch, .steers = true},
    {"cond.end", .lower = end_cond, .steers = true},
    {"loop.begin", .lower = begin_loop, .steers = true},
    {"loop.test", .lower = test_loop, .steers = true},
    {"loop.end", .lower = end_loop, .steers = true},
    {0},
};
