#include "runtime/cpu/variant/dot.h"

#include "runtime/cpu/variant/coding.h"

#define MOST_FEW (REGISTERS / 8)

// Portable code decodes lane by lane, which is too large to repeat.
#if defined(FOR_PORTABLE)
#define FAVOURS_SIZE true
#else
#define FAVOURS_SIZE false
#endif

enum {
    PREFETCH_BYTES = 448,
    // Each lane sums 256 terms at most before its block is added to the rest.
    BLOCK_DEPTH = MOST_POSITIONS,
};

// A line from each quarter of them all. Memory delivers four separate streams much faster than it does four
// neighbouring lines read side by side.
typedef struct Group {
    int64_t quarter;
    const char *lines[DOT_GROUP];
    Stretch stretch;
    bool accumulate;
    Factors factors[DOT_GROUP];
} Group;

typedef struct Tile {
    // With scales, `sums` is one group's.
    Vector sums[MOST_FEW][DOT_GROUP], zeros[DOT_GROUP];
    const char *lines[DOT_GROUP];
    const real *few[MOST_FEW];
} Tile;

// Rare, and large if each tile function had a copy.
static __attribute__((noinline)) Vector decode_last(const char *from, int64_t count, Coding coding) {
    return decode_first(from, count, coding);
}

// `count` is LANES, or else the length of the last vector.
INLINE void add_vector(Tile *tile, int64_t at, int64_t count, const int height, const Coding coding) {
    Vector few[MOST_FEW];
    FOR_UNROLLED (int i = 0; i < height; i++)
        few[i] = in_register(count == LANES ? load(tile->few[i] + at) : load_first(tile->few[i] + at, count));
    FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++) {
        const char *from = tile->lines[j] + at * coding_bytes(coding);
        Vector many = count == LANES                           ? decode(from, coding)
                      : coding == CODING_REAL && !FAVOURS_SIZE ? decode_first(from, count, coding)
                                                               : decode_last(from, count, coding);
        many = in_register(coding == CODING_SHIFTED ? many - tile->zeros[j] : many);
        FOR_UNROLLED (int i = 0; i < height; i++)
            tile->sums[i][j] = multiply_add(few[i], many, tile->sums[i][j]);
    }
}

INLINE void sum_stretch(Tile *tile, const Stretch *stretch, const int height, const Coding coding) {
    FOR_UNROLLED (int i = 0; i < height; i++)
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            tile->sums[i][j] = splat(0);
    // A cache line of each at a time, or what the smallest usual group has.
    const int step = coding >= CODING_SCALED ? 32 : CACHE_LINE / (int)coding_bytes(coding);
    int64_t at = stretch->start;
    for (; at + step <= stretch->end; at += step) {
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            __builtin_prefetch(tile->lines[j] + at * coding_bytes(coding) + PREFETCH_BYTES);
        if (height == 1 && !FAVOURS_SIZE) {
            FOR_UNROLLED (int done = 0; done < step; done += LANES)
                add_vector(tile, at + done, LANES, height, coding);
        } else {
            UNROLL(2)
            for (int done = 0; done < step; done += LANES)
                add_vector(tile, at + done, LANES, height, coding);
        }
    }
    if (__builtin_expect(at == stretch->end, 1))
        return;
    for (; at + LANES <= stretch->end; at += LANES)
        add_vector(tile, at, LANES, height, coding);
    if (at < stretch->end)
        add_vector(tile, at, (stretch->end - at) % LANES, height, coding);
}

INLINE void dot_tile(const Dot *dot, const Group *group, const real *few, real *to, const int height,
                     const Coding coding) {
    Tile tile;
    Vector totals[MOST_FEW][DOT_GROUP];
    FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
        tile.lines[j] = group->lines[j];
    FOR_UNROLLED (int i = 0; i < height; i++) {
        tile.few[i] = few + i * dot->few.stride - dot->terms.start;
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            totals[i][j] = splat(0);
    }
    Stretch stretch = group->stretch;
    do {
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            tile.zeros[j] = splat(coding == CODING_SHIFTED ? group->factors[j].zeros[stretch.group] : 0);
        sum_stretch(&tile, &stretch, height, coding);
        FOR_UNROLLED (int i = 0; i < height; i++)
            FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
                totals[i][j] =
                    coding < CODING_SCALED
                        ? tile.sums[i][j]
                        : multiply_add(tile.sums[i][j], splat(group->factors[j].scales[stretch.group]),
                                       totals[i][j]);
    } while (stretch_advance(&stretch, coding));

    const int64_t stride = dot->sums_stride, quarter = group->quarter;
    const bool accumulate = group->accumulate;
    FOR_UNROLLED (int i = 0; i < height; i++) {
        real results[DOT_GROUP];
        sum_four(totals[i], results);
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++) {
            real *sum = to + i * stride + j * quarter;
            *sum = accumulate ? *sum + results[j] : results[j];
        }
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
EACH_CODING(DEFINE_TILES)

#define LIST_TILE(height, coding) [coding][(height)-1] = dot_##height##_##coding,
#define LIST_TILES(coding) EACH_HEIGHT(LIST_TILE, coding)
static TileFunction *const tile_functions[][MOST_FEW] = {EACH_CODING(LIST_TILES)};

static void ready_group(const Dot *dot, const Lines *many, int64_t first, Slice terms, Group *group) {
    bool scaled = many->coding >= CODING_SCALED;
    Slice groups = scaled ? lines_groups(many, terms) : (Slice){0};
    group->stretch = stretch_first(many, terms, many->coding);
    group->accumulate = dot->accumulate || terms.start > dot->terms.start;
    FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++) {
        int64_t line = dot->which.start + smaller(first + j * group->quarter, dot->which.count - 1);
        group->lines[j] = many->data + line * many->stride;
        if (scaled) {
            lines_factors(many, line, groups, &group->factors[j]);
            __builtin_prefetch(group->factors[j].scales + 2 * groups.count);
        }
    }
}

void dot_run(const Dot *dot) {
    const Lines many = lines_simplified(dot->many, dot->which, dot->terms);
    TileFunction *const *tiles = tile_functions[many.coding];
    Group group;
    group.quarter = divide_up(dot->which.count, DOT_GROUP);
    for (int64_t first = 0; first < group.quarter; first++) {
        for (int64_t done = 0; done == 0 || done < dot->terms.count; done += BLOCK_DEPTH) {
            Slice terms = {dot->terms.start + done, smaller(dot->terms.count - done, BLOCK_DEPTH)};
            ready_group(dot, &many, first, terms, &group);
            for (int64_t i = 0; i < dot->few_count; i += MOST_FEW)
                tiles[smaller(dot->few_count - i, MOST_FEW) - 1](dot, &group,
                                                                 dot->few.data + i * dot->few.stride,
                                                                 dot->sums + i * dot->sums_stride + first);
        }
    }
}
