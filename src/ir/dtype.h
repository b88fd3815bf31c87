#ifndef BRAZE_IR_DTYPE_H
#define BRAZE_IR_DTYPE_H

#include "braze/runtime.h"

// X(id, name, bits, kind), in the order of braze_dtype. INDEX is the type of sizes and positions: an
// integer that never overflows, and that no tensor holds.
#define DTYPES(X)                       \
    X(BOOL, "bool", 8, KIND_BOOL)       \
    X(U8, "u8", 8, KIND_UNSIGNED)       \
    X(I8, "i8", 8, KIND_SIGNED)         \
    X(U16, "u16", 16, KIND_UNSIGNED)    \
    X(I16, "i16", 16, KIND_SIGNED)      \
    X(U32, "u32", 32, KIND_UNSIGNED)    \
    X(I32, "i32", 32, KIND_SIGNED)      \
    X(U64, "u64", 64, KIND_UNSIGNED)    \
    X(I64, "i64", 64, KIND_SIGNED)      \
    X(F8E4M3, "f8e4m3", 8, KIND_FLOAT)  \
    X(F8E5M2, "f8e5m2", 8, KIND_FLOAT)  \
    X(F16, "f16", 16, KIND_FLOAT)       \
    X(BF16, "bf16", 16, KIND_FLOAT)     \
    X(F32, "f32", 32, KIND_FLOAT)       \
    X(F64, "f64", 64, KIND_FLOAT)       \
    X(OPAQUE, "opaque", 0, KIND_OPAQUE) \
    X(INDEX, "index", 64, KIND_SIGNED)

typedef enum Dtype {
#define X(id, name, bits, kind) DTYPE_##id,
    DTYPES(X)
#undef X
} Dtype;

typedef enum DtypeKind { KIND_BOOL, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT, KIND_OPAQUE } DtypeKind;

const char *dtype_name(Dtype dtype);
int dtype_bytes(Dtype dtype);
DtypeKind dtype_kind(Dtype dtype);
bool dtype_is_float(Dtype dtype);
// Signed or unsigned; not bool.
bool dtype_is_integer(Dtype dtype);
// The type that arithmetic on `dtype` is done in: float32 for the narrower floats, otherwise itself.
Dtype dtype_for_arithmetic(Dtype dtype);

#endif
