#include "runtime/cpu/variant/dot.h"

#include "runtime/cpu/variant/simd.h"

#define MOST_FEW (REGISTERS / 8)

typedef struct Group {
    const real *rows[DOT_GROUP];
    // From these rows to those of a later group, which are prefetched.
    int64_t ahead;
} Group;

INLINE void dot_tile(const Dot *dot, const Group *group, const real *few, real *to, const int height) {
    Vector sums[MOST_FEW][DOT_GROUP], many[DOT_GROUP];
    FOR_UNROLLED (int i = 0; i < height; i++)
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            sums[i][j] = splat(0);
    int64_t k = 0;
    for (; k + LANES <= dot->depth; k += LANES) {
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++) {
            many[j] = in_register(load(group->rows[j] + k));
            __builtin_prefetch(group->rows[j] + group->ahead + k, 0, 2);
        }
        FOR_UNROLLED (int i = 0; i < height; i++) {
            Vector row = in_register(load(few + i * dot->few.stride + k));
            FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
                sums[i][j] = multiply_add(row, many[j], sums[i][j]);
        }
    }
    if (k < dot->depth) {
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            many[j] = load_first(group->rows[j] + k, dot->depth - k);
        FOR_UNROLLED (int i = 0; i < height; i++) {
            Vector row = load_first(few + i * dot->few.stride + k, dot->depth - k);
            FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
                sums[i][j] = multiply_add(row, many[j], sums[i][j]);
        }
    }
    const int64_t stride = dot->sums_stride;
    const bool accumulate = dot->accumulate;
    FOR_UNROLLED (int i = 0; i < height; i++) {
        real totals[DOT_GROUP];
        sum_four(sums[i], totals);
        if (accumulate) {
            FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
                totals[j] += to[i * stride + j];
        }
        __builtin_memcpy(to + i * stride, totals, sizeof totals);
    }
}

void dot_run(const Dot *dot) {
    enum { PREFETCH_DISTANCE = 4096 / REAL_BYTES };
    int64_t groups_ahead = divide_up(PREFETCH_DISTANCE, larger(dot->depth, 1) * DOT_GROUP);
    Group group = {.ahead = groups_ahead * DOT_GROUP * dot->many.stride};
    for (int64_t first = 0; first < dot->many_count; first += DOT_GROUP) {
        FOR_UNROLLED (int j = 0; j < DOT_GROUP; j++)
            group.rows[j] = dot->many.data + smaller(first + j, dot->many_count - 1) * dot->many.stride;
        for (int64_t i = 0; i < dot->few_count; i += MOST_FEW) {
            const real *few = dot->few.data + i * dot->few.stride;
            real *to = dot->sums + i * dot->sums_stride + first;
            switch (dot->few_count - i) {
            case 1:
                dot_tile(dot, &group, few, to, 1);
                break;
#if MOST_FEW == 4
            case 2:
                dot_tile(dot, &group, few, to, 2);
                break;
            case 3:
                dot_tile(dot, &group, few, to, 3);
                break;
#endif
            default:
                dot_tile(dot, &group, few, to, MOST_FEW);
            }
        }
    }
}
