// What the tests of the CPU routines share: operands in every form, a team of threads, and a check of each
// result against a reference. They use only the C library, so that they cross-compile as they are.
#ifndef BRAZE_TESTS_ROUTINES_HARNESS_H
#define BRAZE_TESTS_ROUTINES_HARNESS_H

#include "random.h"

#include "runtime/cpu/routines.h"
#include "runtime/cpu/tasks.h"

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define PICK(...) ((const int64_t[]){__VA_ARGS__})[random_below(COUNT(((const int64_t[]){__VA_ARGS__})))]
#define DESCRIBE(...) (void)snprintf(current.description, sizeof current.description, __VA_ARGS__)
#define REQUIRE(condition) require(condition, #condition, __LINE__)

enum { MOST_THREADS = 16, MOST_OPERANDS = 4, MOST_SCRATCH = 3 << 19, MOST_TEAM_SCRATCH = 1 << 18 };

typedef enum Form { BY_ROWS, BY_COLUMNS, SPACED, SAME_ROWS, FETCHED, FETCHED_TRANSPOSED, FORM_COUNT } Form;

typedef struct Array {
    int64_t batch, rows, columns, strides[3];
    void *data;
} Array;

static struct {
    const Target *target;
    braze_real real;
    char description[512];
    uint64_t random;
    Array operands[MOST_OPERANDS], result;
    // Tiles must be aligned within groups of this many columns.
    int64_t group_columns;
    unsigned char *finished;
    int64_t ended;
    void *scratch[MOST_THREADS], *team_scratch;
    bool refuse_scratch;
} current;

static inline void require(bool holds, const char *text, int line) {
    if (holds)
        return;
    printf("%s, float%d, %s: line %d: %s\n", current.target->name, current.real == BRAZE_REAL_F64 ? 64 : 32,
           current.description, line, text);
    (void)fflush(stdout);
    _Exit(1);
}

static inline int64_t random_below(int64_t limit) {
    return random_draw(&current.random, limit);
}

static inline int element_bytes(void) {
    return current.real == BRAZE_REAL_F64 ? 8 : 4;
}

static inline double epsilon(void) {
    return current.real == BRAZE_REAL_F64 ? DBL_EPSILON : FLT_EPSILON;
}

static inline void *allocate(int64_t count, int64_t bytes) {
    void *memory = calloc((size_t)larger(count * bytes, 1), 1);
    REQUIRE(memory != NULL);
    return memory;
}

static inline double read_element(const void *data, int64_t index) {
    return current.real == BRAZE_REAL_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

static inline void write_element(void *data, int64_t index, double value) {
    if (current.real == BRAZE_REAL_F64)
        ((double *)data)[index] = value;
    else
        ((float *)data)[index] = (float)value;
}

static inline int64_t offset_of(const Array *array, int64_t batch, int64_t row, int64_t column) {
    return batch * array->strides[0] + row * array->strides[1] + column * array->strides[2];
}

static inline double get(const Array *array, int64_t batch, int64_t row, int64_t column) {
    return read_element(array->data, offset_of(array, batch, row, column));
}

static inline void set(Array *array, int64_t batch, int64_t row, int64_t column, double value) {
    write_element(array->data, offset_of(array, batch, row, column), value);
}

// Random values between -1 and 1, in memory that ends with the last of them. Gaps hold NaN.
static inline Array random_array(int64_t batch, int64_t rows, int64_t columns, Form form) {
    int64_t gap = PICK(0, 0, 3);
    Array array = {batch, rows, columns, {0, form == SAME_ROWS ? 0 : columns + gap, 1}, NULL};
    if (form == BY_COLUMNS || form == SPACED) {
        array.strides[1] = form == SPACED ? 2 : 1;
        array.strides[2] = rows * array.strides[1] + gap;
    }
    array.strides[0] = rows * columns == 0 ? 0 : offset_of(&array, 0, rows - 1, columns - 1) + 1;
    array.data = allocate(batch * array.strides[0], element_bytes());
    memset(array.data, 255, (size_t)(batch * array.strides[0] * element_bytes()));
    for (int64_t b = 0; b < batch; b++)
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++)
                set(&array, b, i, j, (double)random_below(2000001) / 1e6 - 1);
    return array;
}

static inline void set_somewhere(Array *array, double value) {
    if (array->batch * array->rows * array->columns == 0)
        return;
    int64_t batch = random_below(array->batch), row = random_below(array->rows);
    set(array, batch, row, random_below(array->columns), value);
}

static inline void require_inside(const braze_tile *tile, int64_t batch, int64_t rows, int64_t columns) {
    REQUIRE(tile->batch >= 0 && tile->batch < batch);
    REQUIRE(tile->row >= 0 && tile->rows > 0 && tile->row + tile->rows <= rows);
    REQUIRE(tile->column >= 0 && tile->columns > 0 && tile->column + tile->columns <= columns);
}

static inline void fetch_from(const Array *array, const braze_tile *tile, bool transposed) {
    require_inside(tile, array->batch, transposed ? array->columns : array->rows,
                   transposed ? array->rows : array->columns);
    for (int64_t i = 0; i < tile->rows; i++) {
        for (int64_t j = 0; j < tile->columns; j++) {
            int64_t row = tile->row + i, column = tile->column + j;
            write_element(tile->data, i * tile->stride + j,
                          get(array, tile->batch, transposed ? column : row, transposed ? row : column));
        }
    }
}

#define DEFINE_ACCESS(slot)                                                               \
    static const void *locate_##slot(const braze_call *call, int64_t batch) {             \
        const Array *array = call->buffers[slot];                                         \
        return (const char *)array->data + batch * array->strides[0] * element_bytes();   \
    }                                                                                     \
    static void fetch_##slot(const braze_call *call, const braze_tile *tile) {            \
        fetch_from(call->buffers[slot], tile, false);                                     \
    }                                                                                     \
    static void fetch_transposed_##slot(const braze_call *call, const braze_tile *tile) { \
        fetch_from(call->buffers[slot], tile, true);                                      \
    }
DEFINE_ACCESS(0)
DEFINE_ACCESS(1)
DEFINE_ACCESS(2)
DEFINE_ACCESS(3)

// Makes `array` the operand in `slot`, and frees the one that was there.
static inline braze_operand install(int slot, Array array, Form form) {
    const void *(*const locate[])(const braze_call *, int64_t) = {locate_0, locate_1, locate_2, locate_3};
    braze_tile_function *const fetch[][MOST_OPERANDS] = {
        {fetch_0, fetch_1, fetch_2, fetch_3},
        {fetch_transposed_0, fetch_transposed_1, fetch_transposed_2, fetch_transposed_3}};
    free(current.operands[slot].data);
    current.operands[slot] = array;
    if (form == FETCHED || form == FETCHED_TRANSPOSED)
        return (braze_operand){.fetch = fetch[form == FETCHED_TRANSPOSED][slot],
                               .fetch_transposed = form == FETCHED_TRANSPOSED};
    return (braze_operand){
        .locate = locate[slot], .row_stride = array.strides[1], .column_stride = array.strides[2]};
}

static inline void finish(const braze_call *call, const braze_tile *tile) {
    (void)call;
    Array *result = &current.result;
    int64_t lanes = current.target->vector_bytes / 4, column = tile->column % current.group_columns;
    require_inside(tile, result->batch, result->rows, result->columns);
    REQUIRE(column % lanes == 0 && column + tile->columns <= current.group_columns);
    REQUIRE(tile->columns % lanes == 0 || column + tile->columns == current.group_columns);
    for (int64_t i = 0; i < tile->rows; i++) {
        for (int64_t j = 0; j < tile->columns; j++) {
            int64_t at = offset_of(result, tile->batch, tile->row + i, tile->column + j);
            current.finished[at]++;
            write_element(result->data, at, read_element(tile->data, i * tile->stride + j));
        }
    }
}

// Exactly the size asked for, and full of NaN.
static inline void *scratch(const braze_call *call, int64_t bytes) {
    REQUIRE(bytes <= MOST_SCRATCH);
    if (current.refuse_scratch)
        return NULL;
    free(current.scratch[call->thread]);
    REQUIRE(posix_memalign(&current.scratch[call->thread], 64, (size_t)bytes) == 0);
    return memset(current.scratch[call->thread], 255, (size_t)bytes);
}

static inline void *team_scratch(const braze_call *call, int64_t bytes) {
    (void)call;
    REQUIRE(bytes <= MOST_TEAM_SCRATCH);
    return current.team_scratch;
}

typedef void Routine(const braze_call *call, const void *description);

typedef struct Member {
    Routine *routine;
    const void *description;
    braze_call call;
    pthread_t thread;
} Member;

static inline void *run_member(void *argument) {
    Member *member = argument;
    member->routine(&member->call, member->description);
    return NULL;
}

// A team of three races for tasks. Any other takes turns, last thread first, as it may on a crowded machine.
static inline void run_team(Routine *routine, const void *description, int threads) {
    void *buffers[] = {&current.operands[0], &current.operands[1], &current.operands[2],
                       &current.operands[3]};
    int64_t finished = 0;
    braze_claims claims[MOST_THREADS] = {0};
    if (!current.team_scratch)
        current.team_scratch = allocate(MOST_TEAM_SCRATCH, 1);
    memset(current.team_scratch, 255, MOST_TEAM_SCRATCH);
    Member team[MOST_THREADS];
    for (int i = threads - 1; i >= 0; i--) {
        team[i] = (Member){routine, description,
                           .call = {buffers, NULL, routines_for(current.target), i, threads, claims, NULL,
                                    scratch, team_scratch, &finished}};
        if (threads == 3)
            REQUIRE(pthread_create(&team[i].thread, NULL, run_member, &team[i]) == 0);
        else
            run_member(&team[i]);
    }
    for (int i = 0; threads == 3 && i < threads; i++)
        REQUIRE(pthread_join(team[i].thread, NULL) == 0);
}

// Leaves the result in `current.result`, having checked that every team gives the same bits.
static inline void run_teams(Routine *routine, const void *description, int64_t batch, int64_t rows,
                             int64_t columns, int64_t group_columns) {
    int64_t count = batch * rows * columns;
    current.group_columns = group_columns;
    current.refuse_scratch = true;
    run_team(routine, description, 1);
    current.refuse_scratch = false;
    const int teams[] = {1, (int)PICK(2, 3, 5, MOST_THREADS)};
    for (int i = 0; i < COUNT(teams); i++) {
        void *previous = current.result.data;
        current.result =
            (Array){batch, rows, columns, {rows * columns, columns, 1}, allocate(count, element_bytes())};
        current.finished = allocate(count, 1);
        run_team(routine, description, teams[i]);
        for (int64_t at = 0; at < count; at++) {
            REQUIRE(current.finished[at] == 1);
            double now = read_element(current.result.data, at), before = i ? read_element(previous, at) : now;
            REQUIRE(now == before || (isnan(now) && isnan(before)));
        }
        free(current.finished);
        free(previous);
    }
}

static inline float *random_floats(int64_t count) {
    float *floats = allocate(count, sizeof *floats);
    for (int64_t i = 0; i < count; i++)
        floats[i] = (float)random_below(2001) / 500 - 2;
    return floats;
}

// Follows run_teams. Runs the routine again with a random ending in `slot`, a member of its description. Each
// element must then reach `finish`, or else be ended with exactly the expected bits.
static inline void check_ending(Routine *routine, const void *description, const braze_ending **slot) {
    const Array sums = current.result;
    if (current.real != BRAZE_REAL_F32)
        return;
    int64_t stride = sums.columns + PICK(0, 3), count = sums.batch * sums.rows * stride;
    float *before = random_floats(count), *result = allocate(count, sizeof *result);
    float *scales = random_floats(sums.columns), *shifts = random_floats(sums.columns);
    memcpy(result, before, (size_t)count * sizeof *result);
    braze_ending ending = {result,
                           random_below(2) ? scales : NULL,
                           random_below(2) ? shifts : NULL,
                           (const float *[]){NULL, before, result}[random_below(3)],
                           sums.rows * stride,
                           stride,
                           random_below(2) ? -INFINITY : 0,
                           random_below(2) ? INFINITY : 1};
    current.result.data = allocate(count, sizeof *result);
    current.finished = allocate(count, 1);
    *slot = &ending;
    run_team(routine, description, (int)PICK(1, 2, 3));
    *slot = NULL;
    for (int64_t at = 0; at < count; at++) {
        int64_t column = at % stride, dense = at / stride * sums.columns + column;
        float expected = before[at];
        if (column < sums.columns && !current.finished[dense]) {
            expected = fmaf(((float *)sums.data)[dense], ending.scales ? scales[column] : 1,
                            ending.shifts ? shifts[column] : 0) +
                       (ending.addends ? before[at] : 0);
            expected = expected < ending.low ? ending.low : expected > ending.high ? ending.high : expected;
            current.ended++;
        }
        REQUIRE(result[at] == expected || (isnan(result[at]) && isnan(expected)));
    }
    void *const used[] = {before, result, scales, shifts, current.finished, current.result.data};
    for (int i = 0; i < COUNT(used); i++)
        free(used[i]);
    current.result = sums;
}

// That check_ending has tested something, on the targets that use endings.
static inline void require_endings(void) {
    REQUIRE((current.ended > 0) == (current.real == BRAZE_REAL_F32 && current.target->id != TARGET_PORTABLE));
}

// `scale` is the size of the terms that were summed.
static inline void require_close(double actual, double expected, double scale) {
    bool close = isfinite(expected) ? fabs(actual - expected) <= 8 * epsilon() * scale
                                    : actual == expected || (isnan(actual) && isnan(expected));
    if (!close)
        printf("%.17g should be %.17g\n", actual, expected);
    REQUIRE(close);
}

// Runs `test` for both types on every target that runs here.
static inline void for_each_variant(void (*test)(void)) {
    for (int id = 0; id < TARGET_COUNT; id++) {
        current.target = target_get((TargetId)id);
        for (int wide = 0; wide < 2 && target_runs_here(current.target); wide++) {
            current.real = wide ? BRAZE_REAL_F64 : BRAZE_REAL_F32;
            current.random = (uint64_t)id * 2 + (uint64_t)wide;
            current.ended = 0;
            test();
        }
    }
}

#endif
