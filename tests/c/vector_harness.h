// Compiles small functions ("probes") on top of the prelude, as generated code is compiled, and runs them.
#ifndef BRAZE_TESTS_VECTOR_HARNESS_H
#define BRAZE_TESTS_VECTOR_HARNESS_H

#include "harness.h"
#include "random.h"

#include "compiler/toolchain.h"
#include "ir/scalar.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern const char cpu_prelude[];

enum { MAX_LANES = 16 };

typedef struct Register {
    alignas(8 * MAX_LANES) char bytes[8 * MAX_LANES];
} Register;

// A probe's statement reads A(R), B(R), C(R), p, stride and n, and assigns to OUT(R).
typedef struct Operands {
    Register out, in[3];
} Operands;

typedef void Probe(Operands *operands, void *p, int64_t stride, int n);

typedef struct Harness {
    Arena arena;
    const Target *target;
    int lanes;
    Text source;
    void *library;
    uint64_t random;
} Harness;

// ---- probes ----

static inline void add_probe(Harness *harness, const char *name, const char *statement) {
    text_print(&harness->source, "void probe_%s(char *operands, void *p, int64_t stride, int n) { %s; }\n",
               name, statement);
}

static inline Probe *find_probe(Harness *harness, const char *name) {
    Probe *probe = (Probe *)dlsym(harness->library, arena_format(&harness->arena, "probe_%s", name));
    assert_non_null(probe);
    return probe;
}

static inline void compile_probes(Harness *harness) {
    Text *object =
        toolchain_compile(&harness->arena, harness->target, &harness->source, 1, (Interruption){0});
    int file = memfd_create("probes", MFD_CLOEXEC);
    assert_int_equal(write(file, object->data, object->length), object->length);
    harness->library = dlopen(arena_format(&harness->arena, "/proc/self/fd/%d", file), RTLD_NOW);
    // The file stays open, so that the next library has another name.
    assert_non_null(harness->library);
}

// Defined by each test program.
static void test_target(Harness *harness);

static inline void start_test(void *context) {
    Harness *harness = context;
    harness->source = text_create(&harness->arena);
    text_print(&harness->source, "#define LANES %d\n%s\n", harness->lanes, cpu_prelude);
    const char *const names[] = {"OUT", "A", "B", "C"};
    for (int i = 0; i < COUNT_OF(names); i++)
        text_print(&harness->source, "#define %s(R) (*(v##R *)(operands + %zu))\n", names[i],
                   i * sizeof(Register));
    test_target(harness);
}

static inline void run_on_target(void **state) {
    Harness harness = {.target = *state, .random = 1};
    if (!target_runs_here(harness.target))
        skip();
    harness.lanes = harness.target->vector_bytes / 4;
    braze_status status;
    braze_code code = arena_try(&harness.arena, &status, start_test, &harness);
    arena_free(&harness.arena);
    if (code != BRAZE_OK)
        fail_msg("%s", status.message);
}

static inline int run_on_each_target(void) {
    struct CMUnitTest tests[TARGET_COUNT];
    for (int id = 0; id < TARGET_COUNT; id++) {
        const Target *target = target_get((TargetId)id);
        tests[id] = (struct CMUnitTest){target->name, run_on_target, NULL, NULL, (void *)target};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// ---- values ----

#define FOR_EACH_DTYPE(dtype) for (Dtype dtype = DTYPE_BOOL; dtype <= DTYPE_F64; dtype++)

static inline Dtype register_type(Dtype dtype) {
    if (dtype_is_float(dtype))
        return dtype_for_arithmetic(dtype);
    return dtype == DTYPE_U32                                  ? DTYPE_I64
           : dtype_is_integer(dtype) && dtype_bytes(dtype) < 4 ? DTYPE_I32
                                                               : dtype;
}

static inline const char *register_name(Dtype dtype) {
    return dtype_name(register_type(dtype));
}

static inline void set_lane(Register *to, Dtype dtype, int lane, Scalar value) {
    Dtype held = dtype == DTYPE_BOOL ? DTYPE_I32 : register_type(dtype);
    if (dtype == DTYPE_BOOL)
        value.integer = -value.integer;
    scalar_write(to->bytes + (ptrdiff_t)lane * dtype_bytes(held), held, value);
}

static inline Scalar get_lane(const Register *from, Dtype dtype, int lane) {
    Dtype held = dtype == DTYPE_BOOL ? DTYPE_I32 : register_type(dtype);
    Scalar value = scalar_read(from->bytes + (ptrdiff_t)lane * dtype_bytes(held), held);
    return dtype == DTYPE_BOOL ? (Scalar){.integer = -value.integer} : value;
}

// Bit for bit, except that all NaNs are alike.
static inline bool same_value(Scalar a, Scalar b, Dtype dtype) {
    return a.integer == b.integer || (dtype_is_float(dtype) && isnan(a.real) && isnan(b.real));
}

static inline uint64_t random_bits(Harness *harness) {
    uint64_t bits = random_step(&harness->random);
    return bits ^ bits >> 32;
}

enum { EDGE_COUNT = 64 };

// The values at which things go wrong, each followed by its negation.
static inline Scalar edge_value(Dtype dtype, int number) {
    // clang-format off
    static const double reals[EDGE_COUNT / 2] = {
        0, 0.5, 1, 1.5, 2, 2.5, 3, 255, 256, 448, 464, 465, 57344, 61440, 65504, 65520, 0x1p23 - 0.5, 0x1p31 - 128,
        0x1p31 - 0.5, 0x1p31, 0x1p32, 0x1p52 - 0.5, 0x1p63, 0x1.8p63, 0x1p64, 0x1.fffffep127, 0x1p1023, 0x1p-126,
        0x1p-149, 0x1p-1074, INFINITY, NAN};
    static const uint64_t integers[EDGE_COUNT / 2] = {
        0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 127, 128, 255, 256, 32767, 32768, 65535, (1 << 24) + 1,
        (1 << 30) - 1, 1 << 30, INT32_MAX, 1U << 31, UINT32_MAX, 1ULL << 32, (1ULL << 53) + 1,
        (1ULL << 60) + (1ULL << 36) + 1, INT64_MAX, 1ULL << 63};
    // clang-format on
    if (dtype_is_float(dtype))
        return scalar_cast((Scalar){.real = number % 2 ? -reals[number / 2] : reals[number / 2]}, DTYPE_F64,
                           dtype);
    uint64_t bits = number % 2 ? -integers[number / 2] : integers[number / 2];
    return scalar_cast((Scalar){.integer = (int64_t)bits}, DTYPE_I64, dtype);
}

// Any bit pattern if `wild`, else a value of ordinary size.
static inline Scalar random_value(Harness *harness, Dtype dtype, bool wild) {
    uint64_t bits = random_bits(harness);
    if (dtype == DTYPE_BOOL)
        return (Scalar){.integer = (int64_t)(bits >> 63)};
    if (wild)
        return scalar_read(&bits, dtype);
    return scalar_cast((Scalar){.real = ldexp((double)(int64_t)bits, -40 - (int)(bits % 25))}, DTYPE_F64,
                       dtype);
}

#endif
