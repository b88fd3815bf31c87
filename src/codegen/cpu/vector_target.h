// The prelude that starts every generated CPU source is this file, then vector.h, vector_cast.h,
// vector_memory.h and vector_math.h. It is parsed on every cold compile, so it includes no heavy header.
// LANES, the target's float32 lanes, is defined before it, and it is compiled with -fwrapv.
//
// This file has the types, and the instructions that C cannot ask for.
#ifndef BRAZE_CODEGEN_CPU_VECTOR_TARGET_H
#define BRAZE_CODEGEN_CPU_VECTOR_TARGET_H

#include <stdint.h>

#if LANES == 16 && __AVX512F__ && __AVX512BW__ && __AVX512DQ__ && __AVX512VL__
#define ON_AVX512 1
#elif LANES == 8 && __AVX2__ && __FMA__ && __F16C__
#define ON_AVX2 1
#elif LANES == 4 && __aarch64__
#define ON_NEON 1
#endif

#define INLINE static inline __attribute__((always_inline, unused))
// For what is too slow to gain from being copied into every kernel.
#define OUTLINE static __attribute__((noinline, unused))

// ---- types ----

#define VECTOR_OF(type, lanes) type __attribute__((vector_size(sizeof(type) * (lanes))))

// A true lane of a vbool has every bit set.
typedef VECTOR_OF(int32_t, LANES) vbool;
typedef VECTOR_OF(int32_t, LANES) vi32;
typedef VECTOR_OF(uint32_t, LANES) vu32;
typedef VECTOR_OF(int64_t, LANES) vi64;
typedef VECTOR_OF(uint64_t, LANES) vu64;
typedef VECTOR_OF(float, LANES) vf32;
typedef VECTOR_OF(double, LANES) vf64;

// Elements as they lie in memory.
typedef VECTOR_OF(uint8_t, LANES) packed8;
typedef VECTOR_OF(uint16_t, LANES) packed16;
typedef vi32 packed32;
typedef vi64 packed64;

// 64-bit lanes fill two registers. GCC turns much of what is done to such a vector into scalar code, so
// all work is done on its halves.
typedef VECTOR_OF(int32_t, LANES / 2) hi32;
typedef VECTOR_OF(int64_t, LANES / 2) hi64;
typedef VECTOR_OF(uint64_t, LANES / 2) hu64;
typedef VECTOR_OF(float, LANES / 2) hf32;
typedef VECTOR_OF(double, LANES / 2) hf64;

#define DEFINE_HALVES(R) \
    typedef union {      \
        v##R whole;      \
        h##R half[2];    \
    } halves_##R;
DEFINE_HALVES(i64)
DEFINE_HALVES(u64)
DEFINE_HALVES(f64)

// f(lane, x), separated by commas, for the lanes of the low half or for all.
#if LANES == 4
#define EACH_LOW_LANE(f, x) f(0, x), f(1, x)
#define EACH_LANE(f, x) EACH_LOW_LANE(f, x), f(2, x), f(3, x)
#elif LANES == 8
#define EACH_LOW_LANE(f, x) f(0, x), f(1, x), f(2, x), f(3, x)
#define EACH_LANE(f, x) EACH_LOW_LANE(f, x), f(4, x), f(5, x), f(6, x), f(7, x)
#else
#define EACH_LOW_LANE(f, x) f(0, x), f(1, x), f(2, x), f(3, x), f(4, x), f(5, x), f(6, x), f(7, x)
#define EACH_LANE(f, x) \
    EACH_LOW_LANE(f, x), f(8, x), f(9, x), f(10, x), f(11, x), f(12, x), f(13, x), f(14, x), f(15, x)
#endif
#define LANE_SAME(lane, x) x
#define LANE_PLUS(lane, x) lane + x
#define LANE_TIMES(lane, x) lane *x

// Between a vector of 32-bit lanes and its halves.
#define HALF_OF(v, which) __builtin_shufflevector(v, v, EACH_LOW_LANE(LANE_PLUS, which *LANES / 2))
#define CONCATENATE(low, high) __builtin_shufflevector(low, high, EACH_LANE(LANE_PLUS, 0))
// The low 32 bits of each lane of two 64-bit halves.
#define LOW_WORDS(low, high) __builtin_shufflevector((vi32)(low), (vi32)(high), EACH_LANE(LANE_TIMES, 2))

// `yes` where the mask's bits are set, and `no` elsewhere.
#define BLEND(mask, yes, no)                                                              \
    ({                                                                                    \
        __auto_type mask_ = (mask);                                                       \
        __typeof__(mask_) yes_ = (__typeof__(mask_))(yes), no_ = (__typeof__(mask_))(no); \
        (__typeof__(yes))((mask_ & yes_) | (~mask_ & no_));                               \
    })

// ---- instructions ----

// These are assembly because the compilers' builtins for them differ from each other and between versions.
#if ON_AVX512 || ON_AVX2
#define INSTRUCTION(name, Result, Argument, x86, neon, portable) \
    INLINE Result name(Argument a) {                             \
        Result result;                                           \
        __asm__(x86 " %1, %0" : "=v"(result) : "v"(a));          \
        return result;                                           \
    }
#elif ON_NEON
#define INSTRUCTION(name, Result, Argument, x86, neon, portable) \
    INLINE Result name(Argument a) {                             \
        Result result;                                           \
        __asm__(neon : "=w"(result) : "w"(a));                   \
        return result;                                           \
    }
#else
#define INSTRUCTION(name, Result, Argument, x86, neon, portable) \
    INLINE Result name(Argument a) {                             \
        Result result;                                           \
        for (unsigned i = 0; i < sizeof a / sizeof a[0]; i++)    \
            result[i] = portable(a[i]);                          \
        return result;                                           \
    }
#endif

// GCC 12 splits up a conversion that changes the width of the lanes.
#if (ON_AVX512 || ON_AVX2 || ON_NEON) && !__clang__
#define CONVERSION(name, Result, Argument, x86, neon) INSTRUCTION(name, Result, Argument, x86, neon, )
#else
#define CONVERSION(name, Result, Argument, x86, neon) \
    INLINE Result name(Argument a) {                  \
        return __builtin_convertvector(a, Result);    \
    }
#endif

#if ON_AVX512
#define X86_ROUND "vrndscale"
#else
#define X86_ROUND "vround"
#endif

#define ROUNDING(name, function, x86_mode, neon)                                                          \
    INSTRUCTION(name##_f32, vf32, vf32, X86_ROUND "ps $" x86_mode ",", neon " %0.4s, %1.4s", function##f) \
    INSTRUCTION(name##_hf64, hf64, hf64, X86_ROUND "pd $" x86_mode ",", neon " %0.2d, %1.2d", function)

ROUNDING(round, __builtin_rint, "8", "frintn")
ROUNDING(floor, __builtin_floor, "9", "frintm")
ROUNDING(ceil, __builtin_ceil, "10", "frintp")
ROUNDING(trunc, __builtin_trunc, "11", "frintz")
INSTRUCTION(sqrt_f32, vf32, vf32, "vsqrtps", "fsqrt %0.4s, %1.4s", __builtin_sqrtf)
INSTRUCTION(sqrt_hf64, hf64, hf64, "vsqrtpd", "fsqrt %0.2d, %1.2d", __builtin_sqrt)

CONVERSION(widen8, vi32, packed8, "vpmovzxbd", "uxtl %0.8h, %1.8b; uxtl %0.4s, %0.4h")
CONVERSION(widen16, vi32, packed16, "vpmovzxwd", "uxtl %0.4s, %1.4h")
typedef VECTOR_OF(int8_t, LANES) signed8;
typedef VECTOR_OF(int16_t, LANES) signed16;
CONVERSION(widen_signed8, vi32, signed8, "vpmovsxbd", "sxtl %0.8h, %1.8b; sxtl %0.4s, %0.4h")
CONVERSION(widen_signed16, vi32, signed16, "vpmovsxwd", "sxtl %0.4s, %1.4h")
CONVERSION(hi64_from_hi32, hi64, hi32, "vpmovsxdq", "sxtl %0.2d, %1.2s")
CONVERSION(hf64_from_hi32, hf64, hi32, "vcvtdq2pd", "sxtl %0.2d, %1.2s; scvtf %0.2d, %0.2d")
CONVERSION(hf64_from_hf32, hf64, hf32, "vcvtps2pd", "fcvtl %0.2d, %1.2s")
CONVERSION(hf32_from_hf64, hf32, hf64, "vcvtpd2ps", "fcvtn %0.2s, %1.2d")
// For values that fit.
CONVERSION(hi32_from_hf64, hi32, hf64, "vcvttpd2dq", "fcvtzs %0.2d, %1.2d; xtn %0.2s, %0.2d")

#if ON_AVX2
INLINE packed8 narrow8(vi32 a) {
    typedef VECTOR_OF(uint8_t, 4 * LANES) bytes;
    return __builtin_shufflevector((bytes)a, (bytes)a, EACH_LANE(LANE_TIMES, 4));
}

INLINE packed16 narrow16(vi32 a) {
    typedef VECTOR_OF(uint16_t, 2 * LANES) words;
    return __builtin_shufflevector((words)a, (words)a, EACH_LANE(LANE_TIMES, 2));
}
#else
CONVERSION(narrow8, packed8, vi32, "vpmovdb", "xtn %0.4h, %1.4s; xtn %0.8b, %0.8h")
CONVERSION(narrow16, packed16, vi32, "vpmovdw", "xtn %0.4h, %1.4s")
#endif

#if ON_AVX512 || ON_AVX2 || ON_NEON
#define HAS_FLOAT16 1
INSTRUCTION(unpack_f16, vf32, packed16, "vcvtph2ps", "fcvtl %0.4s, %1.4h", )
INSTRUCTION(pack_f16, packed16, vf32, "vcvtps2ph $8,", "fcvtn %0.4h, %1.4s", )
#endif

// Fused where the target can.
#if __clang__
#define FUSED(avx512, avx2, neon) _Pragma("STDC FP_CONTRACT ON") return a * b + c
#elif ON_AVX512
#define FUSED(avx512, avx2, neon) return avx512(a, b, c, -1, 4)
#elif ON_AVX2
#define FUSED(avx512, avx2, neon) return avx2(a, b, c)
#elif ON_NEON
#define FUSED(avx512, avx2, neon) return neon(a, b, c)
#else
#define FUSED(avx512, avx2, neon) return a * b + c
#endif

INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) {
    FUSED(__builtin_ia32_vfmaddps512_mask, __builtin_ia32_vfmaddps256, __builtin_aarch64_fmav4sf);
}

INLINE hf64 fma_hf64(hf64 a, hf64 b, hf64 c) {
    FUSED(__builtin_ia32_vfmaddpd512_mask, __builtin_ia32_vfmaddpd256, __builtin_aarch64_fmav2df);
}

// `limit` where it is beyond `a`, else `a`: a NaN in `a` stays, and one in `limit` does nothing.
#if ON_AVX512 || ON_AVX2
#define CLAMP(name, Type, x86, beyond)                                  \
    INLINE Type name(Type a, Type limit) {                              \
        Type result;                                                    \
        __asm__(x86 " %1, %2, %0" : "=v"(result) : "v"(a), "v"(limit)); \
        return result;                                                  \
    }
#else
#define CLAMP(name, Type, x86, beyond)          \
    INLINE Type name(Type a, Type limit) {      \
        return BLEND(limit beyond a, limit, a); \
    }
#endif
CLAMP(at_most_f32, vf32, "vminps", <)
CLAMP(at_least_f32, vf32, "vmaxps", >)
CLAMP(at_most_hf64, hf64, "vminpd", <)
CLAMP(at_least_hf64, hf64, "vmaxpd", >)

INLINE int any_lane(vbool a) {
#if ON_AVX512
    return __builtin_ia32_cvtd2mask512(a) != 0;
#elif ON_AVX2
    return __builtin_ia32_movmskps256((vf32)a) != 0;
#else
    int64_t any = 0;
    for (int i = 0; i < LANES / 2; i++)
        any |= ((hi64)a)[i];
    return any != 0;
#endif
}

#endif
