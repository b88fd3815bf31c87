#include "ir/evaluate.h"

#include "ir/print.h"

#include <inttypes.h>

typedef struct Instruction {
    const Expr *expr;
    const Scalar **arguments;
    Scalar value;
} Instruction;

static _Noreturn void fail_at(Machine *machine, const Origin *origin, braze_code code, const char *message) {
    braze_status status;
    if (origin && origin->name)
        status_set(&status, code, "%s (in %s%s%s)", message, origin->name, origin->source ? " at " : "",
                   origin->source ? origin->source : "");
    else
        status_set(&status, code, "%s", message);
    status.call = origin ? origin->call : -1;
    arena_rethrow(machine->arena, &status);
}

void *tensor_element(Machine *machine, const braze_tensor *tensor, const int64_t *index) {
    int64_t offset = 0;
    for (int i = 0; i < tensor->rank; i++) {
        if (index[i] < 0 || index[i] >= tensor->sizes[i])
            fail_at(machine, machine->node->origin, BRAZE_INTERNAL_ERROR,
                    arena_format(machine->arena,
                                 "internal error: %s %%%d is out of bounds, at index %" PRId64
                                 " in dimension %d of size %" PRId64,
                                 node_kind_name(machine->node->kind), machine->node->id, index[i], i,
                                 tensor->sizes[i]));
        offset += index[i] * tensor->strides[i];
    }
    return (char *)tensor->data + offset * dtype_bytes((Dtype)tensor->dtype);
}

bool next_point(int64_t *point, const int64_t *extents, int rank) {
    for (int i = rank - 1; i >= 0; i--) {
        if (++point[i] < extents[i])
            return true;
        point[i] = 0;
    }
    return false;
}

int64_t count_points(const int64_t *extents, int rank) {
    int64_t count = 1;
    for (int i = 0; i < rank; i++)
        if (__builtin_mul_overflow(count, extents[i] > 0 ? extents[i] : 0, &count))
            count = INT64_MAX;
    return count;
}

static Scalar load(Machine *machine, const Expr *expr, const Scalar **arguments) {
    // An unspecified value is better conspicuous than zero, on which a lowering could come to rely.
    if (!arguments[0]->integer)
        return scalar_cast((Scalar){.integer = 77}, DTYPE_I64, expr->dtype);
    int64_t index[BRAZE_MAX_RANK] = {0};
    for (int i = 1; i < expr->count; i++)
        index[i - 1] = arguments[i]->integer;
    return scalar_read(tensor_element(machine, &machine->tensors[expr->node->id], index), expr->dtype);
}

static Scalar execute(Machine *machine, const Expr *expr, const Scalar **arguments, const int64_t *point) {
    Scalar operands[3] = {0};
    uint64_t bits = (uint64_t)expr->integer;
    switch (expr->op) {
    case OP_CONSTANT:
        return expr->value;
    case OP_SYMBOL:
        return (Scalar){.integer = machine->symbols[expr->integer]};
    case OP_AXIS:
        return (Scalar){.integer = point[expr->integer]};
    case OP_SUM:
    case OP_PRODUCT:
        for (int i = 0; i < expr->count; i++) {
            uint64_t argument = (uint64_t)arguments[i]->integer;
            bits = expr->op == OP_SUM ? bits + argument : bits * argument;
        }
        return (Scalar){.integer = (int64_t)bits};
    case OP_CAST:
        return scalar_cast(*arguments[0], expr->args[0]->dtype, expr->dtype);
    case OP_BITCAST:
        scalar_write(&bits, expr->args[0]->dtype, *arguments[0]);
        return scalar_read(&bits, expr->dtype);
    case OP_SELECT:
        return *arguments[arguments[0]->integer ? 1 : 2];
    case OP_POSITION:
        return arguments[0]->integer >= 0 && arguments[0]->integer < arguments[1]->integer ? *arguments[0]
                                                                                           : (Scalar){0};
    case OP_CHECK:
        if (arguments[1]->integer)
            fail_at(machine, expr->fault->origin, expr->fault->code, expr->fault->message);
        return *arguments[0];
    case OP_LOAD:
        return load(machine, expr, arguments);
    case OP_READ:
        arena_fail(machine->arena, BRAZE_INTERNAL_ERROR, "internal error: cannot interpret a scheduled read");
    default:
        for (int i = 0; i < expr->count; i++)
            operands[i] = *arguments[i];
        return scalar_apply(expr->op, expr->args[0]->dtype, operands);
    }
}

Evaluation evaluation_create(Machine *machine, const ExprList *expressions) {
    Evaluation evaluation = {.instructions = NEW_ARRAY(machine->arena, Instruction, expressions->count),
                             .count = expressions->count};
    for (int i = 0; i < expressions->count; i++) {
        Instruction *instruction = &evaluation.instructions[i];
        const Expr *expr = instruction->expr = expressions->items[i];
        instruction->arguments = NEW_ARRAY(machine->arena, const Scalar *, expr->count);
        for (int j = 0; j < expr->count; j++)
            instruction->arguments[j] = evaluation_value(&evaluation, expr->args[j]);
        map_put(machine->arena, &evaluation.values, expr, &instruction->value);
    }
    return evaluation;
}

const Scalar *evaluation_value(const Evaluation *evaluation, const Expr *expr) {
    return map_get(&evaluation->values, expr);
}

void evaluation_run(Machine *machine, const Evaluation *evaluation, const int64_t *point) {
    for (int i = 0; i < evaluation->count; i++) {
        Instruction *instruction = &evaluation->instructions[i];
        instruction->value = execute(machine, instruction->expr, instruction->arguments, point);
    }
}

Scalar evaluate(Machine *machine, Expr *expr) {
    if (expr->op == OP_CONSTANT)
        return expr->value;
    ExprList expressions = expr_parts(expr);
    Evaluation evaluation = evaluation_create(machine, &expressions);
    evaluation_run(machine, &evaluation, (int64_t[BRAZE_MAX_RANK]){0});
    return *evaluation_value(&evaluation, expr);
}

void evaluate_dims(Machine *machine, const Dims *dims, int64_t *values) {
    for (int i = 0; i < dims->rank; i++)
        values[i] = evaluate(machine, dims->at[i]).integer;
}
