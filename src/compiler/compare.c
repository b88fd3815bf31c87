// The rule of torch._dynamo.utils.same, with NaNs equal and the larger multipliers for small tensors. It is
// stricter on sizes and integers, and in that one NaN or infinity does not excuse the other elements.
#include "braze/compare.h"

#include "base/text.h"
#include "ir/scalar.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

// A finite result this near the exact one is better than eager's NaN or overflow.
static const double LOOSE = 0.04;

typedef struct Comparison {
    Arena arena;
    const braze_tensor *actual, *expected, *exact;
    double tolerance;
    int64_t count, differing;
    // Of the elements that differ, the one that does most.
    int64_t worst;
    double worst_gap;
    // Sums of squared distances from `exact`, where it and `expected` are finite.
    double actual_error, expected_error;
    bool expected_has_nan, far_from_exact, wrong_where_not_finite;
} Comparison;

static Scalar element(const braze_tensor *tensor, int64_t position) {
    int64_t offset = 0;
    for (int i = tensor->rank - 1; i >= 0 && position; i--) {
        offset += position % tensor->sizes[i] * tensor->strides[i];
        position /= tensor->sizes[i];
    }
    Dtype dtype = (Dtype)tensor->dtype;
    return scalar_read((const char *)tensor->data + offset * dtype_bytes(dtype), dtype);
}

static bool is_close(double actual, double expected, double tolerance) {
    if (!isfinite(actual) || !isfinite(expected))
        return actual == expected || (isnan(actual) && isnan(expected));
    return fabs(actual - expected) <= tolerance * (1 + fabs(actual));
}

static void note_difference(Comparison *comparison, int64_t position, double gap) {
    gap = isnan(gap) ? INFINITY : gap;
    if (!comparison->differing++ || gap > comparison->worst_gap) {
        comparison->worst = position;
        comparison->worst_gap = gap;
    }
}

static void compare_floats(Comparison *comparison, int64_t position) {
    double actual = element(comparison->actual, position).real;
    double expected = element(comparison->expected, position).real;
    bool agrees = is_close(actual, expected, comparison->tolerance);
    if (!agrees)
        note_difference(comparison, position, fabs(actual - expected));
    if (!comparison->exact)
        return;
    double exact = element(comparison->exact, position).real;
    bool near_exact = !isnan(exact) && is_close(actual, exact, LOOSE);
    comparison->expected_has_nan |= isnan(expected);
    comparison->far_from_exact |= !near_exact;
    // A mask that is filled with its dtype's lowest number has quite another in float64.
    bool in_range = comparison->actual->dtype == BRAZE_FLOAT64 ? isfinite(exact) : fabs(exact) <= FLT_MAX;
    if (isfinite(expected) && in_range) {
        comparison->actual_error += (actual - exact) * (actual - exact);
        comparison->expected_error += (expected - exact) * (expected - exact);
    } else {
        comparison->wrong_where_not_finite |= !agrees && !near_exact;
    }
}

// Noise weighs more in the error of a small tensor, of a 1x1 image and of a 16-bit float.
static int multiplier(const Comparison *comparison) {
    const braze_tensor *tensor = comparison->actual;
    if (comparison->count < 1000)
        return comparison->count <= 10 ? 10 : 8;
    bool is_pixel = tensor->rank == 4 && tensor->sizes[2] == 1 && tensor->sizes[3] == 1;
    return is_pixel || comparison->tolerance >= 0.02 || braze_dtype_bytes(tensor->dtype) == 2 ? 3 : 2;
}

static const char *list_text(Arena *arena, const int64_t *numbers, int count) {
    Text text = text_create(arena);
    for (int i = 0; i < count; i++)
        text_print(&text, "%s%" PRId64, i ? ", " : "", numbers[i]);
    return arena_format(arena, "[%s]", text.data);
}

static const char *element_text(Arena *arena, const braze_tensor *tensor, int64_t position) {
    Scalar value = element(tensor, position);
    if (dtype_is_float((Dtype)tensor->dtype))
        return arena_format(arena, "%.7g", value.real);
    return tensor->dtype == BRAZE_UINT64 ? arena_format(arena, "%" PRIu64, (uint64_t)value.integer)
                                         : arena_format(arena, "%" PRId64, value.integer);
}

static _Noreturn void fail(Comparison *comparison, const char *more) {
    Arena *arena = &comparison->arena;
    const braze_tensor *actual = comparison->actual;
    int64_t index[BRAZE_MAX_RANK], rest = comparison->worst;
    for (int i = actual->rank - 1; i >= 0; i--) {
        index[i] = rest % actual->sizes[i];
        rest /= actual->sizes[i];
    }
    arena_fail(arena, BRAZE_ASSERTION_FAILED,
               "%" PRId64 " of %" PRId64 " elements differ, most at %s: %s instead of %s%s",
               comparison->differing, comparison->count, list_text(arena, index, actual->rank),
               element_text(arena, actual, comparison->worst),
               element_text(arena, comparison->expected, comparison->worst), more);
}

static void judge_by_exact(Comparison *comparison) {
    if (comparison->expected_has_nan && !comparison->far_from_exact)
        return;
    double actual = sqrt(comparison->actual_error / (double)comparison->count);
    double expected = sqrt(comparison->expected_error / (double)comparison->count);
    if (comparison->wrong_where_not_finite || !isfinite(actual))
        fail(comparison, "");
    int times = multiplier(comparison);
    if (actual > times * expected + comparison->tolerance / 10)
        fail(comparison,
             arena_format(
                 &comparison->arena,
                 "; the RMS error against float64 is %.3g, more than %d times the expected result's %.3g",
                 actual, times, expected));
}

static bool have_equal_sizes(const braze_tensor *a, const braze_tensor *b) {
    return a->rank == b->rank && memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes) == 0;
}

// Returns the number of elements.
static int64_t check_tensor(Arena *arena, const braze_tensor *tensor) {
    bool valid = (unsigned)tensor->dtype < BRAZE_OPAQUE && (unsigned)tensor->rank <= BRAZE_MAX_RANK;
    int64_t count = 1;
    for (int i = 0; valid && i < tensor->rank; i++)
        valid = tensor->sizes[i] >= 0 && !__builtin_mul_overflow(count, tensor->sizes[i], &count);
    if (!valid || (count && !tensor->data))
        arena_fail(arena, BRAZE_INVALID_ARGUMENT,
                   "a tensor to compare has no data, or a bad dtype, rank or size");
    return count;
}

static void check_types(Comparison *comparison) {
    Arena *arena = &comparison->arena;
    const braze_tensor *actual = comparison->actual, *expected = comparison->expected,
                       *exact = comparison->exact;
    comparison->count = check_tensor(arena, actual);
    check_tensor(arena, expected);
    if (exact)
        check_tensor(arena, exact);
    if (!(comparison->tolerance >= 0))
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "the tolerance is %g, but cannot be negative",
                   comparison->tolerance);
    if (actual->dtype != expected->dtype)
        arena_fail(arena, BRAZE_ASSERTION_FAILED, "the dtype is %s instead of %s",
                   braze_dtype_name(actual->dtype), braze_dtype_name(expected->dtype));
    if (!have_equal_sizes(actual, expected))
        arena_fail(arena, BRAZE_ASSERTION_FAILED, "the sizes are %s instead of %s",
                   list_text(arena, actual->sizes, actual->rank),
                   list_text(arena, expected->sizes, expected->rank));
    if (exact && dtype_is_float((Dtype)actual->dtype) &&
        (exact->dtype != BRAZE_FLOAT64 || !have_equal_sizes(exact, expected)))
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "the exact result is %s %s, but must be float64 %s",
                   braze_dtype_name(exact->dtype), list_text(arena, exact->sizes, exact->rank),
                   list_text(arena, expected->sizes, expected->rank));
}

static double default_tolerance(const Comparison *comparison) {
    braze_dtype dtype = comparison->exact ? BRAZE_FLOAT32 : comparison->actual->dtype;
    return dtype == BRAZE_BFLOAT16 ? 2e-2 : dtype == BRAZE_FLOAT16 ? 2e-3 : 1e-4;
}

static void compare(void *context) {
    Comparison *comparison = context;
    check_types(comparison);
    if (!comparison->exact && comparison->expected->dtype == BRAZE_FLOAT64)
        comparison->exact = comparison->expected;
    if (comparison->tolerance == 0)
        comparison->tolerance = default_tolerance(comparison);
    bool is_float = dtype_is_float((Dtype)comparison->actual->dtype);
    for (int64_t i = 0; i < comparison->count; i++) {
        if (is_float) {
            compare_floats(comparison, i);
            continue;
        }
        int64_t actual = element(comparison->actual, i).integer,
                expected = element(comparison->expected, i).integer;
        if (actual != expected)
            note_difference(comparison, i, fabs((double)actual - (double)expected));
    }
    if (comparison->differing && is_float && comparison->exact)
        judge_by_exact(comparison);
    else if (comparison->differing)
        fail(comparison, "");
}

braze_code braze_compare(const braze_tensor *actual, const braze_tensor *expected, const braze_tensor *exact,
                         double tolerance, braze_status *status) {
    Comparison comparison = {.actual = actual, .expected = expected, .exact = exact, .tolerance = tolerance};
    braze_code code = arena_try(&comparison.arena, status, compare, &comparison);
    arena_free(&comparison.arena);
    return code;
}
