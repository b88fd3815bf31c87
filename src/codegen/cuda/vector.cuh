// Arithmetic for generated CUDA kernels, under the same names as on the CPU. A vector is one thread's LANES
// elements. Everything is a template, since NVRTC then skips the bodies of what a kernel does not use.
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define DEVICE __device__ __forceinline__
#define LAZY template <int = 0> DEVICE
#define EACH_LANE _Pragma("unroll") for (int i = 0; i < LANES; i++)

template <class T> struct Vector {
    T lane[LANES];
    DEVICE T operator[](int i) const {
        return lane[i];
    }
    template <class U> DEVICE explicit operator Vector<U>() const {
        Vector<U> result;
        EACH_LANE result.lane[i] = (U)lane[i];
        return result;
    }
};

typedef Vector<bool> vbool;
typedef Vector<int32_t> vi32;
typedef Vector<int64_t> vi64;
typedef Vector<uint64_t> vu64;
typedef Vector<float> vf32;
typedef Vector<double> vf64;

#define LANEWISE(Result, expression)           \
    {                                          \
        Result result;                         \
        EACH_LANE result.lane[i] = expression; \
        return result;                         \
    }

// ---- scalars ----

template <class To, class From> DEVICE To same_bits(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

template <class T> DEVICE T truncated_quotient(T a, T b) {
    return b == 0 ? 0 : T(-1) < 0 && b == T(-1) ? T(0 - (uint64_t)a) : a / b;
}

template <class T> DEVICE T truncated_remainder(T a, T b) {
    return b == 0 || (T(-1) < 0 && b == T(-1)) ? 0 : a % b;
}

template <class T> DEVICE bool rounds_up(T a, T b) {
    return truncated_remainder(a, b) != 0 && (a < 0) != (b < 0);
}

template <class T> DEVICE T floored_quotient(T a, T b) {
    return truncated_quotient(a, b) - rounds_up(a, b);
}

template <class T> DEVICE T floored_remainder(T a, T b) {
    return truncated_remainder(a, b) + (rounds_up(a, b) ? b : 0);
}

template <class T> DEVICE T smaller(T a, T b) {
    return b != b || b < a ? b : a;
}

template <class T> DEVICE T larger(T a, T b) {
    return b != b || b > a ? b : a;
}

#if __CUDA_ARCH__ >= 800
DEVICE float smaller(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

DEVICE float larger(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

// Within two units in the last place, at a third of the cost.
DEVICE float near_quotient(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Off by two units in the last place and about |a| more, at a quarter of the cost.
DEVICE float near_exp(float a) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(a) : "f"(a * 1.44269504f));
    return a;
}

// 1 + erf(a), as GELU has it. That sum keeps only the absolute accuracy of erf, and for 2e-7 one polynomial
// does, at half the cost. It is a fit of log2(erfc(x)) / x up to 4, where erf rounds to 1.
DEVICE float one_plus_erf(float a) {
    constexpr float TERMS[] = {-2.54864772e-05f, 0.000289842021f, -0.0010159876f, -0.00148930203f,
                               0.0288204886f,    -0.148710951f,   -0.918374538f,  -1.62791109f};
    float x = smaller(fabsf(a), 4.0f), sum = TERMS[0], complement;
#pragma unroll
    for (int i = 1; i < 8; i++)
        sum = fmaf(sum, x, TERMS[i]);
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(complement) : "f"(sum * x));
    return copysignf(1 - complement, a) + 1;
}

#define ON_INDICES(name, function)                                   \
    template <class A, class B> DEVICE auto name##_index(A a, B b) { \
        return function<decltype(a + b)>(a, b);                      \
    }
#define f64_from_bits(bits) __longlong_as_double(bits)

// ---- vectors ----

#define UNARY(name, R, expression)       \
    LAZY v##R name##_##R(v##R x) {       \
        v##R result;                     \
        EACH_LANE {                      \
            auto a = x[i];               \
            result.lane[i] = expression; \
        }                                \
        return result;                   \
    }
#define BINARY_TO(Result, name, R, expression) \
    LAZY Result name##_##R(v##R x, v##R y) {   \
        Result result;                         \
        EACH_LANE {                            \
            auto a = x[i], b = y[i];           \
            result.lane[i] = expression;       \
        }                                      \
        return result;                         \
    }
#define BINARY(name, R, expression) BINARY_TO(v##R, name, R, expression)
#define REDUCTION(name, R)                                             \
    LAZY v##R reduce_##name##_##R(v##R x) {                            \
        v##R result = splat_##R(x[0]);                                 \
        EACH_LANE if (i) result = name##_##R(result, splat_##R(x[i])); \
        return result;                                                 \
    }
#define CONVERSION(R, From)                \
    LAZY v##R R##_from_##From(v##From x) { \
        return (v##R)x;                    \
    }

// For integers of up to 16 bits. Two additions are quicker than the instruction that converts.
constexpr int32_t SHORT_BIAS = 0x4b400080;
LAZY vf32 f32_from_short(vi32 x) {
    vf32 result;
    EACH_LANE result.lane[i] = __int_as_float(x[i] + SHORT_BIAS) - __int_as_float(SHORT_BIAS);
    return result;
}

ON_INDICES(floordiv, floored_quotient) ON_INDICES(mod, floored_remainder)
ON_INDICES(min, smaller) ON_INDICES(max, larger)

// Integer arithmetic is done in the unsigned type `Ring`, where it wraps.
#define ANY_TYPE(R, T, Ring) \
    LAZY v##R splat_##R(T value) LANEWISE(v##R, value) \
    LAZY v##R select_##R(vbool where, v##R yes, v##R no) LANEWISE(v##R, where[i] ? yes[i] : no[i]) \
    BINARY(add, R, (Ring)a + (Ring)b) BINARY(sub, R, (Ring)a - (Ring)b) BINARY(mul, R, (Ring)a * (Ring)b) \
    BINARY(min, R, smaller(a, b)) BINARY(max, R, larger(a, b)) \
    BINARY_TO(vbool, eq, R, a == b) BINARY_TO(vbool, ne, R, a != b) \
    BINARY_TO(vbool, lt, R, a < b) BINARY_TO(vbool, le, R, a <= b) \
    REDUCTION(add, R) REDUCTION(mul, R) REDUCTION(min, R) REDUCTION(max, R) \
    CONVERSION(R, bool) CONVERSION(R, i32) CONVERSION(R, i64) CONVERSION(R, u64) CONVERSION(R, f32) CONVERSION(R, f64)

#define BIT_TYPE(R, T, Ring) \
    ANY_TYPE(R, T, Ring) BINARY(and, R, a & b) BINARY(or, R, a | b) BINARY(xor, R, a ^ b)

#define INTEGER_TYPE(R, T, Ring) \
    BIT_TYPE(R, T, Ring) \
    LAZY v##R iota_##R() LANEWISE(v##R, i) \
    LAZY v##R operator>>(v##R x, int count) LANEWISE(v##R, x[i] >> count) \
    LAZY v##R operator&(v##R x, int64_t mask) LANEWISE(v##R, x[i] & mask) \
    UNARY(not, R, ~a) UNARY(neg, R, 0 - (Ring)a) UNARY(abs, R, a < 0 ? 0 - (Ring)a : a) \
    BINARY(div, R, truncated_quotient(a, b)) BINARY(rem, R, truncated_remainder(a, b)) \
    BINARY(floordiv, R, floored_quotient(a, b)) BINARY(mod, R, floored_remainder(a, b)) \
    BINARY(shl, R, (Ring)b < 8 * sizeof a ? (Ring)a << b : 0) \
    BINARY(shr, R, (Ring)b < 8 * sizeof a ? a >> b : a < 0 ? T(-1) : 0)

#define MATH1(name, R) UNARY(name, R, name(a))
#define MATH2(name, R) BINARY(name, R, name(a, b))
#define FLOAT_TYPE(R, T) \
    ANY_TYPE(R, T, T) \
    LAZY v##R fma_##R(v##R a, v##R b, v##R c) LANEWISE(v##R, fma(a[i], b[i], c[i])) \
    UNARY(neg, R, -a) UNARY(abs, R, fabs(a)) UNARY(round, R, rint(a)) BINARY(div, R, a / b) BINARY(rem, R, fmod(a, b)) \
    MATH1(floor, R) MATH1(ceil, R) MATH1(trunc, R) MATH1(sqrt, R) MATH1(exp, R) MATH1(log, R) MATH1(tanh, R) \
    MATH1(erf, R) MATH1(sin, R) MATH1(cos, R) MATH1(expm1, R) MATH1(log1p, R) MATH1(exp2, R) MATH1(log2, R) \
    MATH1(log10, R) MATH1(tan, R) MATH1(asin, R) MATH1(acos, R) MATH1(atan, R) MATH1(sinh, R) MATH1(cosh, R) \
    MATH1(asinh, R) MATH1(acosh, R) MATH1(atanh, R) MATH1(erfc, R) MATH1(lgamma, R) \
    MATH2(copysign, R) MATH2(pow, R) MATH2(atan2, R) MATH2(hypot, R) MATH2(nextafter, R)

BIT_TYPE(bool, bool, int)
UNARY(not, bool, !a)
INTEGER_TYPE(i32, int32_t, uint32_t)
INTEGER_TYPE(i64, int64_t, uint64_t)
INTEGER_TYPE(u64, uint64_t, uint64_t)
FLOAT_TYPE(f32, float)
FLOAT_TYPE(f64, double)
BINARY(near_div, f32, near_quotient(a, b))
MATH1(near_exp, f32) MATH1(one_plus_erf, f32)

LAZY vbool first_lanes(int n) LANEWISE(vbool, i < n)
LAZY bool any_lane(vbool where) { return reduce_max_bool(where)[0]; }
