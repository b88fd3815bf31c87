// Picks the cheapest way to move a vector, from how its offset changes along the vector axis.
#include "codegen/emitter.h"

// A guard, as the part that differs between lanes and the part that does not.
typedef struct Guard {
    Expr *lanes, *all;
} Guard;

static void split_guard(const Emitter *emitter, Expr *condition, Guard *guard) {
    if (!varies(emitter, condition)) {
        guard->all = expr_and(guard->all, condition);
    } else if (condition->op == OP_AND) {
        split_guard(emitter, condition->args[0], guard);
        split_guard(emitter, condition->args[1], guard);
    } else {
        guard->lanes = expr_and(guard->lanes, condition);
    }
}

static Guard guard_of(const Emitter *emitter, Expr *condition) {
    Guard guard = {expr_bool(condition->pool, true), expr_bool(condition->pool, true)};
    split_guard(emitter, condition, &guard);
    return guard;
}

static Expr *lane_stride(const Emitter *emitter, Expr *offset) {
    if (!varies(emitter, offset))
        return expr_index(offset->pool, 0);
    Expr *stride = expr_stride(offset, emitter->vector_axis);
    return stride ? expr_mul(stride, expr_index(offset->pool, emitter->lane_step)) : NULL;
}

bool is_aligned(Expr *offset, const Dims *domain, int axis, int lanes) {
    if (!offset_steps_by_one(offset, axis))
        return false;
    Expr *start = expr_sub(offset, expr_axis(axis, domain->at[axis]));
    return expr_exact_quotient(start, expr_index(offset->pool, lanes));
}

// A GPU moves a vector in one instruction only if it is aligned; a CPU does not mind.
static const char *alignment(const Emitter *emitter, Expr *offset) {
    offset = emitter->row_offset ? expr_sub(offset, emitter->row_offset) : offset;
    return on_gpu(emitter) &&
                   is_aligned(offset, &emitter->kernel->domain, emitter->vector_axis, emitter->lanes)
               ? "aligned_"
               : "";
}

static const char *address(Emitter *emitter, const Node *node, Expr *offset) {
    const char *buffer = buffer_name(emitter, node);
    int64_t shift = offset->op == OP_SUM || offset->op == OP_CONSTANT ? offset->integer : 0;
    if (emitter->shifts && shift) {
        int number = emitter->shifts->count;
        PUSH(emitter->arena, *emitter->shifts, shift);
        PUSH(emitter->arena, emitter->preamble,
             FORMAT(emitter, "int64_t shift%d = shifts[%d];", number, number));
        buffer = FORMAT(emitter, "%s + shift%d", buffer, number);
        offset = expr_sub(offset, expr_index(offset->pool, shift));
    }
    return expr_is(offset, 0) ? buffer : FORMAT(emitter, "%s + %s", buffer, emit_scalar(emitter, offset));
}

static const char *load(Emitter *emitter, const Node *node, Expr *offset, Expr *lanes) {
    const char *dtype = dtype_name(node->dtype);
    Expr *stride = lane_stride(emitter, offset);
    bool masked = !expr_is(lanes, true);
    if (!stride || (masked && !expr_is(stride, 0) && !expr_is(stride, 1))) {
        const char *offsets = emit_vector(emitter, offset);
        return FORMAT(emitter, "gather_%s(%s, %s, %s)", dtype, buffer_name(emitter, node), offsets,
                      emit_mask(emitter, lanes));
    }
    const char *first = address(emitter, node, offset);
    if (expr_is(stride, 0) && masked)
        return FORMAT(emitter, "(any_lane(%s) ? load_one_%s(%s) : splat_%s(0))", emit_mask(emitter, lanes),
                      dtype, first, register_of(node->dtype));
    if (expr_is(stride, 0))
        return FORMAT(emitter, "load_one_%s(%s)", dtype, first);
    if (masked)
        return FORMAT(emitter, "load_masked_%s(%s, %s)", dtype, first, emit_mask(emitter, lanes));
    if (expr_is(stride, 1))
        return FORMAT(emitter, "load_%s%s(%s, %s)", alignment(emitter, offset), dtype, first,
                      active_count(emitter));
    return FORMAT(emitter, "load_strided_%s(%s, %s, %s)", dtype, first, emit_scalar(emitter, stride),
                  active_count(emitter));
}

const char *emit_read(Emitter *emitter, Expr *read) {
    Guard guard = guard_of(emitter, read->args[0]);
    const char *value = load(emitter, read->node, read->args[1], guard.lanes);
    if (expr_is(guard.all, true))
        return value;
    return FORMAT(emitter, "%s ? %s : splat_%s(0)", emit_scalar(emitter, guard.all), value,
                  register_of(read->dtype));
}

static const char *store(Emitter *emitter, const Node *node, Expr *offset, Expr *lanes, const char *value) {
    const char *dtype = dtype_name(node->dtype);
    Expr *stride = lane_stride(emitter, offset);
    if (!stride || !expr_is(lanes, true)) {
        const char *offsets = emit_vector(emitter, offset);
        return FORMAT(emitter, "scatter_%s(%s, %s, %s, %s)", dtype, buffer_name(emitter, node), offsets,
                      value, emit_mask(emitter, lanes));
    }
    const char *first = address(emitter, node, offset);
    if (expr_is(stride, 0))
        return FORMAT(emitter, "store_one_%s(%s, %s)", dtype, first, value);
    if (expr_is(stride, 1))
        return FORMAT(emitter, "store_%s%s(%s, %s, %s)", alignment(emitter, offset), dtype, first, value,
                      active_count(emitter));
    return FORMAT(emitter, "store_strided_%s(%s, %s, %s, %s)", dtype, first, emit_scalar(emitter, stride),
                  value, active_count(emitter));
}

void emit_write(Emitter *emitter, const Node *node, Expr *offset, Expr *guard, const char *value) {
    Guard parts = guard_of(emitter, guard);
    const char *statement = store(emitter, node, offset, parts.lanes, value);
    if (expr_is(parts.all, true))
        LINE(emitter, "%s;", statement);
    else
        LINE(emitter, "if (%s) %s;", emit_scalar(emitter, parts.all), statement);
}
