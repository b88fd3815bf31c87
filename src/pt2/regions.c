// Operators that hold graphs, which are read in place.
#include "pt2/reader.h"

#include <string.h>

enum { MAX_REGION_DEPTH = 32 };

json_t *region_graph(const Reader *reader, json_t *inputs, int position) {
    json_t *graph =
        json_object_get(json_object_get(json_array_get(inputs, (size_t)position), "arg"), "as_graph");
    return graph ? field_object(reader, graph, "graph") : NULL;
}

Value region_operands(Arena *arena, const Step *step, int first) {
    Value list = {.kind = VALUE_LIST};
    for (int i = first; i < step->inputs.count && !*step->inputs.items[i].name; i++)
        value_flatten(arena, step->inputs.items[i].value, &list);
    return list;
}

Value region_run(Scope inner, json_t *graph, const Value *operands) {
    Reader *reader = inner.reader;
    const char *source = reader->source;
    if (!graph)
        reader_damaged(reader, "a region has no graph");
    if (++inner.depth > MAX_REGION_DEPTH)
        reader_unsupported(reader, "its regions nest more than the limit of %d deep", MAX_REGION_DEPTH);
    inner.graph = graph;
    inner.values = (Map){0};
    scope_bind(&inner, field_array(reader, graph, "inputs"), operands);
    Value results = scope_run(&inner);
    reader->source = source;
    return results;
}

// ---- cond ----

static Value run_branch(const Scope *scope, json_t *graph, const Value *operands, Value taken) {
    Reader *reader = scope->reader;
    Scope inner = *scope;
    if (scope->condition >= 0) {
        Named both[] = {{"self", taken}, {"other", {VALUE_TENSOR, scope->condition, .layout = taken.layout}}};
        taken = reader_call(reader, "aten.logical_and.default", both, 2, taken.layout);
    }
    inner.condition = taken.handle;
    aten_set_condition(reader->graph, inner.condition);
    Value results = region_run(inner, graph, operands);
    aten_set_condition(reader->graph, scope->condition);
    return results;
}

// Missing if the two cannot be one value.
static Value choose(Reader *reader, Value truth, Value yes, Value no) {
    Named inputs[] = {{"condition", truth}, {"self", yes}, {"other", no}};
    if (yes.kind == VALUE_TENSOR && no.kind == VALUE_TENSOR && yes.layout->dtype == no.layout->dtype &&
        dims_equal(&yes.layout->sizes, &no.layout->sizes))
        return reader_call(reader, "aten.where.self", inputs, 3, layout_compact(reader, yes.layout));
    if (value_size(reader, &yes) && value_size(reader, &no)) {
        Value number = reader_call(reader, "aten.where.self", inputs, 3, layout_scalar(reader, DTYPE_I64));
        number.kind = VALUE_NUMBER;
        number.follows_data = true;
        return value_size(reader, &yes) == value_size(reader, &no) ? yes : number;
    }
    bool both_none =
        yes.kind == VALUE_LITERAL && no.kind == VALUE_LITERAL && !yes.literal.kind && !no.literal.kind;
    return both_none ? yes : (Value){.kind = VALUE_MISSING};
}

// Without jumps both branches are computed, but only the one that is taken can fail or write.
static void read_cond(Scope *scope, const Step *step, json_t *inputs) {
    Reader *reader = scope->reader;
    json_t *branches[] = {region_graph(reader, inputs, 1), region_graph(reader, inputs, 2)};
    if (!branches[0] || !branches[1])
        reader_damaged(reader, "a cond lacks a branch");
    Value operands = region_operands(reader->arena, step, 3), predicate = step->inputs.items[0].value;
    Expr *known = value_size(reader, &predicate);
    if (predicate.kind == VALUE_MISSING || (known && known->op == OP_CONSTANT)) {
        Value results = region_run(*scope, branches[known && !known->integer], &operands);
        scope_bind(scope, step->outputs, known ? &results : NULL);
        return;
    }
    const Layout *bit = layout_scalar(reader, DTYPE_BOOL);
    Value truth = reader_call(reader, "aten._to_copy.default", &(Named){"self", predicate}, 1, bit);
    Value opposite = reader_call(reader, "aten.logical_not.default", &(Named){"self", truth}, 1, bit);
    Value yes = run_branch(scope, branches[0], &operands, truth),
          no = run_branch(scope, branches[1], &operands, opposite);
    if (yes.items.count != no.items.count)
        reader_damaged(reader, "the branches of a cond return different numbers of values");
    bool lacks_result = value_is_missing(&yes) || value_is_missing(&no);
    for (int i = 0; i < yes.items.count; i++)
        yes.items.items[i] = choose(reader, truth, yes.items.items[i], no.items.items[i]);
    if (value_is_missing(&yes) && !lacks_result)
        scope_refuse(scope, step, "its branches return tensors of different sizes");
    else
        scope_bind(scope, step->outputs, &yes);
}

// ---- regions that only change how eager runs them ----

bool region_step(Scope *scope, const Step *step, json_t *inputs) {
    enum { AUTOCAST_ENABLED = 2 };
    static const struct {
        const char *target;
        // Positions among the inputs.
        int graph, first_operand;
    } wrappers[] = {
        {"higher_order.wrap_with_autocast", 4, 5},
        {"higher_order.wrap_with_set_grad_enabled", 1, 2},
        {"higher_order.wrap", 0, 1},
        {"higher_order.tag_activation_checkpoint", 0, 1},
        {"higher_order.invoke_subgraph", 0, 2},
    };
    Reader *reader = scope->reader;
    if (strcmp(step->target, "higher_order.cond") == 0) {
        read_cond(scope, step, inputs);
        return true;
    }
    for (int i = 0; i < COUNT_OF(wrappers); i++) {
        if (strcmp(step->target, wrappers[i].target) != 0)
            continue;
        json_t *graph = region_graph(reader, inputs, wrappers[i].graph);
        Value operands = region_operands(reader->arena, step, wrappers[i].first_operand);
        Scope inner = *scope;
        // Results' dtypes tell what was cast, so a region for another device must not switch this off.
        inner.autocasts |= i == 0 && graph && step->inputs.items[AUTOCAST_ENABLED].value.literal.integer;
        Value results = region_run(inner, graph, &operands);
        scope_bind(scope, step->outputs, &results);
        return true;
    }
    return false;
}
