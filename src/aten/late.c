#include "aten/late.h"

#include "aten/flow.h"
#include "aten/shapes.h"

#include <inttypes.h>

Node *late_scalar(const Call *call, Expr *value) {
    return graph_pin_contiguous(call->graph, graph_map(call->graph, &(Dims){0}, value));
}

Expr *late_only_element(const Call *call, const char *name) {
    Node *node = call_node(call, name);
    Expr *count = dims_product(call->pool, &node->sizes);
    call_require(call, count->low <= 1 && count->high >= 1, "it does not have one element");
    late_assert(call, equal(count, like(count, 1)), BRAZE_ASSERTION_FAILED,
                "only a tensor with one element can be converted to a number");
    Dims index = node->sizes;
    for (int i = 0; i < index.rank; i++)
        index.at[i] = like(count, 0);
    return node_load_if(node, &index, is_positive(count));
}

Expr *late_total(const Call *call, Op combine, const Dims *extents, Expr *body) {
    return node_element(graph_reduce(call->graph, combine, extents, 0, body));
}

// ---- setting symbols ----

static void add_action(const Call *call, Action action, int number, Expr *value) {
    Node *operand = late_scalar(call, value);
    graph_action(call->graph, action, number, &(NodeList){&operand, 1, 1}, 0);
}

// Later calls take for granted what has been asserted of a size that is read back.
void late_assert(const Call *call, Expr *holds, braze_code code, const char *message) {
    if (proven(holds))
        return;
    Expr *checked = call_check(call, holds, invert(holds), code, message);
    if (call->flow->reads_back || call->flow->regions.count)
        add_action(call, ACTION_BARRIER, 0, checked);
    else
        PUSH(call->graph->arena, call->graph->assertions, late_scalar(call, checked));
}

void late_assert_elements(const Call *call, Expr *length) {
    if (length->uses & USES_LATE_SYMBOL)
        late_assert(call, is_positive(length), BRAZE_INDEX_OUT_OF_RANGE,
                    "it reduces a dimension that has no elements");
}

static const ValueList *own_symbols(const Call *call) {
    return &call->flow->symbols[call->flow->call->origin->call];
}

bool late_sets_symbols(const Call *call) {
    bool is_captured = call->operation == &call->flow->call->operation;
    return is_captured && own_symbols(call)->count;
}

// NULL if there is none.
static Expr *unset_symbol_in(const Call *call, Expr *declared) {
    const Flow *flow = call->flow;
    ExprList parts = declared->uses & USES_LATE_SYMBOL ? expr_parts(declared) : (ExprList){0};
    Expr *found = NULL;
    FOR_EACH (at, parts) {
        Expr *part = *at;
        if (part->op != OP_SYMBOL ||
            flow->captured->setters.items[part->integer] != flow->call->origin->call ||
            flow->is_set[part->integer])
            continue;
        call_require(call, !found, "one of its sizes has two unknowns");
        found = part;
    }
    return found;
}

typedef struct Substitution {
    Expr *symbol, *value;
} Substitution;

static Expr *substitute_symbol(Expr *expr, void *context) {
    const Substitution *substitution = context;
    return expr == substitution->symbol ? substitution->value : expr;
}

static Expr *with_symbol_at(Expr *expr, Expr *symbol, int64_t value) {
    return expr_rewrite(expr, &(Map){0}, substitute_symbol,
                        &(Substitution){symbol, expr_index(expr->pool, value)});
}

// The value of the symbol in `declared`, which is a multiple of it plus a rest.
static Expr *solve(const Call *call, Expr *declared, Expr *symbol, Expr *value) {
    Expr *rest = with_symbol_at(declared, symbol, 0),
         *scale = subtract(with_symbol_at(declared, symbol, 1), rest);
    call_require(call,
                 scale->op == OP_CONSTANT && scale->integer && declared == add(multiply(scale, symbol), rest),
                 "one of its sizes is not linear in its unknown");
    Expr *multiple = subtract(value, expr_cast(rest, DTYPE_I64));
    if (expr_is(scale, 1))
        return multiple;
    scale = expr_cast(scale, DTYPE_I64);
    return call_check(call, floor_divide(multiple, scale), invert(is_zero(modulo(multiple, scale))),
                      BRAZE_ASSERTION_FAILED,
                      "a value that depends on data is not the multiple that it must be");
}

// The bounds come from later assertions, but the compiler relies on them at once.
static Expr *within_bounds(const Call *call, Expr *value, int64_t bound, bool is_lower) {
    if (bound == (is_lower ? INT64_MIN : INT64_MAX))
        return value;
    Expr *limit = expr_integer(call->pool, DTYPE_I64, bound);
    return call_check(call, value, is_lower ? less(value, limit) : less(limit, value), BRAZE_ASSERTION_FAILED,
                      arena_format(call->graph->arena, "a value that depends on data must be at %s %" PRId64,
                                   is_lower ? "least" : "most", bound));
}

void late_settle(const Call *call, Expr *declared, Expr *value) {
    if (declared == value)
        return;
    Expr *symbol = unset_symbol_in(call, declared);
    bool is_real = declared->dtype == DTYPE_F64;
    value = expr_cast(value, is_real ? DTYPE_F64 : DTYPE_I64);
    if (!symbol) {
        Expr *known = expr_cast(declared, value->dtype);
        late_assert(call, either(equal(known, value), is_nan(known)), BRAZE_ASSERTION_FAILED,
                    "a value that depends on data differs from another that it must equal");
        return;
    }
    call_require(call, !is_real || declared == symbol, "a float that it returns is not a symbol");
    if (!is_real) {
        const braze_symbol *bounds = &call->pool->symbols.items[symbol->integer];
        value = solve(call, declared, symbol, value);
        value =
            within_bounds(call, within_bounds(call, value, bounds->minimum, true), bounds->maximum, false);
    }
    add_action(call, ACTION_READ, (int)symbol->integer, value);
    call->flow->is_set[symbol->integer] = true;
}

// ---- operators that are lowered as usual, once their results' sizes are set ----

static Expr *position_in(const Call *call, const char *name, Expr *size, int64_t absent) {
    Expr *given = call_has(call, name) ? call_number(call, name, DTYPE_I64, 0)
                                       : expr_integer(call->pool, DTYPE_I64, absent);
    return shape_from_front(given, size);
}

static void settle_offset(const Call *call, const Tensor *self, int dimension, Expr *start) {
    if (unset_symbol_in(call, call->results->offset))
        late_settle(call, call->results->offset,
                    add(expr_cast(self->offset, DTYPE_I64),
                        multiply(start, expr_cast(self->strides.at[dimension], DTYPE_I64))));
}

static void settle_slice(const Call *call, const Tensor *self, int dimension) {
    call_require(call, call->sizes.rank == self->sizes.rank, "its result has an unexpected rank");
    Expr *size = expr_cast(self->sizes.at[dimension], DTYPE_I64),
         *step = call_number(call, "step", DTYPE_I64, 1);
    Expr *start = clamp(position_in(call, "start", size, 0), like(size, 0), size);
    Expr *end = clamp(position_in(call, "end", size, INT64_MAX), start, size);
    if (unset_symbol_in(call, call->sizes.at[dimension]))
        late_settle(call, call->sizes.at[dimension],
                    plus(floor_divide(plus(subtract(end, start), -1), step), 1));
    settle_offset(call, self, dimension, start);
}

static void settle_position(const Call *call, const Tensor *self, int dimension) {
    bool narrows = call_has(call, "start");
    Expr *size = expr_cast(self->sizes.at[dimension], DTYPE_I64);
    Expr *start = position_in(call, narrows ? "start" : "index", size, 0);
    Expr *room = subtract(size, call_number(call, "length", DTYPE_I64, 1));
    settle_offset(call, self, dimension,
                  call_check(call, start, either(is_negative(start), less(room, start)),
                             BRAZE_INDEX_OUT_OF_RANGE, "index out of range"));
}

void late_begin_call(Call *call) {
    static const struct {
        const char *prefix;
        void (*settle)(const Call *call, const Tensor *self, int dimension);
    } rules[] = {{"aten.slice.", settle_slice},
                 {"aten.slice_copy.", settle_slice},
                 {"aten.select.", settle_position},
                 {"aten.narrow.", settle_position}};
    if (!own_symbols(call)->count) {
        call_require(call, !call->operation->defines_symbols, "its sizes depend on data");
        return;
    }
    for (int i = 0; i < COUNT_OF(rules); i++) {
        if (call->result_count != 1 || !has_prefix(call->operation->name, rules[i].prefix))
            continue;
        const Tensor *self = call_tensor(call, "self");
        call_require(call, self->sizes.rank, "its operand has no dimensions");
        rules[i].settle(call, self, call_dimension(call, "dim", self->sizes.rank, 0));
    }
}

void late_end_call(const Call *call) {
    FOR_EACH (symbol, *own_symbols(call))
        call_require(call, call->flow->is_set[*symbol], "its sizes depend on data");
}

// ---- operators that return a number, which is their argument "result" ----

static void return_number(const Call *call, Expr *value) {
    call_require(call, call_has(call, "result"), "its result depends on data");
    bool is_real = !call_is_integer(call, "result");
    late_settle(call, is_real ? call_number(call, "result", DTYPE_F64, 0) : call_size(call, "result", 0),
                value);
}

static void item(Call *call) {
    Expr *value = late_only_element(call, "self");
    return_number(call, call->variant ? expr_cast(value, DTYPE_BOOL) : widen(value));
}

const Lowering late_lowerings[] = {
    {"item", .lower = item},
    {"_local_scalar_dense", .lower = item},
    {"is_nonzero", .lower = item, .variant = true},
    // For a front end, to name a number that it needs as a size.
    {"define", .lower = item, .steers = true},
    {0},
};
