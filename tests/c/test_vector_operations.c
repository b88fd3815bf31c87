// The prelude's operations and casts, against ir/scalar.h.
#include "vector_harness.h"

// What generated code does to keep a register to the values of its dtype.
static const char *rounded(Harness *harness, Dtype dtype, const char *value) {
    return dtype == register_type(dtype)
               ? value
               : arena_format(&harness->arena, "round_%s(%s)", dtype_name(dtype), value);
}

static const char *probe_name(Harness *harness, const char *what, Dtype dtype) {
    return arena_format(&harness->arena, "%s_%s", what, dtype_name(dtype));
}

static void expect_lane(const char *name, const Operands *operands, Dtype dtype, int lane, Scalar expected,
                        const Scalar *arguments) {
    Scalar actual = get_lane(&operands->out, dtype, lane);
    if (!same_value(actual, expected, dtype))
        fail_msg("%s of %" PRIx64 " and %" PRIx64 " gives %" PRIx64 ", not %" PRIx64, name,
                 arguments[0].integer, arguments[1].integer, actual.integer, expected.integer);
}

// ---- operations ----

// A special function is one piece of code for kernels and the interpreter alike.
static bool is_exact(Op op, Dtype dtype) {
    return op_accepts(op, dtype) && !op_is_special(op) &&
           !(dtype == DTYPE_F32 && op >= OP_EXP && op <= OP_LOG1P);
}

static void add_operation(Harness *harness, Op op, Dtype dtype) {
    const char *type = register_name(dtype);
    Text call = text_create(&harness->arena);
    text_print(&call, "%s_%s", op_info(op)->name, type);
    for (int i = 0; i < op_info(op)->arity; i++)
        text_print(&call, "%s%c(%s)", i ? ", " : "(", 'A' + i, type);
    text_print(&call, ")");
    Dtype result = op_is_comparison(op) ? DTYPE_BOOL : dtype;
    add_probe(harness, probe_name(harness, op_info(op)->name, dtype),
              arena_format(&harness->arena, "OUT(%s) = %s", register_name(result),
                           rounded(harness, result, call.data)));
}

static Scalar expected_result(const Harness *harness, Op op, Dtype dtype, const Scalar *arguments) {
#ifndef __aarch64__
    if (op == OP_FMA && harness->target->id == TARGET_PORTABLE)
        return scalar_apply(OP_ADD, dtype, (Scalar[]){scalar_apply(OP_MUL, dtype, arguments), arguments[2]});
#endif
    (void)harness;
    return scalar_apply(op, dtype, arguments);
}

static void check_operation(Harness *harness, Op op, Dtype dtype) {
    enum { PAIRS = EDGE_COUNT * EDGE_COUNT };
    const char *name = probe_name(harness, op_info(op)->name, dtype);
    Probe *probe = find_probe(harness, name);
    // Every pair of edge values, then as many ordinary values, then as many bit patterns.
    for (int first = 0; first < 3 * PAIRS; first += harness->lanes) {
        Operands operands;
        Scalar arguments[MAX_LANES][3];
        for (int lane = 0; lane < harness->lanes; lane++)
            for (int i = 0, number = first + lane; i < 3; i++, number /= EDGE_COUNT) {
                arguments[lane][i] = first < PAIRS && i < 2
                                         ? edge_value(dtype, number % EDGE_COUNT)
                                         : random_value(harness, dtype, first >= 2 * PAIRS);
                // libm may treat a signalling NaN differently, and scalar_apply quiets it on the way there.
                if (dtype_is_float(dtype) && isnan(arguments[lane][i].real))
                    arguments[lane][i].real = copysign(NAN, arguments[lane][i].real);
                set_lane(&operands.in[i], dtype, lane, arguments[lane][i]);
            }
        probe(&operands, NULL, 0, 0);
        for (int lane = 0; lane < harness->lanes; lane++)
            expect_lane(name, &operands, op_is_comparison(op) ? DTYPE_BOOL : dtype, lane,
                        expected_result(harness, op, dtype, arguments[lane]), arguments[lane]);
    }
}

// ---- casts ----

static const char *cast_name(Harness *harness, Dtype from, Dtype to) {
    return arena_format(&harness->arena, "%s_from_%s", dtype_name(to), dtype_name(from));
}

static void add_cast(Harness *harness, Dtype from, Dtype to) {
    const char *source = register_name(from), *result = register_name(to);
    const char *value = register_type(from) == register_type(to)
                            ? arena_format(&harness->arena, "A(%s)", source)
                            : arena_format(&harness->arena, "%s_from_%s(A(%s))", result, source, source);
    add_probe(harness, cast_name(harness, from, to),
              arena_format(&harness->arena, "OUT(%s) = %s", result, rounded(harness, to, value)));
}

static void check_cast(Harness *harness, Dtype from, Dtype to) {
    enum { RANDOM_COUNT = 1 << 13, TIE_COUNT = 3 << 20 };
    const char *name = cast_name(harness, from, to);
    Probe *probe = find_probe(harness, name);
    bool narrows = from == DTYPE_F32 && dtype_is_float(to) && dtype_bytes(to) < 4;
    for (int first = 0; first < RANDOM_COUNT + (narrows ? TIE_COUNT : 0); first += harness->lanes) {
        Operands operands;
        Scalar values[MAX_LANES + 1] = {0};
        for (int lane = 0, number = first; lane < harness->lanes; lane++, number++) {
            // Every value of a narrow float, every tie between two, and the float32 on either side.
            uint32_t near_tie = ((uint32_t)number / 3 << 12) + (uint32_t)number % 3 - 1;
            values[lane] = number < EDGE_COUNT     ? edge_value(from, number)
                           : number < RANDOM_COUNT ? random_value(harness, from, number % 2)
                                                   : scalar_read(&near_tie, DTYPE_F32);
            set_lane(&operands.in[0], from, lane, values[lane]);
        }
        probe(&operands, NULL, 0, 0);
        for (int lane = 0; lane < harness->lanes; lane++)
            expect_lane(name, &operands, to, lane, scalar_cast(values[lane], from, to), values + lane);
    }
}

// ---- across lanes ----

static const Op reductions[] = {OP_ADD, OP_MUL, OP_MIN, OP_MAX};

static const char *reduction_name(Harness *harness, Op op, Dtype dtype) {
    return arena_format(&harness->arena, "reduce_%s_%s", op_info(op)->name, dtype_name(dtype));
}

static void add_lane_functions(Harness *harness, Dtype dtype) {
    const char *type = dtype_name(dtype);
    for (int i = 0; i < COUNT_OF(reductions); i++) {
        const char *name = reduction_name(harness, reductions[i], dtype);
        add_probe(harness, name, arena_format(&harness->arena, "OUT(%s) = %s(A(%s))", type, name, type));
    }
    add_probe(harness, probe_name(harness, "select", dtype),
              arena_format(&harness->arena, "OUT(%s) = select_%s(C(bool), A(%s), splat_%s(B(%s)[0]))", type,
                           type, type, type, type));
}

// One lane at a time stands out. The values are small, so that the order of a float sum does not matter.
static void check_reduction(Harness *harness, Op op, Dtype dtype) {
    const double others[] = {0, 1, 1, 2, 2, -1}, outliers[] = {1, 0, 5, -7, NAN, INFINITY};
    const char *name = reduction_name(harness, op, dtype);
    for (int i = 0; i < COUNT_OF(others) * harness->lanes; i++) {
        Operands operands;
        Scalar pair[2] = {scalar_identity(op, dtype)};
        for (int lane = 0; lane < harness->lanes; lane++) {
            const double *values = lane == i % harness->lanes ? outliers : others;
            pair[1] = scalar_cast((Scalar){.real = values[i / harness->lanes]}, DTYPE_F64, dtype);
            set_lane(&operands.in[0], dtype, lane, pair[1]);
            pair[0] = scalar_apply(op, dtype, pair);
        }
        find_probe(harness, name)(&operands, NULL, 0, 0);
        for (int lane = 0; lane < harness->lanes; lane++)
            expect_lane(name, &operands, dtype, lane, pair[0], pair);
    }
}

static void check_select_and_splat(Harness *harness, Dtype dtype) {
    const char *name = probe_name(harness, "select", dtype);
    for (int edge = 0; edge < EDGE_COUNT; edge++) {
        Operands operands = {0};
        set_lane(&operands.in[1], dtype, 0, edge_value(dtype, edge));
        for (int lane = 0; lane < harness->lanes; lane++) {
            set_lane(&operands.in[0], dtype, lane, random_value(harness, dtype, true));
            set_lane(&operands.in[2], DTYPE_BOOL, lane, random_value(harness, DTYPE_BOOL, true));
        }
        find_probe(harness, name)(&operands, NULL, 0, 0);
        for (int lane = 0; lane < harness->lanes; lane++) {
            Scalar choices[] = {edge_value(dtype, edge), get_lane(&operands.in[0], dtype, lane)};
            expect_lane(name, &operands, dtype, lane,
                        choices[get_lane(&operands.in[2], DTYPE_BOOL, lane).integer], choices);
        }
    }
}

static void check_lane_numbers(Harness *harness) {
    for (int n = 0; n <= harness->lanes; n++) {
        Operands operands;
        int any = -1;
        find_probe(harness, "lane_numbers")(&operands, &any, 0, n);
        assert_int_equal(any, n < harness->lanes);
        for (int lane = 0; lane < harness->lanes; lane++) {
            assert_int_equal(get_lane(&operands.out, DTYPE_BOOL, lane).integer, lane < n);
            assert_int_equal(get_lane(&operands.in[0], DTYPE_I64, lane).integer, lane);
        }
    }
}

static void check_index_functions(Harness *harness) {
    const Op ops[] = {OP_FLOORDIV, OP_MOD, OP_MIN, OP_MAX};
    Probe *probe = find_probe(harness, "indices");
    for (int i = 0; i < EDGE_COUNT * EDGE_COUNT; i++) {
        Scalar arguments[] = {edge_value(DTYPE_I64, i / EDGE_COUNT), edge_value(DTYPE_I64, i % EDGE_COUNT)};
        int64_t results[COUNT_OF(ops)] = {arguments[0].integer};
        probe(NULL, results, arguments[1].integer, 0);
        for (int j = 0; j < COUNT_OF(ops); j++)
            assert_int_equal(results[j], scalar_apply(ops[j], DTYPE_INDEX, arguments).integer);
    }
}

static void test_target(Harness *harness) {
    FOR_EACH_DTYPE (dtype) {
        for (Op op = 0; op_is_scalar(op); op++)
            if (is_exact(op, dtype))
                add_operation(harness, op, dtype);
        if (dtype != register_type(dtype))
            continue;
        FOR_EACH_DTYPE (to)
            add_cast(harness, dtype, to);
        add_lane_functions(harness, dtype);
    }
    add_probe(harness, "lane_numbers",
              "OUT(bool) = first_lanes(n); A(i64) = iota_i64(); *(int *)p = any_lane(iota_i32() == n)");
    add_probe(
        harness, "indices",
        "int64_t *out = p, a = out[0]; out[0] = floordiv_index(a, stride); out[1] = mod_index(a, stride);"
        "out[2] = min_index(a, stride); out[3] = max_index(a, stride)");
    compile_probes(harness);

    FOR_EACH_DTYPE (dtype) {
        for (Op op = 0; op_is_scalar(op); op++)
            if (is_exact(op, dtype))
                check_operation(harness, op, dtype);
        if (dtype != register_type(dtype))
            continue;
        FOR_EACH_DTYPE (to)
            check_cast(harness, dtype, to);
        for (int i = 0; i < COUNT_OF(reductions); i++)
            check_reduction(harness, reductions[i], dtype);
        check_select_and_splat(harness, dtype);
    }
    check_lane_numbers(harness);
    check_index_functions(harness);
}

int main(void) {
    return run_on_each_target();
}
