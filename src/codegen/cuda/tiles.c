// A map whose accesses run along two different axes. A block takes a tile of those two, and computes along
// the kernel's vector axis. What lies across that is read before and written after, through shared memory.
#include "codegen/cuda/cuda.h"

// tile.cuh, which the build embeds.
extern const char cuda_tile[];

enum {
    THREADS = 256,
    // Lanes that cannot move as one: more would leave too few neighbouring threads to fill a cache line.
    UNALIGNED_LANES = 2,
    FEWEST_POINTS = 1024,
    MOST_POINTS = 4096,
    // About what fills a large card.
    MANY_TILES = 256,
    MOST_SHARED_BYTES = 32 << 10,
};

enum { ALONG, ACROSS, SIDE_COUNT };

typedef struct Side {
    int axis, length, lane_step;
} Side;

typedef struct Tiling {
    Emitter *emitter;
    Kernel *kernel;
    Side sides[SIDE_COUNT];
    // The accesses that lie across, each with an array in shared memory, and their bytes for one point.
    ExprList crossing;
    int point_bytes;
} Tiling;

// ---- the shape ----

static void find_crossing_accesses(Tiling *tiling) {
    const Kernel *kernel = tiling->kernel;
    Map seen = {0};
    FOR_EACH (stage, kernel->stages) {
        ExprList accesses = stage_accesses(kernel, stage);
        FOR_EACH (at, accesses) {
            Expr *access = *at, *offset = access->args[1];
            const Expr *guard = access->node == stage->node ? stage->guard : access->args[0];
            int bytes = dtype_bytes(access->dtype) == 8 || access->dtype == DTYPE_U32 ? 8 : 4;
            if (map_get(&seen, access) || (offset->uses | guard->uses) & USES_MEMORY ||
                offset_is_contiguous(offset, tiling->sides[ALONG].axis) ||
                !offset_steps_by_one(offset, tiling->sides[ACROSS].axis) ||
                (tiling->point_bytes + bytes) * FEWEST_POINTS > MOST_SHARED_BYTES)
                continue;
            map_put(tiling->emitter->arena, &seen, access, access);
            PUSH(tiling->emitter->arena, tiling->crossing, access);
            tiling->point_bytes += bytes;
        }
    }
}

static int64_t example_extent(const Tiling *tiling, int side) {
    return expr_example(tiling->kernel->domain.at[tiling->sides[side].axis]);
}

// As square as the extents allow. Returns false if they are too small.
static bool choose_sides(Tiling *tiling) {
    int64_t total = dims_example_product(tiling->emitter->schedule->graph->pool, &tiling->kernel->domain);
    int points = MOST_POINTS;
    while (points > FEWEST_POINTS &&
           (points * tiling->point_bytes > MOST_SHARED_BYTES || total < (int64_t)points * MANY_TILES))
        points /= 2;
    int *along = &tiling->sides[ALONG].length, *across = &tiling->sides[ACROSS].length;
    *along = *across = 4;
    while (*along * *across < points) {
        bool more_along = *along < example_extent(tiling, ALONG);
        bool more_across = *across < example_extent(tiling, ACROSS);
        if (!more_along && !more_across)
            break;
        *(more_along && (!more_across || *along <= *across) ? along : across) *= 2;
    }
    return *along * *across >= FEWEST_POINTS;
}

static bool side_is_aligned(const Tiling *tiling, int side, int lanes) {
    const Kernel *kernel = tiling->kernel;
    int axis = tiling->sides[side].axis;
    bool aligned = lanes <= tiling->sides[side].length;
    FOR_EACH (stage, kernel->stages) {
        ExprList accesses = stage_accesses(kernel, stage);
        FOR_EACH (access, accesses) {
            Expr *offset = (*access)->args[1];
            aligned &= !offset_steps_by_one(offset, axis) || is_aligned(offset, &kernel->domain, axis, lanes);
        }
    }
    return aligned;
}

static void choose_tile_lanes(Tiling *tiling) {
    Side *sides = tiling->sides;
    int lanes = UNALIGNED_LANES;
    FOR_EACH (access, tiling->crossing)
        while (lanes < MAX_LANES &&
               lanes * dtype_bytes((*access)->dtype) < tiling->emitter->target->vector_bytes)
            lanes *= 2;
    while (lanes > UNALIGNED_LANES &&
           !(side_is_aligned(tiling, ALONG, lanes) && side_is_aligned(tiling, ACROSS, lanes)))
        lanes /= 2;
    while (lanes > 1 && lanes * THREADS > sides[ALONG].length * sides[ACROSS].length)
        lanes /= 2;
    tiling->emitter->lanes = lanes;
    for (int side = 0; side < SIDE_COUNT; side++)
        sides[side].lane_step = side_is_aligned(tiling, side, lanes) ? 1 : sides[side].length / lanes;
}

// ---- the code ----

// An odd distance between lines keeps neighbouring threads in different banks either way.
static int shared_stride(const Tiling *tiling, int side) {
    int inner = tiling->sides[ALONG].length >= tiling->sides[ACROSS].length ? ALONG : ACROSS;
    return side == inner ? 1 : tiling->sides[inner].length + 1;
}

// Defines the other axes, and where the block's tile starts. Returns the number of tiles.
static Expr *locate_tile(const Tiling *tiling) {
    Emitter *emitter = tiling->emitter;
    ExprPool *pool = emitter->schedule->graph->pool;
    Dims trips = tiling->kernel->domain;
    for (const Side *side = tiling->sides; side < tiling->sides + SIDE_COUNT; side++)
        trips.at[side->axis] = expr_ceil_div(trips.at[side->axis], expr_index(pool, side->length));
    const char *type = emitter->index_type;
    LINE(emitter, "u%s task = blockIdx.x;", type);
    for (int axis = trips.rank - 1; axis >= 0; axis--) {
        const char *count = emit_scalar(emitter, trips.at[axis]);
        int side = axis - tiling->sides[ALONG].axis;
        if (side >= 0)
            LINE(emitter, "%s start%d = task %% (%s) * %d;", type, axis, count, tiling->sides[side].length);
        else
            LINE(emitter, "%s i%d = task %% (%s);", type, axis, count);
        if (axis)
            LINE(emitter, "task /= %s;", count);
        emitter->scope->axes |= side < 0 ? 1U << axis : 0;
    }
    return dims_product(pool, &trips);
}

// Opens a loop over the tile with the lanes along `side`, in which `place` is that of the first lane in
// shared memory. A thread that is outside the domain skips the point or, if it only reads, takes the last
// one: without branches its loads are all in flight at once.
static void open_pass(const Tiling *tiling, int side, bool only_reads) {
    Emitter *emitter = tiling->emitter;
    const Side *own = &tiling->sides[side], *other = &tiling->sides[!side];
    Expr *const *extents = tiling->kernel->domain.at;
    ExprPool *pool = extents[0]->pool;
    int lanes = emitter->lanes, width = own->length / lanes;
    emitter->vector_axis = own->axis;
    emitter->lane_step = own->lane_step;
    emitter->has_tail =
        !expr_exact_quotient(extents[own->axis], expr_index(pool, own->lane_step == 1 ? lanes : own->length));
    LINE(emitter, "#pragma unroll");
    LINE(emitter, "for (int k = 0; k < %d; k++) {", width * other->length / THREADS);
    open_scope(emitter, 1U << own->axis | 1U << other->axis);
    LINE(emitter, "int at%d = (k * THREADS + threadIdx.x) %% %d * %d;", own->axis, width,
         own->lane_step == 1 ? lanes : 1);
    LINE(emitter, "int at%d = (k * THREADS + threadIdx.x) / %d;", other->axis, width);
    LINE(emitter, "int place = at%d * %d + at%d * %d;", own->axis, shared_stride(tiling, side), other->axis,
         shared_stride(tiling, !side));
    for (const Side *each = tiling->sides; each < tiling->sides + SIDE_COUNT; each++) {
        int axis = each->axis;
        const char *extent = emit_scalar(emitter, extents[axis]);
        LINE(emitter, "%s i%d = start%d + at%d;", emitter->index_type, axis, axis, axis);
        if (each == own && emitter->has_tail)
            LINE(emitter, "int n = lanes_left(%s - i%d, %d);", extent, axis, own->lane_step);
        if (expr_exact_quotient(extents[axis], expr_index(pool, each->length)))
            continue;
        if (only_reads)
            LINE(emitter, "i%d = min_index(i%d, %s - %d);", axis, axis, extent,
                 each == own && !emitter->has_tail ? lanes : 1);
        else
            LINE(emitter, "if (i%d >= %s) continue;", axis, extent);
    }
}

static int lane_distance(const Tiling *tiling, int side) {
    return shared_stride(tiling, side) * tiling->sides[side].lane_step;
}

static void put(const Tiling *tiling, Expr *const *access, int side, const char *value) {
    LINE(tiling->emitter, "tile%d.put(place, %d, %s);", (int)(access - tiling->crossing.items),
         lane_distance(tiling, side), value);
}

static const char *get(const Tiling *tiling, Expr *const *access, int side) {
    Emitter *emitter = tiling->emitter;
    return declare(emitter, vector_type(emitter, (*access)->dtype),
                   FORMAT(emitter, "tile%d.get(place, %d)", (int)(access - tiling->crossing.items),
                          lane_distance(tiling, side)));
}

// NULL for a read.
static Stage *writer_of(const Tiling *tiling, Expr *const *access) {
    return kernel_stage(tiling->kernel, (*access)->node);
}

static void read_across(const Tiling *tiling) {
    open_pass(tiling, ACROSS, true);
    FOR_EACH (access, tiling->crossing)
        if (!writer_of(tiling, access))
            put(tiling, access, ACROSS, emit_vector(tiling->emitter, *access));
    close_scope(tiling->emitter);
    LINE(tiling->emitter, "__syncthreads();");
}

static void compute_along(const Tiling *tiling) {
    Emitter *emitter = tiling->emitter;
    open_pass(tiling, ALONG, false);
    FOR_EACH (access, tiling->crossing) {
        if (writer_of(tiling, access))
            writer_of(tiling, access)->stored = false;
        else
            add_binding(emitter, FORM_VECTOR, *access, get(tiling, access, ALONG));
    }
    Nest nest = nest_create(emitter, NULL);
    emit_row(&nest);
    FOR_EACH (access, tiling->crossing)
        if (writer_of(tiling, access))
            put(tiling, access, ALONG, find_binding(emitter, FORM_VECTOR, (*access)->node));
    close_scope(emitter);
}

static void write_across(const Tiling *tiling) {
    LINE(tiling->emitter, "__syncthreads();");
    open_pass(tiling, ACROSS, false);
    FOR_EACH (access, tiling->crossing) {
        const Stage *stage = writer_of(tiling, access);
        if (stage)
            emit_write(tiling->emitter, stage->node, stage->offset, stage->guard,
                       get(tiling, access, ACROSS));
    }
    close_scope(tiling->emitter);
}

bool emit_tiled_map(Emitter *emitter, Kernel *kernel) {
    int rank = kernel->domain.rank;
    bool maps =
        !emitter->is_part && kernel->parallel == rank && rank >= 2 && emitter->vector_axis == rank - 2;
    FOR_EACH (stage, kernel->stages)
        maps &= stage->node->kind == NODE_MAP;
    if (!maps)
        return false;
    Tiling tiling = {.emitter = emitter, .kernel = kernel, .sides = {{.axis = rank - 2}, {.axis = rank - 1}}};
    find_crossing_accesses(&tiling);
    if (!tiling.crossing.count || !choose_sides(&tiling))
        return false;
    choose_tile_lanes(&tiling);
    if (indices_fit_narrow(kernel, &kernel->domain))
        emitter->index_type = "int32_t";

    int size = 1, writes = 0;
    for (int side = 0; side < SIDE_COUNT; side++)
        size += (tiling.sides[side].length - 1) * shared_stride(&tiling, side);
    FOR_EACH (access, tiling.crossing) {
        LINE(emitter, "__shared__ Tile<%s, %d> tile%d;", vector_type(emitter, (*access)->dtype), size,
             (int)(access - tiling.crossing.items));
        writes += writer_of(&tiling, access) != NULL;
    }
    Expr *blocks = locate_tile(&tiling);
    if (writes < tiling.crossing.count)
        read_across(&tiling);
    compute_along(&tiling);
    if (writes)
        write_across(&tiling);
    end_gpu_kernel(emitter, (Block){THREADS, 1, 1}, blocks, cuda_tile);
    return true;
}
