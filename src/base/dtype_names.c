#include "braze/runtime.h"

static const struct {
    const char *name;
    int32_t bytes;
} dtypes[BRAZE_OPAQUE] = {
    [BRAZE_BOOL] = {"bool", 1},
    [BRAZE_UINT8] = {"uint8", 1},
    [BRAZE_INT8] = {"int8", 1},
    [BRAZE_UINT16] = {"uint16", 2},
    [BRAZE_INT16] = {"int16", 2},
    [BRAZE_UINT32] = {"uint32", 4},
    [BRAZE_INT32] = {"int32", 4},
    [BRAZE_UINT64] = {"uint64", 8},
    [BRAZE_INT64] = {"int64", 8},
    [BRAZE_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1},
    [BRAZE_FLOAT8_E5M2] = {"float8_e5m2", 1},
    [BRAZE_FLOAT16] = {"float16", 2},
    [BRAZE_BFLOAT16] = {"bfloat16", 2},
    [BRAZE_FLOAT32] = {"float32", 4},
    [BRAZE_FLOAT64] = {"float64", 8},
};

const char *braze_dtype_name(braze_dtype dtype) {
    return (unsigned)dtype < BRAZE_OPAQUE ? dtypes[dtype].name : "opaque";
}

int32_t braze_dtype_bytes(braze_dtype dtype) {
    return (unsigned)dtype < BRAZE_OPAQUE ? dtypes[dtype].bytes : 0;
}
