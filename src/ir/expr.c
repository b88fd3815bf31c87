// Interning, leaves and traversal.
#include "ir/expr_internal.h"

enum { MAX_ARGUMENTS = 256 };

static void derive_properties(Expr *expr) {
    for (int i = 0; i < expr->count; i++) {
        const Expr *arg = expr->args[i];
        expr->axes |= arg->axes;
        expr->uses |= arg->uses;
        if (arg->depth >= expr->depth)
            expr->depth = arg->depth + 1;
    }
    if (expr->op == OP_AXIS)
        expr->axes = 1U << expr->integer;
    else if (expr->op == OP_SYMBOL)
        expr->uses = USES_SYMBOL | (expr->pool->symbols.items[expr->integer].late ? USES_LATE_SYMBOL : 0);
    else if (expr->op == OP_LOAD || expr->op == OP_READ)
        expr->uses |= USES_MEMORY;
    else if (expr->op == OP_CHECK)
        expr->uses |= USES_CHECK;
    if (expr->dtype == DTYPE_INDEX)
        bounds_compute(expr);
}

Expr *expr_intern(ExprPool *pool, const Expr *prototype) {
    int count = prototype->count;
    if (count > MAX_ARGUMENTS)
        arena_fail(pool->arena, BRAZE_UNSUPPORTED, "a size or index has more than %d terms", MAX_ARGUMENTS);
    int64_t key[2 + MAX_ARGUMENTS];
    key[0] = (int64_t)prototype->op << 8 | prototype->dtype;
    key[1] = prototype->integer;
    for (int i = 0; i < count; i++)
        key[2 + i] = prototype->args[i]->id;
    void **place = map_intern(pool->arena, &pool->interned, key, (size_t)(2 + count) * sizeof *key);
    if (!*place) {
        Expr *expr = NEW(pool->arena, Expr);
        *expr = (Expr){.op = prototype->op, .dtype = prototype->dtype, .integer = prototype->integer};
        expr->count = count;
        expr->args = arena_copy(pool->arena, prototype->args, (size_t)count * sizeof(Expr *));
        expr->pool = pool;
        expr->id = (int)pool->interned.count;
        derive_properties(expr);
        *place = expr;
    }
    return *place;
}

Expr *expr_make(Op op, Dtype dtype, Expr *a, Expr *b) {
    return expr_intern(a->pool,
                       &(Expr){.op = op, .dtype = dtype, .count = b ? 2 : 1, .args = (Expr *[]){a, b}});
}

Expr *expr_access(Op op, Dtype dtype, Node *node, Expr *const *args, int count) {
    ExprPool *pool = args[0]->pool;
    if (expr_is(args[0], false))
        return expr_integer(pool, dtype, 0);
    return expr_intern(pool, &(Expr){.op = op, .dtype = dtype, .node = node, .count = count, .args = args});
}

Expr *expr_constant(ExprPool *pool, Dtype dtype, Scalar value) {
    return expr_intern(pool, &(Expr){.op = OP_CONSTANT, .dtype = dtype, .value = value});
}

Expr *expr_index(ExprPool *pool, int64_t value) {
    return expr_constant(pool, DTYPE_INDEX, (Scalar){.integer = value});
}

Expr *expr_bool(ExprPool *pool, bool value) {
    return expr_constant(pool, DTYPE_BOOL, (Scalar){.integer = value});
}

Expr *expr_integer(ExprPool *pool, Dtype dtype, int64_t value) {
    return expr_constant(pool, dtype, scalar_cast((Scalar){.integer = value}, DTYPE_I64, dtype));
}

Expr *expr_real(ExprPool *pool, Dtype dtype, double value) {
    return expr_constant(pool, dtype, scalar_cast((Scalar){.real = value}, DTYPE_F64, dtype));
}

Expr *expr_symbol(ExprPool *pool, int number) {
    Dtype dtype = pool->symbols.items[number].real ? DTYPE_F64 : DTYPE_INDEX;
    return expr_intern(pool, &(Expr){.op = OP_SYMBOL, .dtype = dtype, .integer = number});
}

Expr *expr_axis(int number, Expr *extent) {
    if (expr_is(extent, 1))
        return expr_index(extent->pool, 0);
    Expr axis = {.op = OP_AXIS, .dtype = DTYPE_INDEX, .integer = number, .count = 1, .args = &extent};
    return expr_intern(extent->pool, &axis);
}

bool expr_is(const Expr *expr, int64_t value) {
    return expr->op == OP_CONSTANT && !dtype_is_float(expr->dtype) && expr->integer == value;
}

int64_t expr_example(const Expr *index) {
    return index->example;
}

Expr *expr_rebuild(Expr *expr, Expr *const *args) {
    bool same = true;
    for (int i = 0; i < expr->count; i++)
        same &= args[i] == expr->args[i];
    if (same)
        return expr;
    switch (expr->op) {
    case OP_AXIS:
        return expr_axis((int)expr->integer, args[0]);
    case OP_SUM:
    case OP_PRODUCT: {
        Expr *result = expr_index(expr->pool, expr->integer);
        for (int i = 0; i < expr->count; i++)
            result = index_binary(expr->op == OP_SUM ? OP_ADD : OP_MUL, result, args[i]);
        return result;
    }
    case OP_CAST:
        return expr_cast(args[0], expr->dtype);
    case OP_BITCAST:
        return expr_bitcast(args[0], expr->dtype);
    case OP_SELECT:
        return expr_select(args[0], args[1], args[2]);
    case OP_POSITION:
        return expr_position(args[0], args[1]);
    case OP_CHECK:
        return expr_check(args[0], args[1], expr->fault);
    case OP_LOAD:
    case OP_READ:
        return expr_access(expr->op, expr->dtype, expr->node, args, expr->count);
    case OP_FMA:
        return expr_fma(args[0], args[1], args[2]);
    default:
        return expr->count == 1 ? expr_unary(expr->op, args[0]) : expr_binary(expr->op, args[0], args[1]);
    }
}

Expr *expr_rewrite(Expr *expr, Map *memo, Expr *(*rewrite)(Expr *expr, void *context), void *context) {
    if (expr->op == OP_CONSTANT)
        return expr;
    Expr *result = map_get(memo, expr);
    if (result)
        return result;
    Expr **args = NEW_ARRAY(expr->pool->arena, Expr *, expr->count);
    for (int i = 0; i < expr->count; i++)
        args[i] = expr_rewrite(expr->args[i], memo, rewrite, context);
    result = rewrite(expr_rebuild(expr, args), context);
    map_put(expr->pool->arena, memo, expr, result);
    return result;
}

typedef struct Substitution {
    const Dims *indices;
    Expr *guard;
    Map memo;
} Substitution;

static Expr *substitute(Expr *expr, Substitution *substitution) {
    Expr *guard = substitution->guard;
    if (!expr->axes && !(guard && expr->uses & (USES_MEMORY | USES_CHECK)))
        return expr;
    if (expr->op == OP_AXIS)
        return substitution->indices->at[expr->integer];
    Expr *result = map_get(&substitution->memo, expr);
    if (result)
        return result;
    Expr **args = NEW_ARRAY(expr->pool->arena, Expr *, expr->count);
    for (int i = 0; i < expr->count; i++)
        args[i] = substitute(expr->args[i], substitution);
    if (guard && (expr->op == OP_LOAD || expr->op == OP_READ))
        args[0] = expr_and(guard, args[0]);
    else if (guard && expr->op == OP_CHECK)
        args[1] = expr_and(guard, args[1]);
    result = expr_rebuild(expr, args);
    map_put(expr->pool->arena, &substitution->memo, expr, result);
    return result;
}

Expr *expr_substitute(Expr *expr, const Dims *indices, Expr *guard) {
    return substitute(expr, &(Substitution){indices, guard && !expr_is(guard, true) ? guard : NULL, {0}});
}

void expr_collect(Expr *expr, Map *seen, ExprList *list) {
    if (map_get(seen, expr))
        return;
    map_put(expr->pool->arena, seen, expr, expr);
    for (int i = 0; i < expr->count; i++)
        expr_collect(expr->args[i], seen, list);
    PUSH(expr->pool->arena, *list, expr);
}

ExprList expr_parts(Expr *expr) {
    ExprList parts = {0};
    expr_collect(expr, &(Map){0}, &parts);
    return parts;
}
