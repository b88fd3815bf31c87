// Cutting a routine's work into tasks, and sharing them among the threads of a team.
#ifndef BRAZE_RUNTIME_CPU_TASKS_H
#define BRAZE_RUNTIME_CPU_TASKS_H

#include "braze/kernel.h"

#include <stdbool.h>
#include <stddef.h>

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t value, int64_t unit) {
    return (value + unit - 1) / unit;
}

static inline int64_t round_up(int64_t value, int64_t unit) {
    return divide_up(value, unit) * unit;
}

// Removes the lowest digit, in base `radix`, from `number` and returns it.
static inline int64_t take_digit(int64_t *number, int64_t radix) {
    if (radix == 1)
        return 0;
    int64_t digit = *number % radix;
    *number /= radix;
    return digit;
}

typedef struct Slice {
    int64_t start, count;
} Slice;

// A length in nearly equal parts, each of which starts at a multiple of `unit`.
typedef struct Cut {
    int64_t size, unit, parts;
} Cut;

// The fewest parts, one at least, none of which is longer than both `limit` and `unit`.
static inline Cut cut_at_most(int64_t size, int64_t unit, int64_t limit) {
    return (Cut){size, unit, size <= limit ? 1 : divide_up(divide_up(size, unit), larger(limit / unit, 1))};
}

static inline int64_t cut_longest(const Cut *cut) {
    return cut->parts == 1 ? cut->size : divide_up(divide_up(cut->size, cut->unit), cut->parts) * cut->unit;
}

Slice cut_part(const Cut *cut, int64_t index);

// Cuts `copies` equal rectangles finer, so that the threads finish soonest. A task is taken to cost
// rows * columns + row_cost * rows + column_cost * columns.
void cut_for_threads(Cut *rows, Cut *columns, int64_t copies, int threads, double row_cost,
                     double column_cost);

// The ending of the part of a result that starts at this element.
static inline braze_ending ending_at(braze_ending ending, int64_t batch, int64_t row, int64_t column) {
    int64_t offset = batch * ending.batch_stride + row * ending.stride + column;
    ending.result += offset;
    ending.addends = ending.addends ? ending.addends + offset : NULL;
    ending.scales = ending.scales ? ending.scales + column : NULL;
    ending.shifts = ending.shifts ? ending.shifts + column : NULL;
    return ending;
}

// One thread's place among the tasks of a step. Each thread has a share of consecutive tasks, so from step to
// step it mostly reads the rows that it wrote. Having done those, it helps others from the far end of theirs.
typedef struct Tasks {
    const braze_call *call;
    int64_t total, grain, next, end;
    // How many shares it has found empty, its own being the first.
    int emptied;
} Tasks;

Tasks tasks_begin(const braze_call *call, int64_t total);
// Takes a task that no other thread will get. False when none is left.
bool tasks_claim(Tasks *tasks, int64_t *task);

#endif
