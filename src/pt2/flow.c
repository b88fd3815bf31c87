// Branches and loops as calls that jump, which aten/flow.c describes.
#include "pt2/reader.h"

#include <string.h>

// The symbols that its graph sets are unknown after it.
static Value run_skippable(const Scope *scope, json_t *graph, const Value *operands) {
    int known = scope->reader->late_names.count;
    Scope inner = *scope;
    inner.may_be_skipped = true;
    Value results = region_run(inner, graph, operands);
    late_forget(scope->reader, known);
    return results;
}

static void add_mark(Reader *reader, const char *name, Named input) {
    reader_call_many(reader, name, &input, 1, &(Layouts){0});
}

// Items [begin, end) of a list.
static Value part_of(const Reader *reader, const Value *list, int begin, int end) {
    if (begin > end || end > list->items.count)
        reader_damaged(reader, "a branch or a loop has too few values");
    return (Value){VALUE_LIST,
                   .items = {begin < end ? list->items.items + begin : NULL, end - begin, end - begin}};
}

// Those of a region's results that the step's outputs have names for. The others are fixed.
static Value varying(Scope *scope, const Step *step, const Value *results) {
    Places places = scope_places(scope, step->outputs);
    Value kept = {.kind = VALUE_LIST};
    if (places.count != results->items.count)
        reader_damaged(scope->reader, "a region has %d values where %d belong", results->items.count,
                       places.count);
    for (int i = 0; i < places.count; i++)
        if (places.items[i].name)
            PUSH(scope->reader->arena, kept.items, results->items.items[i]);
    return kept;
}

// Adds the last mark, and gives the step's outputs its results. Integers pass through it as tensors.
static void end_region(Scope *scope, const Step *step, const char *name, const Named *inputs, int count) {
    Reader *reader = scope->reader;
    Places places = scope_places(scope, step->outputs);
    Layouts layouts = {0};
    const char *obstacle = NULL;
    FOR_EACH (place, places) {
        if (obstacle || !place->name)
            continue;
        bool is_tensor = strcmp(place->kind, "tensor") == 0;
        if (is_tensor)
            late_declare_tensor(scope, place->name);
        else if (strcmp(place->kind, "sym_int") != 0)
            obstacle = "it returns something other than tensors and integers";
        PUSH(reader->arena, layouts,
             is_tensor ? scope_layout(scope, place->name, &obstacle) : layout_scalar(reader, DTYPE_I64));
    }
    if (obstacle) {
        scope_refuse(scope, step, obstacle);
        return;
    }
    const Value *result = reader_call_many(reader, name, inputs, count, &layouts).items.items;
    FOR_EACH (place, places)
        if (place->name)
            scope_define(scope, place->name,
                         strcmp(place->kind, "tensor") == 0 ? *result++ : late_read(scope, place, *result++));
}

static void read_cond(Scope *scope, const Step *step, json_t *inputs) {
    Reader *reader = scope->reader;
    json_t *graphs[] = {region_graph(reader, inputs, 1), region_graph(reader, inputs, 2)};
    Value operands = region_operands(reader->arena, step, 3);
    reader->has_cond = true;
    add_mark(reader, "braze.cond.begin", (Named){"condition", step->inputs.items[0].value});
    Value results = run_skippable(scope, graphs[0], &operands);
    add_mark(reader, "braze.cond.otherwise", (Named){"values", varying(scope, step, &results)});
    results = run_skippable(scope, graphs[1], &operands);
    end_region(scope, step, "braze.cond.end", &(Named){"values", varying(scope, step, &results)}, 1);
}

// The step's input at that position, as a list.
static Value list_at(const Reader *reader, const Step *step, int position) {
    Value list = {.kind = VALUE_LIST};
    if (position >= step->inputs.count)
        reader_damaged(reader, "%s lacks an operand", step->target);
    value_flatten(reader->arena, step->inputs.items[position].value, &list);
    return list;
}

static Value flag(bool is_set) {
    return (Value){VALUE_LITERAL, .literal = {.kind = BRAZE_ARGUMENT_BOOL, .integer = is_set}};
}

static bool folds(const Step *step) {
    return strcmp(step->target, "higher_order.associative_scan") == 0;
}

// Returns the operands of the loop's graphs, or a missing value if the step has been refused.
static Value begin_loop(Scope *scope, const Step *step, json_t *body, Value values, Value stacks,
                        Value others) {
    Reader *reader = scope->reader;
    Scope inner = {reader, .graph = body};
    Places places = scope_places(&inner, field_array(reader, body, "inputs"));
    Layouts layouts = {0};
    const char *obstacle = NULL;
    for (int i = 0; !obstacle && i < (folds(step) ? stacks : values).items.count + stacks.items.count; i++) {
        if (i < places.count && strcmp(places.items[i].kind, "tensor") == 0)
            PUSH(reader->arena, layouts, scope_layout(&inner, places.items[i].name, &obstacle));
        else
            obstacle = "it carries something other than tensors";
    }
    if (obstacle) {
        scope_refuse(scope, step, obstacle);
        return (Value){.kind = VALUE_MISSING};
    }
    Value operands = reader_call_many(
        reader, "braze.loop.begin",
        (Named[]){{"values", values}, {"stacks", stacks}, {"folds", flag(folds(step))}}, 3, &layouts);
    value_flatten(reader->arena, others, &operands);
    return operands;
}

static void read_while_loop(Scope *scope, const Step *step, json_t *inputs) {
    Reader *reader = scope->reader;
    json_t *body = region_graph(reader, inputs, 1);
    Value operands = begin_loop(scope, step, body, list_at(reader, step, 2), (Value){.kind = VALUE_LIST},
                                list_at(reader, step, 3));
    if (operands.kind == VALUE_MISSING)
        return;
    Value test = run_skippable(scope, region_graph(reader, inputs, 0), &operands);
    add_mark(reader, "braze.loop.test", (Named){"condition", *part_of(reader, &test, 0, 1).items.items});
    const Named results[] = {{"values", run_skippable(scope, body, &operands)},
                             {"trace", flag(strstr(step->target, "stack") != NULL)}};
    end_region(scope, step, "braze.loop.end", results, COUNT_OF(results));
}

// A map is a scan that carries nothing.
static void read_scan(Scope *scope, const Step *step, json_t *inputs) {
    Reader *reader = scope->reader;
    json_t *body = region_graph(reader, inputs, 0);
    bool carries = strcmp(step->target, "higher_order.scan") == 0;
    Value values = carries ? list_at(reader, step, 1) : (Value){.kind = VALUE_LIST};
    Value operands = begin_loop(scope, step, body, values, list_at(reader, step, 1 + carries),
                                list_at(reader, step, 2 + carries));
    if (operands.kind == VALUE_MISSING)
        return;
    Value all = run_skippable(scope, body, &operands);
    all = varying(scope, step, &all);
    int carried = folds(step) ? all.items.count : values.items.count;
    const Named results[] = {{"values", part_of(reader, &all, 0, carried)},
                             {"rows", part_of(reader, &all, carried, all.items.count)}};
    end_region(scope, step, "braze.loop.end", results, COUNT_OF(results));
}

bool flow_step(Scope *scope, const Step *step, json_t *inputs) {
    static const struct {
        const char *target;
        void (*read)(Scope *scope, const Step *step, json_t *inputs);
    } readers[] = {{"higher_order.cond", read_cond},
                   {"higher_order.while_loop", read_while_loop},
                   {"higher_order.while_loop_stack_output", read_while_loop},
                   {"higher_order.scan", read_scan},
                   {"higher_order.associative_scan", read_scan},
                   {"higher_order.map_impl", read_scan}};
    Reader *reader = scope->reader;
    for (int i = 0; step->inputs.count && i < COUNT_OF(readers); i++) {
        if (strcmp(step->target, readers[i].target) != 0)
            continue;
        const Expr *known = value_size(reader, &step->inputs.items[0].value);
        if (readers[i].read == read_cond && (!reader->has_flow || (known && known->op == OP_CONSTANT)))
            return false;
        if (reader->has_flow)
            readers[i].read(scope, step, inputs);
        else
            scope_refuse(scope, step, "a loop needs jumps");
        return true;
    }
    return false;
}
