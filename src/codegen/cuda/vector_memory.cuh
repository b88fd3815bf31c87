// Loads and stores. A format says how a dtype's `Bits` in memory become a `Value` in a register.

template <class Stored, class Meaning, class Register> struct Plain {
    typedef Stored Bits;
    typedef Register Value;
    static DEVICE Value decode(Bits bits) {
        return (Meaning)bits;
    }
    static DEVICE Bits encode(Value value) {
        return (Bits)value;
    }
    static DEVICE Value round(Value value) {
        return (Meaning)value;
    }
};

struct format_f16 {
    typedef int16_t Bits;
    typedef float Value;
    static DEVICE float decode(Bits bits) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
    static DEVICE Bits encode(float value) {
        Bits bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }
    static DEVICE float round(float value) {
        return decode(encode(value));
    }
};

struct format_bf16 {
    typedef int16_t Bits;
    typedef float Value;
    static DEVICE float decode(Bits bits) {
        return __uint_as_float((uint32_t)(uint16_t)bits << 16);
    }
    // A value in a register is always one that the dtype can hold.
    static DEVICE Bits encode(float value) {
        return (Bits)(__float_as_uint(value) >> 16);
    }
    static DEVICE float round(float value) {
        uint32_t bits = __float_as_uint(value);
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(value), "f"(0.0f));
#else
        bits = value != value ? 0x7fc00000 : (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
#endif
        return __uint_as_float(bits);
    }
};

#if __CUDA_ARCH__ >= 890
struct format_f8e4m3 {
    typedef int8_t Bits;
    typedef float Value;
    static DEVICE float decode(Bits bits) {
        uint32_t pair;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((int16_t)bits));
        return format_f16::decode((int16_t)pair);
    }
    static DEVICE Bits encode(float value) {
        int16_t pair;
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(value));
        return (Bits)pair;
    }
    static DEVICE float round(float value) {
        return decode(encode(value));
    }
};

// The upper byte of a float16.
struct format_f8e5m2 {
    typedef int8_t Bits;
    typedef float Value;
    // Halfway from the largest finite value to the next power of two.
    static constexpr float OVERFLOWING = 61440;
    static DEVICE float decode(Bits bits) {
        return format_f16::decode((int16_t)((uint8_t)bits << 8));
    }
    static DEVICE Bits encode(float value) {
        return (Bits)(format_f16::encode(value) >> 8);
    }
    static DEVICE float round(float value) {
        int16_t pair;
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(value), "f"(0.0f));
        return fabsf(value) >= OVERFLOWING ? value * __uint_as_float(0x7f800000) : format_f16::decode(pair);
    }
};
#else
// `LARGEST` is the code of the largest finite value; the code after it is infinity or, without one, NaN.
template <int MANTISSA, int BIAS, int LARGEST, bool HAS_INFINITY> struct Float8 {
    typedef int8_t Bits;
    typedef float Value;
    static constexpr int SHIFT = 23 - MANTISSA;
    // Moves the exponent between the two biases, which also lines up the subnormals.
    static DEVICE float power_of_two(int exponent) {
        return __uint_as_float((uint32_t)(127 + exponent) << 23);
    }
    static DEVICE float decode(Bits bits) {
        int code = bits & 0x7f;
        float magnitude = __uint_as_float(code << SHIFT) * power_of_two(127 - BIAS);
        if (code > LARGEST)
            magnitude = __uint_as_float(HAS_INFINITY && code == LARGEST + 1 ? 0x7f800000 : 0x7fc00000);
        return bits < 0 ? -magnitude : magnitude;
    }
    static DEVICE Bits encode(float value) {
        float magnitude = fabsf(value);
        uint32_t bits = __float_as_uint(magnitude) - ((127 - BIAS) << 23);
        uint32_t code = magnitude < power_of_two(1 - BIAS)
                            ? (uint32_t)rintf(magnitude * power_of_two(BIAS - 1 + MANTISSA))
                            : (bits + (1 << (SHIFT - 1)) - 1 + (bits >> SHIFT & 1)) >> SHIFT;
        code = value != value ? 0x7f : smaller<uint32_t>(code, LARGEST + HAS_INFINITY);
        return (Bits)(code | (__float_as_uint(value) >> 24 & 0x80));
    }
    static DEVICE float round(float value) {
        return decode(encode(value));
    }
};

typedef Float8<3, 7, 0x7e, false> format_f8e4m3;
typedef Float8<2, 15, 0x7b, true> format_f8e5m2;
#endif

typedef Plain<int8_t, bool, bool> format_bool;
typedef Plain<int8_t, uint8_t, int32_t> format_u8;
typedef Plain<int8_t, int8_t, int32_t> format_i8;
typedef Plain<int16_t, uint16_t, int32_t> format_u16;
typedef Plain<int16_t, int16_t, int32_t> format_i16;
typedef Plain<int32_t, uint32_t, int64_t> format_u32;
typedef Plain<int32_t, int32_t, int32_t> format_i32;
typedef Plain<int64_t, uint64_t, uint64_t> format_u64;
typedef Plain<int64_t, int64_t, int64_t> format_i64;
typedef Plain<float, float, float> format_f32;
typedef Plain<double, double, double> format_f64;

template <int BYTES> struct Unsigned;
#define UNSIGNED(T) \
    template <> struct Unsigned<sizeof(T)> { typedef T Type; };
UNSIGNED(uint8_t) UNSIGNED(uint16_t) UNSIGNED(uint32_t) UNSIGNED(uint64_t)

// A whole vector in memory, as the widest words that its alignment allows.
template <class Bits> struct Packet {
    static constexpr int BYTES = LANES * sizeof(Bits);
    typedef typename Unsigned<(BYTES < 4 ? BYTES : 4)>::Type Word;
    alignas(BYTES < 16 ? BYTES : 16) Word words[BYTES / sizeof(Word)];
};

// The two dtypes that weights are streamed in take one instruction a lane this way, and two or more otherwise.
template <class Format> DEVICE auto unpack_lane(Format, Packet<typename Format::Bits> packet, int i) {
    return Format::decode(same_bits<Vector<typename Format::Bits>>(packet)[i]);
}

LAZY float unpack_lane(format_bf16, Packet<int16_t> packet, int i) {
    uint32_t word = packet.words[i / 2];
    return __uint_as_float(i % 2 ? word & 0xffff0000 : word << 16);
}

LAZY int32_t unpack_lane(format_i8, Packet<int8_t> packet, int i) {
    int32_t value;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(value) : "r"((uint32_t)packet.words[i / 4]), "r"(i % 4 * 0x1111 + 0x8880));
    return value;
}

template <class Format> struct Memory {
    typedef typename Format::Bits Bits;
    typedef Vector<typename Format::Value> Values;
    typedef typename Unsigned<sizeof(Bits)>::Type Raw;

    static DEVICE Values gather(const Bits *p, vi64 offsets, vbool where)
        LANEWISE(Values, Format::decode(where[i] ? p[offsets[i]] : 0))

    static DEVICE void scatter(Bits *p, vi64 offsets, Values values, vbool where) {
        EACH_LANE if (where[i]) p[offsets[i]] = Format::encode(values[i]);
    }

    static DEVICE vi64 steps(int64_t stride) LANEWISE(vi64, i * stride)

    static DEVICE Values load_aligned(const Bits *p, int n) {
        if (n < LANES)
            return gather(p, steps(1), first_lanes(n));
        Packet<Bits> packet = *(const Packet<Bits> *)p;
        LANEWISE(Values, unpack_lane(Format(), packet, i))
    }

    static DEVICE void store_aligned(Bits *p, Values values, int n) {
        if (n < LANES)
            return scatter(p, steps(1), values, first_lanes(n));
        Vector<Bits> bits;
        EACH_LANE bits.lane[i] = Format::encode(values[i]);
        *(Packet<Bits> *)p = same_bits<Packet<Bits>>(bits);
    }

    // By compare-and-swap on the word that holds the element.
    template <class Combine> static DEVICE void update(Bits *p, Values value, Combine combine) {
        typedef typename Unsigned<(sizeof(Bits) < 4 ? 4 : sizeof(Bits))>::Type Word;
        Word *word = (Word *)((uint64_t)p & ~(uint64_t)(sizeof(Word) - 1));
        int shift = 8 * (int)((uint64_t)p % sizeof(Word));
        for (Word seen = *(volatile Word *)word;;) {
            Values old = value;
            old.lane[0] = Format::decode(same_bits<Bits>((Raw)(seen >> shift)));
            Word fresh = (Word)same_bits<Raw>(Format::encode(combine(old, value)[0])) << shift;
            Word found = atomicCAS(word, seen, (seen & ~((Word)(Raw)-1 << shift)) | fresh);
            if (found == seen)
                return;
            seen = found;
        }
    }

    template <bool ADDS, class Combine>
    static DEVICE void atomic(Bits *p, vi64 offsets, Values values, vbool where, Combine combine) {
        EACH_LANE {
            Values value = values;
            value.lane[0] = values[i];
            if (!where[i])
                continue;
            if constexpr (!ADDS || sizeof(Bits) < 4)
                update(p + offsets[i], value, combine);
            else if constexpr (Bits(0.5) != 0)
                atomicAdd(p + offsets[i], values[i]);
            else
                atomicAdd((Raw *)p + offsets[i], (Raw)values[i]);
        }
    }
};

#define ATOMIC(name, ADDS, D, R) \
    LAZY void atomic_##name##_##D(format_##D::Bits *p, vi64 offsets, v##R values, vbool where) { \
        Memory<format_##D>::atomic<ADDS>(p, offsets, values, where, [](v##R a, v##R b) { return name##_##R(a, b); }); \
    }

#define DTYPE(D, R, Word, Bits, M) \
    LAZY Word bits_of_##D(v##R x) LANEWISE(Word, same_bits<M::Raw>(format_##D::encode(x[i]))) \
    LAZY v##R D##_of_bits(Word x) LANEWISE(v##R, format_##D::decode(same_bits<Bits>((M::Raw)x[i]))) \
    LAZY v##R load_one_##D(const Bits *p) { return splat_##R(format_##D::decode(*p)); } \
    LAZY v##R load_aligned_##D(const Bits *p, int n) { return M::load_aligned(p, n); } \
    LAZY v##R load_##D(const Bits *p, int n) { return M::gather(p, M::steps(1), first_lanes(n)); } \
    LAZY v##R load_masked_##D(const Bits *p, vbool where) { return M::gather(p, M::steps(1), where); } \
    LAZY v##R load_strided_##D(const Bits *p, int64_t stride, int n) { return M::gather(p, M::steps(stride), first_lanes(n)); } \
    LAZY v##R gather_##D(const Bits *p, vi64 offsets, vbool where) { return M::gather(p, offsets, where); } \
    LAZY void store_one_##D(Bits *p, v##R x) { *p = format_##D::encode(x[0]); } \
    LAZY void store_aligned_##D(Bits *p, v##R x, int n) { M::store_aligned(p, x, n); } \
    LAZY void store_##D(Bits *p, v##R x, int n) { M::scatter(p, M::steps(1), x, first_lanes(n)); } \
    LAZY void store_strided_##D(Bits *p, int64_t stride, v##R x, int n) { M::scatter(p, M::steps(stride), x, first_lanes(n)); } \
    LAZY void scatter_##D(Bits *p, vi64 offsets, v##R x, vbool where) { M::scatter(p, offsets, x, where); }

#define STORAGE_DTYPE(D, R, Word) DTYPE(D, R, Word, format_##D::Bits, Memory<format_##D>)
#define ARITHMETIC_DTYPE(D, R, Word) \
    STORAGE_DTYPE(D, R, Word) ATOMIC(add, true, D, R) ATOMIC(mul, false, D, R) ATOMIC(min, false, D, R) ATOMIC(max, false, D, R)

ARITHMETIC_DTYPE(bool, bool, vi32)
ARITHMETIC_DTYPE(u8, i32, vi32) ARITHMETIC_DTYPE(i8, i32, vi32)
ARITHMETIC_DTYPE(u16, i32, vi32) ARITHMETIC_DTYPE(i16, i32, vi32)
ARITHMETIC_DTYPE(u32, i64, vi32) ARITHMETIC_DTYPE(i32, i32, vi32)
ARITHMETIC_DTYPE(u64, u64, vi64) ARITHMETIC_DTYPE(i64, i64, vi64)
ARITHMETIC_DTYPE(f32, f32, vi32) ARITHMETIC_DTYPE(f64, f64, vi64)
STORAGE_DTYPE(f8e4m3, f32, vi32) STORAGE_DTYPE(f8e5m2, f32, vi32)
STORAGE_DTYPE(f16, f32, vi32) STORAGE_DTYPE(bf16, f32, vi32)

#define ROUNDING(D, R) LAZY v##R round_##D(v##R x) LANEWISE(v##R, format_##D::round(x[i]))
ROUNDING(u8, i32) ROUNDING(i8, i32) ROUNDING(u16, i32) ROUNDING(i16, i32) ROUNDING(u32, i64)
ROUNDING(f8e4m3, f32) ROUNDING(f8e5m2, f32) ROUNDING(f16, f32) ROUNDING(bf16, f32)
