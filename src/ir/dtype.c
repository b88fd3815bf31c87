#include "ir/dtype.h"

_Static_assert((int)DTYPE_OPAQUE == (int)BRAZE_OPAQUE, "DTYPES must follow braze_dtype");

static const struct {
    const char *name;
    int bits;
    DtypeKind kind;
} dtypes[] = {
#define X(id, name, bits, kind) {name, bits, kind},
    DTYPES(X)
#undef X
};

const char *dtype_name(Dtype dtype) {
    return dtypes[dtype].name;
}

int dtype_bytes(Dtype dtype) {
    return dtypes[dtype].bits / 8;
}

DtypeKind dtype_kind(Dtype dtype) {
    return dtypes[dtype].kind;
}

bool dtype_is_float(Dtype dtype) {
    return dtypes[dtype].kind == KIND_FLOAT;
}

bool dtype_is_integer(Dtype dtype) {
    return dtypes[dtype].kind == KIND_SIGNED || dtypes[dtype].kind == KIND_UNSIGNED;
}

Dtype dtype_for_arithmetic(Dtype dtype) {
    return dtype_is_float(dtype) && dtype != DTYPE_F64 ? DTYPE_F32 : dtype;
}
