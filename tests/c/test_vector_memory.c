// The prelude's loads, stores and bit casts. The elements lie against a page that cannot be touched.
#include "vector_harness.h"

typedef enum Shape { FIRST, WHOLE, ONE, MASKED, STRIDED, EVERY_OTHER, INDEXED } Shape;

// The arguments that follow the pointer, before and after a store's value.
static const struct {
    const char *load, *store, *before, *after;
} shapes[] = {
    [FIRST] = {"load", "store", "", ", n"},
    [WHOLE] = {"load", "store", "", ", LANES"},
    [ONE] = {"load_one", "store_one", "", ""},
    [MASKED] = {"load_masked", NULL, "", ", C(bool)"},
    [STRIDED] = {"load_strided", "store_strided", ", stride", ", n"},
    [EVERY_OTHER] = {"load_strided", NULL, ", 2", ", n"},
    [INDEXED] = {"gather", "scatter", ", B(i64)", ", C(bool)"},
};

// Which element each lane means.
typedef struct Access {
    int64_t offsets[MAX_LANES], stride, lowest, highest;
    bool active[MAX_LANES];
    int n;
} Access;

static const char *probe_name(Harness *harness, const char *what, Shape shape, Dtype dtype) {
    return arena_format(&harness->arena, "%s_%d_%s", what, shape, dtype_name(dtype));
}

static Dtype bits_type(Dtype dtype) {
    return dtype_bytes(dtype) == 8 ? DTYPE_I64 : DTYPE_I32;
}

static void add_probes(Harness *harness, Dtype dtype) {
    Arena *arena = &harness->arena;
    const char *name = dtype_name(dtype), *type = register_name(dtype), *bits = dtype_name(bits_type(dtype));
    for (Shape shape = FIRST; shape <= INDEXED; shape++) {
        const char *before = shapes[shape].before, *after = shapes[shape].after;
        add_probe(
            harness, probe_name(harness, "load", shape, dtype),
            arena_format(arena, "OUT(%s) = %s_%s(p%s%s)", type, shapes[shape].load, name, before, after));
        if (shapes[shape].store)
            add_probe(
                harness, probe_name(harness, "store", shape, dtype),
                arena_format(arena, "%s_%s(p%s, A(%s)%s)", shapes[shape].store, name, before, type, after));
    }
    add_probe(harness, probe_name(harness, "bits", WHOLE, dtype),
              arena_format(arena, "OUT(%s) = %s_of_bits(A(%s)); B(%s) = bits_of_%s(OUT(%s))", type, name,
                           bits, bits, name, type));
}

static Access random_access(Harness *harness, Shape shape, int trial) {
    Access access = {.stride = shape == STRIDED       ? trial % 7 - 2
                               : shape == EVERY_OTHER ? 2
                                                      : shape != ONE,
                     .n = shape == WHOLE || shape == ONE ? harness->lanes : 1 + trial / 2 % harness->lanes,
                     .lowest = INT64_MAX,
                     .highest = INT64_MIN};
    for (int lane = 0; lane < harness->lanes; lane++) {
        bool masked = shape == MASKED || shape == INDEXED;
        bool active =
            masked ? trial % 5 == 0 || lane == access.n - 1 || random_bits(harness) >> 63 : lane < access.n;
        int64_t anywhere = active ? (int64_t)(random_bits(harness) % 24) - 8 : INT64_C(1) << 44;
        int64_t offset = access.offsets[lane] = shape == INDEXED ? anywhere : lane * access.stride;
        access.active[lane] = active;
        access.lowest = active && offset < access.lowest ? offset : access.lowest;
        access.highest = active && offset > access.highest ? offset : access.highest;
    }
    return access;
}

static void check_access(Harness *harness, char *page, size_t page_bytes, Shape shape, Dtype dtype,
                         int trial) {
    Access access = random_access(harness, shape, trial);
    int64_t size = dtype_bytes(dtype),
            origin = trial % 2 ? (int64_t)page_bytes - (access.highest + 1) * size : -access.lowest * size;
    Operands operands;
    for (int lane = 0; lane < harness->lanes; lane++) {
        Scalar value = random_value(harness, dtype, true);
        set_lane(&operands.in[0], dtype, lane,
                 dtype_is_float(dtype) && isnan(value.real) ? (Scalar){0} : value);
        set_lane(&operands.in[1], DTYPE_I64, lane, (Scalar){.integer = access.offsets[lane]});
        set_lane(&operands.in[2], DTYPE_BOOL, lane, (Scalar){.integer = access.active[lane]});
        if (access.active[lane])
            memcpy(page + origin + access.offsets[lane] * size, &(uint64_t){random_bits(harness)},
                   (size_t)size);
    }

    const char *name = probe_name(harness, "load", shape, dtype);
    find_probe(harness, name)(&operands, page + origin, access.stride, access.n);
    for (int lane = 0; lane < harness->lanes; lane++) {
        Scalar expected = access.active[lane]
                              ? scalar_read(page + origin + access.offsets[lane] * size, dtype)
                              : (Scalar){0};
        if (!same_value(get_lane(&operands.out, dtype, lane), expected, dtype))
            fail_msg("%s is wrong in lane %d of trial %d", name, lane, trial);
    }
    if (!shapes[shape].store)
        return;

    char expected[page_bytes];
    memcpy(expected, page, page_bytes);
    for (int lane = 0; lane < (shape == ONE ? 1 : harness->lanes); lane++)
        if (access.active[lane])
            scalar_write(expected + origin + access.offsets[lane] * size, dtype,
                         get_lane(&operands.in[0], dtype, lane));
    name = probe_name(harness, "store", shape, dtype);
    find_probe(harness, name)(&operands, page + origin, access.stride, access.n);
    if (memcmp(page, expected, page_bytes) != 0)
        fail_msg("%s is wrong in trial %d", name, trial);
}

// Every pattern of 8 and 16 bits, and as many of the wider ones.
static void check_bits(Harness *harness, Dtype dtype) {
    Probe *probe = find_probe(harness, probe_name(harness, "bits", WHOLE, dtype));
    int size = dtype_bytes(dtype);
    for (int first = 0; first < (size == 1 ? 1 << 8 : 1 << 16); first += harness->lanes) {
        Operands operands;
        for (int lane = 0; lane < harness->lanes; lane++)
            set_lane(&operands.in[0], bits_type(dtype), lane,
                     size > 2 ? random_value(harness, bits_type(dtype), true)
                              : (Scalar){.integer = first + lane});
        probe(&operands, NULL, 0, 0);
        for (int lane = 0; lane < harness->lanes; lane++) {
            Scalar bits = get_lane(&operands.in[0], bits_type(dtype), lane),
                   value = scalar_read(&bits, dtype);
            assert_true(same_value(get_lane(&operands.out, dtype, lane), value, dtype));
            int64_t quiet = dtype == DTYPE_F16 && isnan(value.real) ? 0x200 : 0;
            assert_int_equal(get_lane(&operands.in[1], bits_type(dtype), lane).integer | quiet,
                             (dtype == DTYPE_BOOL ? value.integer : bits.integer) | quiet);
        }
    }
}

static void test_target(Harness *harness) {
    enum { TRIALS = 2 * 7 * MAX_LANES };
    FOR_EACH_DTYPE (dtype)
        add_probes(harness, dtype);
    compile_probes(harness);

    size_t page_bytes = (size_t)getpagesize();
    char *pages = mmap(NULL, 3 * page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
         *page = pages + page_bytes;
    assert_int_equal(mprotect(page, page_bytes, PROT_READ | PROT_WRITE), 0);
    memset(page, 0x5a, page_bytes);
    FOR_EACH_DTYPE (dtype) {
        for (Shape shape = FIRST; shape <= INDEXED; shape++)
            for (int trial = 0; trial < TRIALS; trial++)
                check_access(harness, page, page_bytes, shape, dtype, trial);
        check_bits(harness, dtype);
    }
    munmap(pages, 3 * page_bytes);
}

int main(void) {
    return run_on_each_target();
}
