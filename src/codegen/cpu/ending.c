// Recognizes an epilogue that a braze_ending describes, from its last operation back to the routine's sum.
#include "codegen/cpu/cpu.h"

#include <math.h>

typedef struct Ending {
    const Kernel *kernel;
    const Stage *stored;
    // OP_READs and constants, or NULL.
    Expr *scales, *shifts, *addends, *low, *high;
} Ending;

// Looks through a read of one of the kernel's own maps.
static Expr *resolved(const Ending *ending, Expr *value) {
    const Stage *stage = value->op == OP_READ ? kernel_stage(ending->kernel, value->node) : NULL;
    return stage && stage->body ? resolved(ending, stage->body) : value;
}

static bool reads_memory(const Ending *ending, const Expr *value) {
    return value->op == OP_READ && expr_is(value->args[0], true) &&
           !kernel_stage(ending->kernel, value->node);
}

static bool runs_along_row(Expr *offset) {
    return offset_steps_by_one(offset, AXIS_COLUMN) && !(offset->uses & USES_MEMORY);
}

static bool is_one_row(const Ending *ending, const Expr *value) {
    return reads_memory(ending, value) && value->axes == 1U << AXIS_COLUMN && runs_along_row(value->args[1]);
}

static bool lies_like_result(const Ending *ending, const Expr *value) {
    if (!reads_memory(ending, value))
        return false;
    const Expr *distance = expr_sub(value->args[1], ending->stored->offset);
    return !distance->axes && !(distance->uses & USES_MEMORY);
}

static bool is_number(const Ending *ending, const Expr *value) {
    (void)ending;
    return value->op == OP_CONSTANT && !isnan(value->value.real);
}

// If `value` is the operation, and one argument passes the test, notes that one and returns the other. Which
// zero a minimum or a maximum gives depends on their order, so only a sum may have it first.
static Expr *peel(const Ending *ending, Expr *value, Op op, bool (*suits)(const Ending *, const Expr *),
                  Expr **noted) {
    for (int i = 1; value->op == op && i >= (op == OP_MIN || op == OP_MAX); i--) {
        Expr *argument = resolved(ending, value->args[i]);
        if (suits(ending, argument)) {
            *noted = argument;
            return resolved(ending, value->args[1 - i]);
        }
    }
    return value;
}

static bool match(Ending *ending) {
    Expr *value = ending->stored->body;
    if (!value)
        return true;
    value = peel(ending, resolved(ending, value), OP_MIN, is_number, &ending->high);
    value = peel(ending, value, OP_MAX, is_number, &ending->low);
    value = peel(ending, value, OP_ADD, lies_like_result, &ending->addends);
    if (value->op == OP_FMA && is_one_row(ending, value->args[1]) && is_one_row(ending, value->args[2])) {
        ending->scales = value->args[1];
        ending->shifts = value->args[2];
        value = resolved(ending, value->args[0]);
    } else {
        value = peel(ending, value, OP_ADD, is_one_row, &ending->shifts);
    }
    return value->op == OP_READ && value->node == ending->kernel->anchor;
}

static const Stage *only_stored_stage(const Kernel *kernel) {
    const Stage *stored = NULL;
    FOR_EACH (stage, kernel->stages) {
        if (stage->node->dtype != DTYPE_F32 || (stage->stored && stored) ||
            (stage->body && stage->body->uses & USES_CHECK))
            return NULL;
        stored = stage->stored ? stage : stored;
    }
    return stored;
}

static void set_corner(Emitter *emitter, const char *field, const Node *node, Expr *offset) {
    LINE(emitter, "ending.%s = %s;", field,
         corner_address(emitter, node, offset, expr_index(offset->pool, 0)));
}

void describe_ending(Emitter *emitter) {
    Ending ending = {.kernel = emitter->kernel, .stored = only_stored_stage(emitter->kernel)};
    if (!ending.stored || !expr_is(ending.stored->guard, true) || !match(&ending))
        return;
    Expr *offset = ending.stored->offset;
    Expr *batch_stride = expr_stride(offset, AXIS_BATCH), *stride = expr_stride(offset, AXIS_ROW);
    if (!runs_along_row(offset) || !batch_stride || !stride || batch_stride->axes || stride->axes)
        return;
    LINE(emitter, "braze_ending ending = {.batch_stride = %s, .stride = %s};",
         emit_scalar(emitter, batch_stride), emit_scalar(emitter, stride));
    LINE(emitter, "ending.low = %s, ending.high = %s;",
         ending.low ? FORMAT(emitter, "%s[0]", emit_vector(emitter, ending.low)) : "-__builtin_inff()",
         ending.high ? FORMAT(emitter, "%s[0]", emit_vector(emitter, ending.high)) : "__builtin_inff()");
    set_corner(emitter, "result", ending.stored->node, offset);
    const struct {
        const char *field;
        const Expr *read;
    } reads[] = {{"scales", ending.scales}, {"shifts", ending.shifts}, {"addends", ending.addends}};
    for (int i = 0; i < COUNT_OF(reads); i++)
        if (reads[i].read)
            set_corner(emitter, reads[i].field, reads[i].read->node, reads[i].read->args[1]);
    LINE(emitter, "job.ending = &ending;");
}
