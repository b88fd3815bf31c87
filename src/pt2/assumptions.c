// PyTorch traces as if each dynamic size were at least 2, and records no guard for what follows from that:
// x[:2] simply has two rows. Smaller sizes may run, so such a call must be refused before it reads past x.
#include "pt2/quantity.h"
#include "pt2/reader.h"

#include <string.h>

typedef struct Case {
    Reader *reader;
    const Step *step;
    // The sizes of "self", and of the part of it that the step gives or writes.
    const Dims *self, *part;
} Case;

// NULL unless it is a tensor.
static const Dims *sizes_of(const Step *step, const char *name) {
    const Value *value = step_input(step, name);
    return value && value->layout ? &value->layout->sizes : NULL;
}

// NULL if it depends on data.
static Expr *argument(const Case *c, const char *name, int64_t absent) {
    const Value *value = step_input(c->step, name);
    return value ? value_size(c->reader, value) : expr_index(c->reader->pool, absent);
}

static int dimension(const Case *c, const char *name, int absent) {
    const Expr *given = argument(c, name, absent);
    int rank = c->self->rank;
    if (!given || given->op != OP_CONSTANT || given->integer < -rank || given->integer >= rank)
        reader_damaged(c->reader, "%s has a dimension out of range", c->step->target);
    return (int)(given->integer < 0 ? given->integer + rank : given->integer);
}

static Expr *from_front(Expr *position, Expr *size) {
    return add(position, multiply(size, truth_less(position, like(size, 0))));
}

static Expr *clamped(Expr *position, Expr *size) {
    return position->low > INT64_MAX / 2 ? size : clamp(from_front(position, size), like(size, 0), size);
}

// Each of these gives the truth that must hold, or NULL.

static Expr *slice_fits(const Case *c) {
    int along = dimension(c, "dim", 0);
    Expr *start = argument(c, "start", 0), *end = argument(c, "end", INT64_MAX),
         *step = argument(c, "step", 1);
    if (!start || !end || !step || along >= c->part->rank)
        return NULL;
    Expr *size = c->self->at[along], *span = subtract(clamped(end, size), clamped(start, size));
    return truth_equal(c->part->at[along], expr_ceil_div(maximum(span, like(span, 0)), step));
}

static Expr *position_fits(const Case *c) {
    bool narrows = step_is_one_of(c->step, "narrow narrow_copy");
    Expr *size = c->self->at[dimension(c, "dim", 0)];
    Expr *start = argument(c, narrows ? "start" : "index", 0), *length = argument(c, "length", 1);
    if (!start || !length)
        return NULL;
    start = from_front(start, size);
    return minimum(truth_at_most(like(size, 0), start), truth_at_most(add(start, length), size));
}

static Expr *choice_fits(const Case *c) {
    int along = dimension(c, "dim", -1);
    Expr *count = argument(c, step_input(c->step, "k") ? "k" : "num_samples", 1);
    Expr *repeats = argument(c, "replacement", false);
    return count && repeats ? maximum(repeats, truth_at_most(count, c->self->at[along])) : NULL;
}

// The index may be no larger than "self" in the other dimensions, nor than "src" in any. PyTorch asserts
// that itself of sizes that depend on data.
static Expr *index_fits(const Case *c) {
    const Dims *index = sizes_of(c->step, "index"), *source = sizes_of(c->step, "src");
    if (!index || index->rank != c->self->rank || dims_have_zero(index))
        return NULL;
    Expr *fits = expr_index(c->reader->pool, 1);
    for (int i = 0, along = dimension(c, "dim", 0); i < index->rank; i++) {
        Expr *room = i == along ? index->at[i] : c->self->at[i];
        if (source && source->rank == index->rank)
            room = minimum(room, source->at[i]);
        if (!((index->at[i]->uses | room->uses) & USES_LATE_SYMBOL))
            fits = minimum(fits, truth_at_most(index->at[i], room));
    }
    return fits;
}

static Expr *diagonal_fits(const Case *c) {
    Expr *offset = argument(c, "offset", 0), *zero = expr_index(c->reader->pool, 0);
    if (!offset || !c->part->rank)
        return NULL;
    Expr *rows = add(c->self->at[dimension(c, "dim1", 0)], minimum(offset, zero));
    Expr *columns = subtract(c->self->at[dimension(c, "dim2", 1)], maximum(offset, zero));
    return truth_equal(c->part->at[c->part->rank - 1], maximum(minimum(rows, columns), zero));
}

static bool has_mode(const Step *step, const char *name) {
    const Value *mode = step_input(step, "mode");
    return mode && mode->literal.kind == BRAZE_ARGUMENT_STRING && strcmp(mode->literal.string, name) == 0;
}

// A mirror image leaves out the edge, and a circle goes round at most once.
static Expr *margins_fit(const Case *c) {
    bool wraps = has_mode(c->step, "circular");
    const Value *margins = step_input(c->step, wraps || has_mode(c->step, "reflect") ? "pad" : "padding");
    Expr *fits = expr_index(c->reader->pool, 1);
    for (int i = 0; margins && i < margins->items.count && i / 2 < c->self->rank; i++) {
        Expr *margin = value_size(c->reader, &margins->items.items[i]);
        Expr *size = c->self->at[c->self->rank - 1 - i / 2];
        fits = margin ? minimum(fits, (wraps ? truth_at_most : truth_less)(margin, size)) : fits;
    }
    return fits;
}

// There is a window along each dimension that has elements.
static Expr *window_fits(const Case *c) {
    Expr *one = expr_index(c->reader->pool, 1), *fits = one;
    for (int i = 0; i < c->self->rank && i < c->part->rank; i++) {
        Expr *size = c->self->at[i], *windows = c->part->at[i];
        if (windows != size && windows->op != OP_CONSTANT && !(size->uses & USES_LATE_SYMBOL))
            fits = minimum(fits, truth_at_most(minimum(size, one), windows));
    }
    return fits;
}

void assumptions_require(const Scope *scope, const Step *step, const Layout *result) {
    static const struct {
        const char *packets;
        Expr *(*fits)(const Case *c);
    } rules[] = {
        {"slice slice_copy slice_scatter", slice_fits},
        {"select select_copy narrow narrow_copy", position_fits},
        {"topk kthvalue multinomial", choice_fits},
        {"gather scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_", index_fits},
        {"diagonal diagonal_copy diagonal_scatter", diagonal_fits},
        {"pad reflection_pad1d reflection_pad2d reflection_pad3d", margins_fit},
        {"unfold unfold_copy avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d", window_fits},
        {"max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices", window_fits},
        {"conv1d conv2d conv3d convolution", window_fits},
    };
    Reader *reader = scope->reader;
    const Dims *self = sizes_of(step, "self"), *source = sizes_of(step, "src");
    const Case c = {reader, step, self ? self : sizes_of(step, "input"), source ? source : &result->sizes};
    if (!c.self || !c.self->rank)
        return;
    for (int i = 0; i < COUNT_OF(rules); i++) {
        Expr *truth = step_is_one_of(step, rules[i].packets) ? rules[i].fits(&c) : NULL;
        if (truth && truth->low <= 0)
            late_require(scope, truth,
                         arena_format(reader->arena,
                                      "that %s at %s finds as many elements as it did at export",
                                      step->target, reader->source ? reader->source : "an unknown line"));
    }
}
