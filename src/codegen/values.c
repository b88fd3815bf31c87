// Expressions as calls of the prelude's functions, one variable for each.
#include "codegen/emitter.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Made of indices, comparisons and logic alone, so that scalar code can compute it.
static bool is_index_logic(const Expr *expr) {
    if (expr->dtype == DTYPE_INDEX)
        return true;
    if (expr->dtype != DTYPE_BOOL || expr->uses & USES_MEMORY)
        return false;
    return expr->op == OP_CONSTANT || (op_is_scalar(expr->op) && (expr->args[0]->dtype == DTYPE_INDEX ||
                                                                  expr->args[0]->dtype == DTYPE_BOOL));
}

static const char *integer_literal(Emitter *emitter, int64_t value) {
    return value == INT64_MIN ? "(-9223372036854775807 - 1)" : FORMAT(emitter, "%" PRId64, value);
}

static const char *real_literal(Emitter *emitter, double value, bool is_double) {
    if (isnan(value))
        return "f64_from_bits(0x7ff8000000000000)";
    if (isinf(value))
        return FORMAT(emitter, "%sf64_from_bits(0x7ff0000000000000)", value < 0 ? "-" : "");
    // Exact, and free of the decimal point that the user's locale may have changed.
    int exponent;
    int64_t digits = (int64_t)ldexp(fabs(frexp(value, &exponent)), 53);
    int zeros = digits ? __builtin_ctzll((uint64_t)digits) : 53;
    return FORMAT(emitter, "%s0x%" PRIx64 "p%d%s", signbit(value) ? "-" : "", digits >> zeros,
                  exponent - 53 + zeros, is_double ? "" : "f");
}

// ---- scalars ----

static const char *scalar_chain(Emitter *emitter, const Expr *expr) {
    bool is_sum = expr->op == OP_SUM;
    Text text = text_create(emitter->arena);
    for (int i = 0; i < expr->count; i++)
        text_print(&text, "%s%s", i == 0 ? "" : is_sum ? " + " : " * ", emit_scalar(emitter, expr->args[i]));
    if (expr->integer != !is_sum)
        text_print(&text, "%s%s", is_sum ? " + " : " * ", integer_literal(emitter, expr->integer));
    return text.data;
}

static const char *scalar_operation(Emitter *emitter, const Expr *expr) {
    static const char *const operators[OP_CONSTANT] = {
        [OP_EQ] = "==", [OP_NE] = "!=", [OP_LT] = "<", [OP_LE] = "<=",
        [OP_AND] = "&", [OP_OR] = "|",  [OP_XOR] = "^"};
    if (expr->op == OP_SUM)
        return scalar_chain(emitter, expr);
    if (expr->op == OP_POSITION) {
        const char *value = emit_vector(emitter, expr->args[0]);
        return FORMAT(emitter, "%s[0] >= 0 && %s[0] < %s ? %s[0] : 0", value, value,
                      emit_scalar(emitter, expr->args[1]), value);
    }
    if (expr->op == OP_CHECK)
        return FORMAT(emitter, "%s[0]", emit_vector(emitter, (Expr *)expr));
    const char *a = emit_scalar(emitter, expr->args[0]);
    if (expr->op == OP_NOT)
        return FORMAT(emitter, "!%s", a);
    const char *b = emit_scalar(emitter, expr->args[1]);
    if (expr->op == OP_SELECT)
        return FORMAT(emitter, "%s ? %s : %s", a, b, emit_scalar(emitter, expr->args[2]));
    if (operators[expr->op])
        return FORMAT(emitter, "%s %s %s", a, operators[expr->op], b);
    bool divides = expr->op == OP_FLOORDIV || expr->op == OP_MOD;
    if (divides && expr->args[0]->low >= 0 && expr->args[1]->low > 0)
        return FORMAT(emitter, "(u%s)(%s) %c (%s)", emitter->index_type, a, expr->op == OP_MOD ? '%' : '/',
                      b);
    return FORMAT(emitter, "%s_index(%s, %s)", op_info(expr->op)->name, a, b);
}

const char *emit_scalar(Emitter *emitter, Expr *expr) {
    if (expr->op == OP_CONSTANT)
        return integer_literal(emitter, expr->integer);
    if (expr->op == OP_SYMBOL)
        return symbol_name(emitter, expr);
    if (expr->op == OP_AXIS)
        return FORMAT(emitter, "i%d", (int)expr->integer);
    if (expr->op == OP_PRODUCT)
        return scalar_chain(emitter, expr);
    const char *name = find_binding(emitter, FORM_SCALAR, expr);
    if (!name) {
        name = declare(emitter, expr->dtype == DTYPE_INDEX ? emitter->index_type : "int",
                       is_index_logic(expr) ? scalar_operation(emitter, expr)
                                            : FORMAT(emitter, "%s[0] != 0", emit_vector(emitter, expr)));
        add_binding(emitter, FORM_SCALAR, expr, name);
    }
    return name;
}

// ---- indices that differ between lanes ----

bool fits_narrow(const Expr *index) {
    return index->low > INT32_MIN / 2 && index->high < INT32_MAX / 2;
}

// 32-bit lanes are twice as quick, and sums and products in them are right whenever their result fits.
static Form operand_form(const Expr *expr) {
    if (expr->op == OP_POSITION || expr->op == OP_CHECK)
        return FORM_VECTOR;
    bool narrow = expr->dtype != DTYPE_INDEX || fits_narrow(expr);
    for (int i = 0; expr->op != OP_SUM && expr->op != OP_PRODUCT && i < expr->count; i++)
        narrow &= expr->args[i]->dtype != DTYPE_INDEX || fits_narrow(expr->args[i]);
    return narrow ? FORM_NARROW : FORM_VECTOR;
}

static const char *index_register(Form form) {
    return form == FORM_NARROW ? "i32" : "i64";
}

static const char *emit_index(Emitter *emitter, Expr *index, Form form);
static void emit_check(Emitter *emitter, const Expr *check);

static const char *index_operation(Emitter *emitter, Expr *index, Form form) {
    const char *type = index_register(form);
    Expr *stride = expr_stride(index, emitter->vector_axis);
    if (stride) {
        stride = expr_mul(stride, expr_index(index->pool, emitter->lane_step));
        const char *steps = FORMAT(emitter, "iota_%s()", type);
        if (!expr_is(stride, 1))
            steps =
                FORMAT(emitter, "mul_%s(%s, splat_%s(%s))", type, steps, type, emit_scalar(emitter, stride));
        return FORMAT(emitter, "add_%s(splat_%s(%s), %s)", type, type, emit_scalar(emitter, index), steps);
    }
    if (index->op == OP_SUM || index->op == OP_PRODUCT) {
        const char *result = FORMAT(emitter, "splat_%s(%s)", type, integer_literal(emitter, index->integer));
        for (int i = 0; i < index->count; i++)
            result = FORMAT(emitter, "%s_%s(%s, %s)", index->op == OP_SUM ? "add" : "mul", type, result,
                            emit_index(emitter, index->args[i], form));
        return result;
    }
    if (index->op == OP_CHECK) {
        emit_check(emitter, index);
        return emit_index(emitter, index->args[0], form);
    }
    const char *second = emit_index(emitter, index->args[1], form);
    if (index->op == OP_POSITION) {
        const char *value = emit_vector(emitter, index->args[0]);
        return FORMAT(emitter, "select_i64(lt_u64((vu64)%s, (vu64)%s), %s, splat_i64(0))", value, second,
                      value);
    }
    if (index->op == OP_SELECT) {
        const char *condition = emit_vector(emitter, index->args[0]);
        return FORMAT(emitter, "select_%s(%s, %s, %s)", type, condition, second,
                      emit_index(emitter, index->args[2], form));
    }
    const char *first = emit_index(emitter, index->args[0], form);
    const Expr *divisor = index->args[1];
    bool by_power_of_two = divisor->op == OP_CONSTANT && divisor->integer > 0 &&
                           __builtin_popcountll((uint64_t)divisor->integer) == 1;
    if (index->op == OP_FLOORDIV && by_power_of_two)
        return FORMAT(emitter, "%s >> %d", first, __builtin_ctzll((uint64_t)divisor->integer));
    if (index->op == OP_MOD && by_power_of_two)
        return FORMAT(emitter, "%s & %" PRId64, first, divisor->integer - 1);
    return FORMAT(emitter, "%s_%s(%s, %s)", op_info(index->op)->name, type, first, second);
}

static const char *emit_index(Emitter *emitter, Expr *index, Form form) {
    const char *type = index_register(form);
    if (!varies(emitter, index) && index->op != OP_CHECK)
        return FORMAT(emitter, "splat_%s(%s)", type, emit_scalar(emitter, index));
    const char *name = find_binding(emitter, form, index);
    if (!name) {
        Form natural = operand_form(index);
        const char *value = natural == form ? index_operation(emitter, index, form)
                                            : FORMAT(emitter, "%s_from_%s(%s)", type, index_register(natural),
                                                     emit_index(emitter, index, natural));
        name = declare(emitter, FORMAT(emitter, "v%s", type), value);
        add_binding(emitter, form, index, name);
    }
    return name;
}

// ---- element values ----

const char *rounded(Emitter *emitter, Dtype dtype, const char *value) {
    bool fills_register = strcmp(dtype_name(dtype), register_of(dtype)) == 0;
    return fills_register ? value : FORMAT(emitter, "round_%s(%s)", dtype_name(dtype), value);
}

const char *emit_mask(Emitter *emitter, Expr *condition) {
    const char *count = active_count(emitter);
    if (expr_is(condition, true))
        return FORMAT(emitter, "first_lanes(%s)", count);
    const char *mask = emit_vector(emitter, condition);
    return strcmp(count, "n") == 0 ? FORMAT(emitter, "and_bool(%s, first_lanes(n))", mask) : mask;
}

static void emit_check(Emitter *emitter, const Expr *check) {
    FaultList *faults = &emitter->code->faults;
    int number = 0;
    while (number < faults->count && faults->items[number] != check->fault)
        number++;
    if (number == faults->count)
        PUSH(emitter->arena, *faults, check->fault);
    Expr *failed = check->args[1];
    const char *test = varies(emitter, failed) ? FORMAT(emitter, "any_lane(%s)", emit_mask(emitter, failed))
                                               : emit_scalar(emitter, failed);
    LINE(emitter,
         on_gpu(emitter) ? "if (%s) *fault = %d;"
                         : "if (%s) __atomic_store_n(call->fault, %d, __ATOMIC_RELAXED);",
         test, number + 1);
}

// See STICKY_DIGITS.
static Expr *rounded_to_odd(Expr *real) {
    Expr *bits = expr_bitcast(real, DTYPE_I64), *low = expr_integer(real->pool, DTYPE_I64, STICKY_DIGITS);
    bits = expr_binary(OP_OR, bits, expr_add(expr_and(bits, low), low));
    return expr_bitcast(expr_and(bits, expr_unary(OP_NOT, low)), DTYPE_F64);
}

static const char *cast(Emitter *emitter, const Expr *expr) {
    Expr *source = expr->args[0];
    if (source->dtype == DTYPE_F64 && dtype_is_float(expr->dtype) && expr->dtype != DTYPE_F32)
        source = rounded_to_odd(source);
    bool narrow = source->dtype == DTYPE_INDEX && fits_narrow(source);
    const char *from = narrow ? "i32" : register_of(source->dtype);
    const char *to = register_of(expr->dtype);
    const char *value = narrow ? emit_index(emitter, source, FORM_NARROW) : emit_vector(emitter, source);
    if (on_gpu(emitter) && dtype_is_integer(source->dtype) && dtype_bytes(source->dtype) <= 2 &&
        strcmp(to, "f32") == 0)
        from = "short";
    if (strcmp(from, to) != 0)
        value = FORMAT(emitter, "%s_from_%s(%s)", to, from, value);
    bool exact = source->dtype == DTYPE_BOOL || (dtype_bytes(source->dtype) == 1 &&
                                                 dtype_is_float(expr->dtype) && dtype_bytes(expr->dtype) > 1);
    return exact ? value : rounded(emitter, expr->dtype, value);
}

// The divisor of a sigmoid is inexact already.
static const char *function_name(const Emitter *emitter, const Expr *expr) {
    if (expr->op == OP_SELECT)
        return "select";
    bool is_sigmoid = expr->op == OP_DIV && expr->dtype == DTYPE_F32 && expr->args[1]->op == OP_ADD &&
                      expr->args[1]->args[0]->op == OP_EXP;
    return is_sigmoid && on_gpu(emitter) ? "near_div" : op_info(expr->op)->name;
}

static bool is_one_plus_erf(const Expr *expr) {
    return expr->op == OP_ADD && expr->dtype == DTYPE_F32 && expr->args[0]->op == OP_ERF &&
           expr->args[1]->op == OP_CONSTANT && expr->args[1]->value.real == 1;
}

static const char *apply(Emitter *emitter, const Expr *expr) {
    if (on_gpu(emitter) && is_one_plus_erf(expr))
        return FORMAT(emitter, "one_plus_erf_f32(%s)", emit_vector(emitter, expr->args[0]->args[0]));
    Dtype operand_dtype = expr->args[expr->count - 1]->dtype;
    bool on_indices = operand_dtype == DTYPE_INDEX;
    Form form = on_indices ? operand_form(expr) : FORM_VECTOR;
    Text call = text_create(emitter->arena);
    text_print(&call, "%s_%s(", function_name(emitter, expr),
               on_indices ? index_register(form) : register_of(operand_dtype));
    for (int i = 0; i < expr->count; i++)
        text_print(&call, "%s%s", i ? ", " : "",
                   on_indices ? emit_index(emitter, expr->args[i], form)
                              : emit_vector(emitter, expr->args[i]));
    text_print(&call, ")");
    bool stays_in_range = expr->op == OP_SELECT || expr->op == OP_MIN || expr->op == OP_MAX;
    return stays_in_range ? call.data : rounded(emitter, expr->dtype, call.data);
}

static const char *vector_operation(Emitter *emitter, Expr *expr) {
    if (is_index_logic(expr) && !varies(emitter, expr))
        return FORMAT(emitter, "splat_bool(%s)", emit_scalar(emitter, expr));
    switch (expr->op) {
    case OP_SYMBOL:
        return FORMAT(emitter, "splat_f64(%s)", symbol_name(emitter, expr));
    case OP_READ:
        return emit_read(emitter, expr);
    case OP_CAST:
        return cast(emitter, expr);
    case OP_BITCAST:
        return FORMAT(emitter, "%s_of_bits(bits_of_%s(%s))", dtype_name(expr->dtype),
                      dtype_name(expr->args[0]->dtype), emit_vector(emitter, expr->args[0]));
    case OP_CHECK:
        emit_check(emitter, expr);
        return emit_vector(emitter, expr->args[0]);
    default:
        return apply(emitter, expr);
    }
}

const char *emit_vector(Emitter *emitter, Expr *expr) {
    const char *type = register_of(expr->dtype);
    if (expr->dtype == DTYPE_INDEX)
        return emit_index(emitter, expr, FORM_VECTOR);
    if (expr->op == OP_CONSTANT)
        return FORMAT(emitter, "splat_%s(%s)", type,
                      dtype_is_float(expr->dtype)
                          ? real_literal(emitter, expr->value.real, expr->dtype == DTYPE_F64)
                          : integer_literal(emitter, expr->integer));
    const char *name = find_binding(
        emitter, FORM_VECTOR,
        expr->op == OP_READ && kernel_stage(emitter->kernel, expr->node) ? (void *)expr->node : expr);
    if (!name) {
        name = declare(emitter, FORMAT(emitter, "v%s", type), vector_operation(emitter, expr));
        add_binding(emitter, FORM_VECTOR, expr, name);
    }
    return name;
}

static bool is_ready(const Emitter *emitter, const Expr *expr, const Map *waiting) {
    for (int i = 0; i < expr->count; i++)
        if (map_get(waiting, expr->args[i]))
            return false;
    bool own_result = expr->op == OP_READ && kernel_stage(emitter->kernel, expr->node);
    return !(expr->axes & ~emitter->scope->axes) &&
           (!own_result || find_binding(emitter, FORM_VECTOR, expr->node));
}

void hoist(Emitter *emitter, Expr *expr) {
    ExprList parts = expr_parts(expr);
    Map waiting = {0};
    FOR_EACH (at, parts) {
        Expr *part = *at;
        if (!is_ready(emitter, part, &waiting))
            map_put(emitter->arena, &waiting, part, part);
        else if (!is_index_logic(part))
            emit_vector(emitter, part);
        else if (!varies(emitter, part) &&
                 (part->op == OP_FLOORDIV || part->op == OP_MOD || part->op == OP_POSITION))
            emit_scalar(emitter, part);
    }
}
