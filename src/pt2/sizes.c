// The symbols, the conditions on them, and sizes as the graph and the method hold them.
#include "pt2/quantity.h"
#include "pt2/reader.h"

#include <string.h>

enum { MAX_SYMBOLS = 4096 };

// ---- symbols ----

Expr *size_add_symbol(Reader *reader, const char *name, braze_symbol symbol) {
    if (reader->pool->symbols.count == MAX_SYMBOLS)
        reader_unsupported(reader, "it has more than the limit of %d dynamic sizes", MAX_SYMBOLS);
    PUSH(reader->arena, reader->pool->symbols, symbol);
    PUSH(reader->arena, reader->method->symbols,
         (MethodSymbol){name, symbol.minimum, symbol.maximum, symbol.example});
    Expr *expr = expr_symbol(reader->pool, reader->pool->symbols.count - 1);
    *map_intern(reader->arena, &reader->symbols, name, strlen(name)) = expr;
    return expr;
}

void size_share_symbol(Reader *reader, Expr *symbol) {
    braze_size handle = braze_graph_symbol(reader->graph, &reader->pool->symbols.items[symbol->integer]);
    map_put(reader->arena, &reader->handles, symbol, arena_copy(reader->arena, &handle, sizeof handle));
}

// PyTorch traces as if sizes were at least 2, and then lets smaller ones run.
static braze_symbol range_of(const Reader *reader, const char *name, int64_t example) {
    json_t *range = json_object_get(json_object_get(reader->program, "range_constraints"), name);
    json_t *low = json_object_get(range, "min_val"), *high = json_object_get(range, "max_val");
    braze_symbol symbol = {json_is_integer(low) ? json_integer_value(low) : 1,
                           json_is_integer(high) ? json_integer_value(high) : INT64_MAX, .example = example};
    if (symbol.minimum == 2)
        symbol.minimum = 1;
    if (example < symbol.minimum || example > symbol.maximum)
        reader_damaged(reader, "the size %s was traced at %lld, which is outside its range", name,
                       (long long)example);
    return symbol;
}

// `trial` has a pool of its own, in which the symbol's example is zero. If the size is scale * symbol +
// shift, its hint tells the symbol's real example.
static void declare_from(Reader *reader, Reader *trial, json_t *size) {
    json_t *symbolic = json_object_get(size, "as_expr");
    json_t *hint = json_object_get(json_object_get(symbolic, "hint"), "as_int");
    Expr *expr = symbolic ? expression_parse(trial, field_string(reader, symbolic, "expr_str"), true) : NULL;
    if (!expr)
        return;
    Expr *term = expr->op == OP_SUM && expr->count == 1 ? expr->args[0] : expr;
    Expr *symbol = term->op == OP_PRODUCT && term->count == 1 ? term->args[0] : term;
    int64_t scale = term == symbol ? 1 : term->integer, scaled;
    if (symbol->op != OP_SYMBOL || scale <= 0 || !json_is_integer(hint) ||
        __builtin_sub_overflow(json_integer_value(hint), expr_example(expr), &scaled))
        return;
    const char *name = trial->method->symbols.items[symbol->integer].name;
    if (map_find(&reader->symbols, name, strlen(name)))
        return;
    size_share_symbol(reader, size_add_symbol(reader, name, range_of(reader, name, scaled / scale)));
}

void size_declare_symbols(Reader *reader, json_t *graph, json_t *specs) {
    Reader trial = {.arena = reader->arena,
                    .zip = reader->zip,
                    .method = NEW(reader->arena, Method),
                    .pool = NEW(reader->arena, ExprPool)};
    trial.pool->arena = reader->arena;
    for (size_t i = 0; i < json_array_size(specs); i++) {
        json_t *argument = json_object_get(json_object_get(json_array_get(specs, i), "user_input"), "arg");
        json_t *tensor = json_object_get(argument, "as_tensor");
        json_t *integer = json_object_get(json_object_get(argument, "as_sym_int"), "as_name");
        if (json_is_string(integer))
            declare_from(
                reader, &trial,
                json_object_get(json_object_get(graph, "sym_int_values"), json_string_value(integer)));
        if (!tensor)
            continue;
        json_t *meta =
            json_object_get(json_object_get(graph, "tensor_values"), field_string(reader, tensor, "name"));
        json_t *sizes = field_array(reader, meta, "sizes");
        for (size_t j = 0; j < json_array_size(sizes); j++)
            declare_from(reader, &trial, json_array_get(sizes, j));
    }
}

// ---- sizes ----

Expr *size_read(Reader *reader, json_t *size) {
    static char unreadable;
    json_t *value;
    const char *kind = field_choice(reader, size, &value);
    if (strcmp(kind, "as_expr") != 0)
        return expr_index(reader->pool,
                          json_is_boolean(value) ? json_is_true(value) : field_integer(reader, size, kind));
    const char *text = field_string(reader, value, "expr_str");
    // See late_read.
    void *known = map_find(&reader->symbols, text, strlen(text));
    known = known ? known : map_find(&reader->parsed, text, strlen(text));
    if (!known) {
        Expr *parsed = expression_parse(reader, text, false);
        known = *map_intern(reader->arena, &reader->parsed, text, strlen(text)) =
            parsed ? (void *)parsed : &unreadable;
    }
    return known == &unreadable ? NULL : known;
}

static int32_t combine(Reader *reader, bool for_graph, Op op, int32_t left, int32_t right) {
    static const struct {
        braze_size_operator in_graph;
        FormulaKind in_method;
    } kinds[] = {
        [OP_ADD] = {BRAZE_SIZE_ADD, FORMULA_ADD},
        [OP_MUL] = {BRAZE_SIZE_MULTIPLY, FORMULA_MULTIPLY},
        [OP_FLOORDIV] = {BRAZE_SIZE_FLOOR_DIVIDE, FORMULA_FLOOR_DIVIDE},
        [OP_MOD] = {BRAZE_SIZE_MODULO, FORMULA_MODULO},
        [OP_MIN] = {BRAZE_SIZE_MINIMUM, FORMULA_MINIMUM},
        [OP_MAX] = {BRAZE_SIZE_MAXIMUM, FORMULA_MAXIMUM},
    };
    return for_graph ? braze_graph_size(reader->graph, kinds[op].in_graph, left, right)
                     : method_formula(reader->arena, reader->method, kinds[op].in_method, left, right);
}

// The graph has all the symbols already.
static int32_t emit(Reader *reader, bool for_graph, Expr *size) {
    Map *known = for_graph ? &reader->handles : &reader->formulas;
    int32_t *number = map_get(known, size);
    if (number)
        return *number;
    number = NEW(reader->arena, int32_t);
    if (size->op == OP_SYMBOL) {
        *number = method_formula(reader->arena, reader->method, FORMULA_SYMBOL, size->integer, 0);
    } else if (size->op == OP_CONSTANT) {
        *number = for_graph
                      ? braze_graph_constant(reader->graph, size->integer)
                      : method_formula(reader->arena, reader->method, FORMULA_CONSTANT, size->integer, 0);
    } else {
        Op op = size->op == OP_SUM ? OP_ADD : size->op == OP_PRODUCT ? OP_MUL : size->op;
        *number = emit(reader, for_graph, size->args[0]);
        for (int i = 1; i < size->count; i++)
            *number = combine(reader, for_graph, op, *number, emit(reader, for_graph, size->args[i]));
        if (op != size->op && size->integer != (op == OP_MUL))
            *number = combine(reader, for_graph, op, *number,
                              emit(reader, for_graph, expr_index(reader->pool, size->integer)));
    }
    map_put(reader->arena, known, size, number);
    return *number;
}

braze_size size_handle(Reader *reader, Expr *size) {
    return emit(reader, true, size);
}

int32_t size_formula(Reader *reader, Expr *size) {
    return size->uses & USES_LATE_SYMBOL ? NO_FORMULA : emit(reader, false, size);
}

// ---- conditions ----

void size_require(Reader *reader, Expr *truth, const char *text) {
    if (truth->low > 0 || map_get(&reader->guards, truth))
        return;
    if (!expr_example(truth))
        reader_damaged(reader, "the sizes that it was traced at break the condition %s", text);
    map_put(reader->arena, &reader->guards, truth, truth);
    int32_t formula = size_formula(reader, truth);
    PUSH(reader->arena, reader->method->guards, (MethodGuard){formula, text});
}

// Those of symbols are in the symbols themselves, and those that depend on data are asserted in the graph.
static void add_range(Reader *reader, const char *text, json_t *range) {
    Expr *size = expression_parse(reader, text, false);
    json_t *low = json_object_get(range, "min_val"), *high = json_object_get(range, "max_val");
    if (size && json_integer_value(low) > 2)
        size_require(reader, truth_at_most(expr_index(reader->pool, json_integer_value(low)), size),
                     arena_format(reader->arena, "%s >= %lld", text, json_integer_value(low)));
    if (size && json_is_integer(high))
        size_require(reader, truth_at_most(size, expr_index(reader->pool, json_integer_value(high))),
                     arena_format(reader->arena, "%s <= %lld", text, json_integer_value(high)));
}

// L['x'] becomes x.
static const char *readable(Arena *arena, const char *guard) {
    Text text = text_create(arena);
    for (const char *start, *end; (start = strstr(guard, "L['")) && (end = strstr(start, "']"));
         guard = end + 2)
        text_print(&text, "%.*s%.*s", (int)(start - guard), guard,
                   end > start + 3 ? (int)(end - start - 3) : 0, start + 3);
    text_print(&text, "%s", guard);
    return text.data;
}

void size_add_conditions(Reader *reader) {
    const char *key;
    json_t *range, *guards = json_object_get(reader->program, "guards_code");
    json_object_foreach (field_object(reader, reader->program, "range_constraints"), key, range)
        add_range(reader, key, range);
    for (size_t i = 0; i < json_array_size(guards); i++) {
        const char *guard = json_string_value(json_array_get(guards, i));
        // A call's inputs are given the declared layout, whatever their own.
        if (guard && (strstr(guard, ".stride()") || strstr(guard, ".storage_offset()")))
            continue;
        Expr *truth = guard ? expression_parse(reader, guard, false) : NULL;
        if (!truth)
            reader_unsupported(reader, "Braze cannot check this condition on the inputs: %s",
                               guard ? guard : "");
        size_require(reader, truth, readable(reader->arena, guard));
    }
}
