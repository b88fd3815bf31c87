// Recognizes the weights that a matmul can read as they are stored. Of the casts that it then
// skips only one changes anything: scaled weights keep float32's precision, as an epilogue may.
#include "schedule/steps.h"

// The widest vector of any target never straddles two groups.
enum { GROUP_UNIT = 16 };

static bool is_half(Dtype dtype) {
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16;
}

static Expr *without_widening(Expr *value) {
    bool widens = value->op == OP_CAST && value->dtype == DTYPE_F32 && is_half(value->args[0]->dtype);
    return widens ? value->args[0] : value;
}

// Whether it holds the difference of any two int8.
static bool holds_differences(Dtype dtype) {
    return dtype_bytes(dtype) > 1 && (dtype_is_float(dtype) || dtype_kind(dtype) == KIND_SIGNED);
}

static Expr *without_integer_casts(Expr *value) {
    while (value->op == OP_CAST && holds_differences(value->dtype))
        value = value->args[0];
    return value;
}

static Expr *int8_read(Expr *value) {
    value = without_integer_casts(value);
    return value->op == OP_READ && value->dtype == DTYPE_I8 ? value : NULL;
}

static bool runs_along(const Port *port, Expr *read, int axis) {
    if (!read || !port_direct_read(&(Port){port->domain, .value = read}))
        return false;
    return expr_is(port->domain.at[axis], 1) || expr_is(expr_stride(read->args[1], axis), 1);
}

// How many rows share an element of `read`, if it is laid out as braze_scaling says. Otherwise NULL.
static Expr *group_of(const Port *port, Expr *read, uint32_t free_axes) {
    Expr *offset = read->args[1], *group = port->domain.at[AXIS_ROW];
    ExprList parts = expr_parts(offset);
    FOR_EACH (at, parts) {
        Expr *part = *at;
        if (part->op == OP_FLOORDIV && part->args[0] == expr_axis(AXIS_ROW, port->domain.at[AXIS_ROW]) &&
            part->args[1]->op == OP_CONSTANT && part->args[1]->integer % GROUP_UNIT == 0) {
            group = part->args[1];
            offset = expr_sub(offset, part);
            break;
        }
    }
    const Expr *stride = expr_stride(offset, AXIS_COLUMN);
    bool fits = expr_is(read->args[0], true) && stride && !(offset->axes & ~free_axes) &&
                !(offset->uses & USES_MEMORY);
    return fits ? group : NULL;
}

static Compact match_scaled(const Port *port, Expr *integer, Expr *scale, uint32_t free_axes) {
    Compact compact = {int8_read(integer), without_widening(scale), NULL, NULL};
    Expr *difference = without_integer_casts(integer);
    if (difference->op == OP_SUB && holds_differences(difference->dtype) && int8_read(difference->args[1])) {
        compact.read = int8_read(difference->args[0]);
        compact.zero = int8_read(difference->args[1]);
    }
    if (!runs_along(port, compact.read, AXIS_ROW) || compact.scale->op != OP_READ)
        return (Compact){0};
    compact.group = group_of(port, compact.scale, free_axes);
    bool fits = compact.group && (!compact.zero || group_of(port, compact.zero, free_axes) == compact.group);
    return fits ? compact : (Compact){0};
}

// `free_axes` are those along which a scale may vary, besides the groups.
static Compact match(const Port *port, uint32_t free_axes) {
    Expr *value = without_widening(port->value);
    Expr *read = value->op == OP_READ && is_half(value->dtype) ? value : int8_read(value);
    if (runs_along(port, read, AXIS_ROW) || runs_along(port, read, AXIS_COLUMN))
        return (Compact){.read = read};
    Expr *product = value->op == OP_CAST && is_half(value->dtype) ? value->args[0] : value;
    if (product->op != OP_MUL || product->dtype != DTYPE_F32)
        return (Compact){0};
    Compact compact = match_scaled(port, product->args[0], product->args[1], free_axes);
    return compact.read ? compact : match_scaled(port, product->args[1], product->args[0], free_axes);
}

Compact match_compact(const Port *port) {
    return match(port, 1U << AXIS_COLUMN);
}

Compact match_aligned_int8(const Port *port) {
    Compact compact = match(port, 1U << AXIS_COLUMN | 1U << AXIS_BATCH);
    bool fits = compact.read && compact.read->dtype == DTYPE_I8 &&
                port_vector_read(&(Port){port->domain, .value = compact.read}, AXIS_ROW);
    return fits ? compact : (Compact){0};
}
