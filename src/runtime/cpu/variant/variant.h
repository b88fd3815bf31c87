// What differs between the compilations of this folder. The build defines FOR_<instruction set>,
// REAL_BITS, and VARIANT, the suffix that keeps their external names apart.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_VARIANT_H
#define BRAZE_RUNTIME_CPU_VARIANT_VARIANT_H

#include "base/arena.h"
#include "base/target.h"
#include "runtime/cpu/tasks.h"
#include "runtime/cpu/variants.h"
#include "runtime/pieces.h"

#include <stddef.h>

#if defined(FOR_X86_V4)
#define THIS_TARGET TARGET_X86_V4
#define VECTOR_BYTES 64
#define REGISTERS 32
#elif defined(FOR_X86_V3)
#define THIS_TARGET TARGET_X86_V3
#define VECTOR_BYTES 32
#define REGISTERS 16
#elif defined(FOR_AARCH64)
#define THIS_TARGET TARGET_AARCH64
#define VECTOR_BYTES 16
#define REGISTERS 32
#else
#define THIS_TARGET TARGET_PORTABLE
#define VECTOR_BYTES 16
#define REGISTERS 16
#endif

#if REAL_BITS == 64
typedef double real;
typedef uint64_t real_bits;
#else
typedef float real;
typedef uint32_t real_bits;
#endif

#define LANES (VECTOR_BYTES * 8 / REAL_BITS)

enum {
    REAL_BYTES = REAL_BITS / 8,
    // Finished tiles start at multiples of this column.
    COLUMN_UNIT = VECTOR_BYTES / 4,
};

#define NAME_IN(name, variant) VARIANT_NAME(name, variant)
#define OWN_NAME(name) NAME_IN(name, VARIANT)

// INLINE functions are templates, specialized for their constant arguments. FOR_UNROLLED is a loop of
// constant length, unrolled in full so that the arrays it indexes become registers.
#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(GCC unroll times)
#if defined(__SANITIZE_ADDRESS__)
// Instrumenting every specialization would take a minute, and find nothing more.
#define INLINE static inline
#define FOR_UNROLLED(...) for (__VA_ARGS__)
#elif defined(__clang__)
// Given a count, Clang would unroll each template before its lengths are known.
#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(...) PRAGMA(clang loop unroll(full)) for (__VA_ARGS__)
#else
#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(...) \
    UNROLL(32)            \
    for (__VA_ARGS__)
#endif

DECLARE_VARIANT(VARIANT);

// Places the pieces in this thread's scratch memory. False if there is none.
static inline bool scratch_divide(const braze_call *call, const Piece *pieces, int count) {
    return pieces_place(pieces, count, call->scratch(call, pieces_bytes(pieces, count)));
}

#endif
