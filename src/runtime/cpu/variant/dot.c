#include "runtime/cpu/variant/dot.h"

#include "runtime/cpu/variant/coding.h"

#define MOST_FEW (REGISTERS / 8)

enum { PREFETCH_BYTES = 4096 };

typedef struct Group {
    int64_t numbers[DOT_GROUP];
    const char *lines[DOT_GROUP];
    // From these lines to those of a later group, which are prefetched.
    int64_t ahead;
} Group;

typedef struct Tile {
    Vector sums[MOST_FEW][DOT_GROUP];
    Factors factors[DOT_GROUP];
    const char *lines[DOT_GROUP];
    const real *few[MOST_FEW];
} Tile;

// `count` is LANES, or else the length of the last vector.
INLINE void add_vector(Tile *tile, int64_t at, int64_t count, const int height, const Coding coding) {
    Vector few[MOST_FEW];
    FOR_UNROLLED (int i = 0; i < height; i++)
        few[i] = in_register(count == LANES ? load(tile->few[i] + at) : load_first(tile->few[i] + at, count));
    FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++) {
        const char *from = tile->lines[j] + at * coding_bytes(coding);
        Vector many = in_register(count == LANES ? decode(from, tile->factors[j], coding)
                                                 : decode_first(from, count, tile->factors[j], coding));
        FOR_UNROLLED (int i = 0; i < height; i++)
            tile->sums[i][j] = multiply_add(few[i], many, tile->sums[i][j]);
    }
}

INLINE void add_stretch(Tile *tile, Stretch stretch, int64_t ahead, const int height, const Coding coding) {
    // A cache line of each at a time, or what the smallest usual group has.
    const int step = coding >= CODING_SCALED ? 32 : CACHE_LINE / (int)coding_bytes(coding);
    int64_t at = stretch.start;
    for (; at + step <= stretch.end; at += step) {
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            __builtin_prefetch(tile->lines[j] + ahead + at * coding_bytes(coding), 0, 2);
        UNROLL(2)
        for (int done = 0; done < step; done += LANES)
            add_vector(tile, at + done, LANES, height, coding);
    }
    for (; at + LANES <= stretch.end; at += LANES)
        add_vector(tile, at, LANES, height, coding);
    if (at < stretch.end)
        add_vector(tile, at, (stretch.end - at) % LANES, height, coding);
}

INLINE void dot_tile(const Dot *dot, const Group *group, const real *few, real *to, const int height,
                     const Coding coding) {
    Tile tile;
    FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
        tile.lines[j] = group->lines[j];
    FOR_UNROLLED (int i = 0; i < height; i++) {
        tile.few[i] = few + i * dot->few.stride - dot->terms.start;
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            tile.sums[i][j] = splat(0);
    }
    Stretch stretch = stretch_first(&dot->many, dot->terms, coding);
    do {
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            tile.factors[j] = factors_of(&dot->many, group->numbers[j], stretch.group, coding);
        add_stretch(&tile, stretch, group->ahead, height, coding);
    } while (stretch_advance(&stretch, &dot->many, dot->terms, coding));

    const int64_t stride = dot->sums_stride;
    const bool accumulate = dot->accumulate;
    FOR_UNROLLED (int i = 0; i < height; i++) {
        real totals[DOT_GROUP];
        sum_four(tile.sums[i], totals);
        if (accumulate) {
            FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
                totals[j] += to[i * stride + j];
        }
        __builtin_memcpy(to + i * stride, totals, sizeof totals);
    }
}

typedef void TileFunction(const Dot *dot, const Group *group, const real *few, real *to);

#if MOST_FEW == 4
#define EACH_HEIGHT(f, coding) f(1, coding) f(2, coding) f(3, coding) f(4, coding)
#else
#define EACH_HEIGHT(f, coding) f(1, coding) f(2, coding)
#endif

#define DEFINE_TILE(height, coding)                                                                      \
    static void dot_##height##_##coding(const Dot *dot, const Group *group, const real *few, real *to) { \
        dot_tile(dot, group, few, to, height, coding);                                                   \
    }
#define DEFINE_TILES(coding) EACH_HEIGHT(DEFINE_TILE, coding)
DEFINE_TILES(CODING_REAL)
EACH_COMPACT_CODING(DEFINE_TILES)

#define LIST_TILE(height, coding) [coding][(height)-1] = dot_##height##_##coding,
#define LIST_TILES(coding) EACH_HEIGHT(LIST_TILE, coding)
static TileFunction *const tile_functions[][MOST_FEW] = {LIST_TILES(CODING_REAL)
                                                             EACH_COMPACT_CODING(LIST_TILES)};

void dot_run(const Dot *dot) {
    const Lines *many = &dot->many;
    int64_t group_bytes = larger(dot->terms.count, 1) * coding_bytes(many->coding) * DOT_GROUP;
    Group group = {.ahead = divide_up(PREFETCH_BYTES, group_bytes) * DOT_GROUP * many->stride};
    for (int64_t first = 0; first < dot->which.count; first += DOT_GROUP) {
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++) {
            group.numbers[j] = dot->which.start + smaller(first + j, dot->which.count - 1);
            group.lines[j] = many->data + group.numbers[j] * many->stride;
        }
        for (int64_t i = 0; i < dot->few_count; i += MOST_FEW)
            tile_functions[many->coding][smaller(dot->few_count - i, MOST_FEW) - 1](
                dot, &group, dot->few.data + i * dot->few.stride, dot->sums + i * dot->sums_stride + first);
    }
}
