// Single elements of tensors, whatever their dtype.
#include "cli/cli.h"

#include <math.h>
#include <string.h>

// The bits of each floating dtype's exponent. Those after it are the fraction.
static const int exponent_bits[BRAZE_OPAQUE] = {
    [BRAZE_FLOAT8_E4M3FN] = 4, [BRAZE_FLOAT8_E5M2] = 5, [BRAZE_FLOAT16] = 5,
    [BRAZE_BFLOAT16] = 8,      [BRAZE_FLOAT32] = 8,     [BRAZE_FLOAT64] = 11,
};

bool is_floating(braze_dtype dtype) {
    return exponent_bits[dtype] > 0;
}

static int fraction_bits(braze_dtype dtype) {
    return 8 * braze_dtype_bytes(dtype) - 1 - exponent_bits[dtype];
}

static uint64_t ones(int count) {
    return (UINT64_C(1) << count) - 1;
}

static double decode_magnitude(braze_dtype dtype, uint64_t bits) {
    int width = fraction_bits(dtype), highest = (int)ones(exponent_bits[dtype]);
    uint64_t fraction = bits & ones(width);
    int exponent = (int)(bits >> width) & highest;
    if (exponent == highest && dtype != BRAZE_FLOAT8_E4M3FN)
        return fraction ? NAN : INFINITY;
    if (exponent == highest && fraction == ones(width))
        return NAN;
    if (exponent)
        fraction |= UINT64_C(1) << width;
    return ldexp((double)fraction, (exponent ? exponent : 1) - highest / 2 - width);
}

long double read_element(const braze_tensor *tensor, int64_t position) {
    int64_t offset = 0;
    for (int32_t axis = tensor->rank - 1; axis >= 0; position /= tensor->sizes[axis--])
        offset += position % tensor->sizes[axis] * tensor->strides[axis];
    braze_dtype dtype = tensor->dtype;
    int bytes = braze_dtype_bytes(dtype);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + offset * bytes, (size_t)bytes);
    bool negative = bits >> (8 * bytes - 1);
    if (is_floating(dtype))
        return negative ? -decode_magnitude(dtype, bits) : decode_magnitude(dtype, bits);
    bool is_signed =
        dtype == BRAZE_INT8 || dtype == BRAZE_INT16 || dtype == BRAZE_INT32 || dtype == BRAZE_INT64;
    return (long double)bits - (is_signed && negative ? ldexpl(1, 8 * bytes) : 0);
}

int64_t count_elements(const braze_tensor *tensor) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        count *= tensor->sizes[axis];
    return count;
}

static uint64_t invent_float(braze_dtype dtype, int64_t position) {
    uint64_t noise = (uint64_t)(position + 1) * UINT64_C(0x9e3779b97f4a7c15);
    noise ^= noise >> 29;
    int width = fraction_bits(dtype);
    uint64_t sign = noise >> 63, exponent = ones(exponent_bits[dtype]) / 2 - 1 - (noise >> 61 & 3);
    return (sign << exponent_bits[dtype] | exponent) << width | (noise & ones(width));
}

braze_tensor invent_tensor(const braze_tensor *example) {
    braze_dtype dtype = example->dtype;
    int64_t count = count_elements(example), bytes = braze_dtype_bytes(dtype);
    char *data = allocate((size_t)count, (size_t)bytes);
    for (int64_t i = 0; i < count; i++)
        memcpy(data + i * bytes, &(uint64_t){is_floating(dtype) ? invent_float(dtype, i) : 1}, (size_t)bytes);
    return braze_tensor_contiguous(data, dtype, example->rank, example->sizes);
}
