// Independent kernels that are too small to be worth a launch each run side by side in one: a decoder's
// rotary embedding and its two cache updates, or its query, key and value products. Where one has fewer rows,
// it repeats its last row and stores nothing. Buffers are assigned by now, so they tell what is independent.
#include "schedule/steps.h"

enum { SMALL_POINTS = 1 << 14, MIN_ROW_LENGTH = 8, MAX_PADDING = 8, LOOK_BACK = 4, GANG_LOOK_BACK = 16 };

typedef struct Bundler {
    Schedule *schedule;
    bool on_gpu;
    // By buffer: the first kernel, of those kept so far, that comes after all its writers, and all its users.
    int *readable_from, *writable_from;
} Bundler;

// A kernel's parallel axes as rows of equal length, of which a sweeping kernel has one point each.
typedef struct Shape {
    int64_t points, innermost;
    Dims sweep;
} Shape;

// No points if the kernel cannot be part of a bundle.
static Shape shape_of(const Kernel *kernel) {
    if (kernel->anchor || kernel->constant || kernel->parts.count)
        return (Shape){0};
    ExprPool *pool = kernel->stages.items->offset->pool;
    Dims rows = dims_slice(&kernel->domain, 0, kernel->parallel);
    Shape shape = {.innermost = 1, .sweep = dims_slice(&kernel->domain, rows.rank, kernel->domain.rank)};
    if (dims_product(pool, &kernel->domain)->op != OP_CONSTANT || shape.sweep.rank > BRAZE_MAX_RANK - 2 ||
        (shape.sweep.rank && (kernel_is_sequential(kernel) || rows.rank != 1)))
        return (Shape){0};
    shape.points = dims_product(pool, &rows)->integer;
    if (rows.rank && !shape.sweep.rank)
        shape.innermost = rows.at[rows.rank - 1]->integer;
    return shape;
}

// A repeated row may read what its original has overwritten, and must not report that as an error.
static bool can_repeat_rows(const Kernel *kernel) {
    FOR_EACH (stage, kernel->stages)
        if (stage->node->kind != NODE_SCATTER && stage->body->uses & USES_CHECK)
            return false;
    return true;
}

static bool share_a_source(const Kernel *a, const Kernel *b) {
    NodeList ours = kernel_sources(a), theirs = kernel_sources(b);
    FOR_EACH (one, ours)
        FOR_EACH (other, theirs)
            if (*one == *other)
                return true;
    return false;
}

// Restates the kernel over `rows` rows of `length` points, followed by its sweep.
static void restate(Kernel *kernel, const Shape *shape, int64_t rows, int64_t length) {
    ExprPool *pool = kernel->stages.items->offset->pool;
    Dims domain = {0};
    Expr *row = expr_axis(0, expr_index(pool, rows)), *column = expr_axis(rows > 1, expr_index(pool, length));
    if (rows > 1)
        dims_push(&domain, row->args[0]);
    if (length > 1)
        dims_push(&domain, column->args[0]);
    int parallel = domain.rank;
    Expr *last = expr_index(pool, shape->points / length - 1);
    Expr *point = expr_add(expr_mul(expr_binary(OP_MIN, row, last), expr_index(pool, length)), column);
    Dims old_rows = dims_slice(&kernel->domain, 0, kernel->parallel),
         indices = dims_unflatten(point, &old_rows);
    for (int i = 0; i < shape->sweep.rank; i++) {
        dims_push(&indices, expr_axis(domain.rank, shape->sweep.at[i]));
        dims_push(&domain, shape->sweep.at[i]);
    }
    kernel_substitute(kernel, &domain, parallel, &indices);
    FOR_EACH (stage, kernel->stages)
        stage->guard = expr_and(expr_binary(OP_LE, row, last), stage->guard);
}

static bool try_bundle(const Bundler *bundler, Kernel *host, Kernel *guest) {
    Shape ours = shape_of(host), theirs = shape_of(guest);
    if (!ours.points || !theirs.points || !dims_equal(&ours.sweep, &theirs.sweep) ||
        host->stages.count + guest->stages.count > MAX_STAGES ||
        host->expressions + guest->expressions > MAX_KERNEL_EXPRESSIONS)
        return false;
    int64_t most = ours.points > theirs.points ? ours.points : theirs.points;
    int64_t fewest = ours.points + theirs.points - most;
    int64_t length = ours.innermost < theirs.innermost ? ours.innermost : theirs.innermost;
    if (ours.innermost % length || theirs.innermost % length ||
        (length < MIN_ROW_LENGTH && ours.innermost != theirs.innermost) ||
        (fewest < most && !can_repeat_rows(ours.points < most ? host : guest)))
        return false;
    // On a GPU the repeated row of a product comes from the cache, while the others wait for memory.
    int64_t sweep = dims_product(bundler->schedule->graph->pool, &ours.sweep)->integer;
    bool products = bundler->on_gpu && sweep > 1 && most <= SMALL_POINTS && most <= MAX_PADDING * fewest &&
                    share_a_source(host, guest);
    if (most * sweep > SMALL_POINTS && !products)
        return false;
    restate(host, &ours, most / length, length);
    restate(guest, &theirs, most / length, length);
    FOR_EACH (stage, guest->stages)
        PUSH(bundler->schedule->graph->arena, host->stages, *stage);
    host->expressions += guest->expressions;
    FOR_EACH (stage, host->stages)
        bundler->schedule->values[stage->node->id].kernel = host;
    return true;
}

static int earliest_place(const Bundler *bundler, const Arguments *arguments, int earliest) {
    for (int i = 0; i < arguments->buffers.count; i++) {
        const int *from = i < arguments->written ? bundler->writable_from : bundler->readable_from;
        int place = from[arguments->buffers.items[i]->id];
        earliest = place > earliest ? place : earliest;
    }
    return earliest;
}

static void note_accesses(const Bundler *bundler, const Arguments *arguments, int place) {
    for (int i = 0; i < arguments->buffers.count; i++) {
        int id = arguments->buffers.items[i]->id;
        if (bundler->writable_from[id] <= place)
            bundler->writable_from[id] = place + 1;
        if (i < arguments->written)
            bundler->readable_from[id] = place + 1;
    }
}

static bool try_gang(const Bundler *bundler, Kernel *host, Kernel *guest) {
    return gang_join(bundler->schedule, host, guest);
}

static void merge_kernels(Schedule *schedule, bool on_gpu,
                          bool (*try_merge)(const Bundler *, Kernel *, Kernel *), int look_back) {
    Arena *arena = schedule->graph->arena;
    Bundler bundler = {schedule, on_gpu, NEW_ARRAY(arena, int, schedule->buffers.count),
                       NEW_ARRAY(arena, int, schedule->buffers.count)};
    Kernel **kernels = schedule->kernels.items;
    int kept = 0, after_extern = 0;
    for (int i = 0; i < schedule->kernels.count; i++) {
        Kernel *kernel = kernels[i];
        Arguments arguments = kernel_arguments(schedule, kernel);
        int earliest = earliest_place(&bundler, &arguments,
                                      after_extern > kept - look_back ? after_extern : kept - look_back);
        int place = earliest;
        while (place < kept && !try_merge(&bundler, kernels[place], kernel))
            place++;
        if (place == kept) {
            kernel->position = kept;
            kernels[kept++] = kernel;
        }
        note_accesses(&bundler, &arguments, place);
        if (kernel_is_extern(kernel))
            after_extern = kept;
    }
    schedule->kernels.count = kept;
}

void schedule_bundle(Schedule *schedule, bool on_gpu) {
    merge_kernels(schedule, on_gpu, try_gang, GANG_LOOK_BACK);
    merge_kernels(schedule, on_gpu, try_bundle, LOOK_BACK);
}
