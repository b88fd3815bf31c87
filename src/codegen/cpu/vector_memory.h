// Loads and stores of each dtype D. Pointers need only an element's alignment; strides and offsets count
// elements. `n`, from 1 to LANES, makes the first n lanes active. Inactive lanes are loaded as zero, and
// their memory is never touched.
//   load_D(p, n)                   store_D(p, v, n)
//   load_one_D(p), in every lane   store_one_D(p, v), from lane 0
//   load_masked_D(p, active)
//   load_strided_D(p, stride, n)   store_strided_D(p, stride, v, n)
//   gather_D(p, offsets, active)   scatter_D(p, offsets, v, active), lanes in order
// Each moves packed elements, in a way that depends only on their width.
#ifndef BRAZE_CODEGEN_CPU_VECTOR_MEMORY_H
#define BRAZE_CODEGEN_CPU_VECTOR_MEMORY_H

#include "codegen/cpu/vector_cast.h"

// ---- all lanes ----

#define WHOLE_MOVES(bits)                                             \
    typedef packed##bits unaligned##bits __attribute__((aligned(1))); \
    INLINE packed##bits read_whole##bits(const void *p) {             \
        return *(const unaligned##bits *)p;                           \
    }                                                                 \
    INLINE void write_whole##bits(void *p, packed##bits v) {          \
        *(unaligned##bits *)p = v;                                    \
    }
WHOLE_MOVES(8)
WHOLE_MOVES(16)
WHOLE_MOVES(32)

#define HIGH_HALF(p) ((int64_t *)(p) + LANES / 2)

INLINE packed64 read_whole64(const void *p) {
    return JOIN(i64, read_whole32(p), read_whole32(HIGH_HALF(p)));
}

INLINE void write_whole64(void *p, packed64 v) {
    halves_i64 x = {v};
    write_whole32(p, (vi32)x.half[0]);
    write_whole32(HIGH_HALF(p), (vi32)x.half[1]);
}

// ---- lane by lane ----

// A vector is built from its lanes in registers: reading it back from separate stores would stall.
#define LANE_AT_OFFSET(lane, p) *(active[lane] ? p + offsets[lane] : &zero)
#define LANE_AT_STRIDE(lane, p) *(lane < n ? p + lane * stride : &zero)

#define LANE_MOVES(bits, Element)                                                              \
    OUTLINE packed##bits gather_lanes##bits(const Element *p, vi64 offsets, vbool active) {    \
        static const Element zero;                                                             \
        return (packed##bits){EACH_LANE(LANE_AT_OFFSET, p)};                                   \
    }                                                                                          \
    OUTLINE void scatter_lanes##bits(Element *p, vi64 offsets, packed##bits v, vbool active) { \
        for (int i = 0; i < LANES; i++)                                                        \
            if (active[i])                                                                     \
                p[offsets[i]] = v[i];                                                          \
    }                                                                                          \
    OUTLINE packed##bits read_lanes##bits(const Element *p, int64_t stride, int n) {           \
        static const Element zero;                                                             \
        return (packed##bits){EACH_LANE(LANE_AT_STRIDE, p)};                                   \
    }                                                                                          \
    OUTLINE void write_lanes##bits(Element *p, int64_t stride, packed##bits v, int n) {        \
        for (int i = 0; i < n; i++)                                                            \
            p[i * stride] = v[i];                                                              \
    }
LANE_MOVES(8, uint8_t)
LANE_MOVES(16, uint16_t)
LANE_MOVES(32, int32_t)
LANE_MOVES(64, int64_t)

// ---- some lanes ----

#define IS_WHOLE(n) __builtin_expect((n) == LANES, 1)

#if ON_AVX512

// A masked move costs no more than a branch around it would.
#define IS_KNOWN_WHOLE(n) (__builtin_constant_p(n) && (n) == LANES)

#define MASKED_MOVES(bits, Element, suffix)                                                      \
    typedef VECTOR_OF(Element, LANES) builtin##bits;                                             \
    INLINE packed##bits read_mask##bits(const void *p, unsigned mask) {                          \
        return (packed##bits)__builtin_ia32_loaddqu##suffix##_mask(p, (builtin##bits){0}, mask); \
    }                                                                                            \
    INLINE void write_mask##bits(void *p, packed##bits v, unsigned mask) {                       \
        __builtin_ia32_storedqu##suffix##_mask(p, (builtin##bits)v, mask);                       \
    }
MASKED_MOVES(8, char, qi128)
MASKED_MOVES(16, short, hi256)
MASKED_MOVES(32, int, si512)

typedef VECTOR_OF(long long, LANES / 2) builtin64;

INLINE packed64 read_mask64(const void *p, unsigned mask) {
    return JOIN(i64, __builtin_ia32_loaddqudi512_mask(p, (builtin64){0}, mask),
                __builtin_ia32_loaddqudi512_mask((void *)HIGH_HALF(p), (builtin64){0}, mask >> 8));
}

INLINE void write_mask64(void *p, packed64 v, unsigned mask) {
    halves_i64 x = {v};
    __builtin_ia32_storedqudi512_mask(p, (builtin64)x.half[0], mask);
    __builtin_ia32_storedqudi512_mask((void *)HIGH_HALF(p), (builtin64)x.half[1], mask >> 8);
}

#define PARTIAL_MOVES(bits)                                                                  \
    INLINE packed##bits read_masked##bits(const void *p, vbool active) {                     \
        return read_mask##bits(p, __builtin_ia32_cvtd2mask512(active));                      \
    }                                                                                        \
    INLINE packed##bits read_first##bits(const void *p, int n) {                             \
        return IS_KNOWN_WHOLE(n) ? read_whole##bits(p) : read_mask##bits(p, (1u << n) - 1);  \
    }                                                                                        \
    INLINE void write_first##bits(void *p, packed##bits v, int n) {                          \
        IS_KNOWN_WHOLE(n) ? write_whole##bits(p, v) : write_mask##bits(p, v, (1u << n) - 1); \
    }
PARTIAL_MOVES(8)
PARTIAL_MOVES(16)
PARTIAL_MOVES(32)
PARTIAL_MOVES(64)

#else

#define PARTIAL_MOVES(bits)                                                                         \
    INLINE packed##bits read_masked##bits(const void *p, vbool active) {                            \
        return any_lane(~active) ? gather_lanes##bits(p, iota_i64(), active) : read_whole##bits(p); \
    }                                                                                               \
    INLINE packed##bits read_first##bits(const void *p, int n) {                                    \
        return IS_WHOLE(n) ? read_whole##bits(p) : read_lanes##bits(p, 1, n);                       \
    }                                                                                               \
    INLINE void write_first##bits(void *p, packed##bits v, int n) {                                 \
        IS_WHOLE(n) ? write_whole##bits(p, v) : write_lanes##bits(p, 1, v, n);                      \
    }
PARTIAL_MOVES(8)
PARTIAL_MOVES(16)

#if ON_AVX2
INLINE packed32 read_masked32(const void *p, vbool active) {
    return __builtin_ia32_maskloadd256(p, active);
}

INLINE packed32 read_first32(const void *p, int n) {
    return IS_WHOLE(n) ? read_whole32(p) : read_masked32(p, first_lanes(n));
}

INLINE void write_first32(void *p, packed32 v, int n) {
    IS_WHOLE(n) ? write_whole32(p, v) : __builtin_ia32_maskstored256(p, first_lanes(n), v);
}

INLINE packed64 read_masked64(const void *p, vbool active) {
    halves_i64 mask = {i64_from_i32(active)};
    return JOIN(i64, read_masked32(p, (vbool)mask.half[0]), read_masked32(HIGH_HALF(p), (vbool)mask.half[1]));
}

INLINE packed64 read_first64(const void *p, int n) {
    return JOIN(i64, read_first32(p, IS_WHOLE(n) ? LANES : 2 * n), read_first32(HIGH_HALF(p), 2 * n - LANES));
}

INLINE void write_first64(void *p, packed64 v, int n) {
    halves_i64 x = {v};
    write_first32(p, (vi32)x.half[0], IS_WHOLE(n) ? LANES : 2 * n);
    write_first32(HIGH_HALF(p), (vi32)x.half[1], 2 * n - LANES);
}
#else
PARTIAL_MOVES(32)
PARTIAL_MOVES(64)
#endif

#endif

// ---- strides and offsets ----

#define LANE_AT_EVERY_STRIDE(lane, p) p[lane * stride]
#define LANE_OF_EVEN(lane, x) 2 * lane + (lane >= LANES / 2)

INLINE packed32 read_strided32(const int32_t *p, int64_t stride, int n) {
    if (!IS_WHOLE(n))
        return read_lanes32(p, stride, n);
    // The second load ends at the last lane's element.
    if (__builtin_constant_p(stride) && stride == 2)
        return __builtin_shufflevector(read_whole32(p), read_whole32(p + LANES - 1),
                                       EACH_LANE(LANE_OF_EVEN, ));
    return (packed32){EACH_LANE(LANE_AT_EVERY_STRIDE, p)};
}

#define read_strided8 read_lanes8
#define read_strided16 read_lanes16
#define read_strided64 read_lanes64

#if ON_AVX512
INLINE packed32 gather32(const void *p, vi64 offsets, vbool active) {
    halves_i64 x = {offsets};
    unsigned mask = __builtin_ia32_cvtd2mask512(active);
    return CONCATENATE(__builtin_ia32_gatherdiv16si((hi32){0}, p, (builtin64)x.half[0], mask, 4),
                       __builtin_ia32_gatherdiv16si((hi32){0}, p, (builtin64)x.half[1], mask >> 8, 4));
}
#else
#define gather32 gather_lanes32
#endif
#define gather8 gather_lanes8
#define gather16 gather_lanes16
#define gather64 gather_lanes64

// ---- each dtype ----

#define READ_ONE(bits)                                  \
    INLINE packed##bits read_one##bits(const void *p) { \
        int##bits##_t x = *(const int##bits##_t *)p;    \
        return (packed##bits){EACH_LANE(LANE_SAME, x)}; \
    }
READ_ONE(8)
READ_ONE(16)
READ_ONE(32)

INLINE packed64 read_one64(const void *p) {
    return splat_i64(*(const int64_t *)p);
}

#define MEMORY_FUNCTIONS(D, R, bits, Bits)                                  \
    INLINE v##R load_##D(const void *p, int n) {                            \
        return unpack_##D(read_first##bits(p, n));                          \
    }                                                                       \
    INLINE v##R load_one_##D(const void *p) {                               \
        return unpack_##D(read_one##bits(p));                               \
    }                                                                       \
    INLINE v##R load_masked_##D(const void *p, vbool active) {              \
        return unpack_##D(read_masked##bits(p, active));                    \
    }                                                                       \
    INLINE v##R load_strided_##D(const void *p, int64_t stride, int n) {    \
        return unpack_##D(read_strided##bits(p, stride, n));                \
    }                                                                       \
    INLINE v##R gather_##D(const void *p, vi64 offsets, vbool active) {     \
        return unpack_##D(gather##bits(p, offsets, active));                \
    }                                                                       \
    INLINE void store_##D(void *p, v##R v, int n) {                         \
        write_first##bits(p, pack_##D(v), n);                               \
    }                                                                       \
    INLINE void store_one_##D(void *p, v##R v) {                            \
        *(int##bits##_t *)p = pack_##D(v)[0];                               \
    }                                                                       \
    INLINE void store_strided_##D(void *p, int64_t stride, v##R v, int n) { \
        write_lanes##bits(p, stride, pack_##D(v), n);                       \
    }                                                                       \
    INLINE void scatter_##D(void *p, vi64 offsets, v##R v, vbool active) {  \
        scatter_lanes##bits(p, offsets, pack_##D(v), active);               \
    }
STORAGE_TYPES(MEMORY_FUNCTIONS)

#endif
