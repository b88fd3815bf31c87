#include "runtime/cpu/tasks.h"

// With this many tasks for each thread, one that is held up delays the team very little.
enum { TASKS_PER_THREAD = 8 };

Span cut_part(const Cut *cut, int64_t index) {
    if (cut->parts == 1)
        return (Span){0, cut->size};
    int64_t units = divide_up(cut->size, cut->unit);
    int64_t each = units / cut->parts, longer = units % cut->parts;
    int64_t start = (index * each + smaller(index, longer)) * cut->unit;
    return (Span){start, smaller((each + (index < longer)) * cut->unit, cut->size - start)};
}

void cut_for_threads(Cut *rows, Cut *columns, int64_t copies, int threads, double row_cost,
                     double column_cost) {
    if (threads == 1 || copies * rows->parts * columns->parts >= (int64_t)threads * TASKS_PER_THREAD)
        return;
    const Cut coarse_rows = *rows, coarse_columns = *columns;
    int64_t row_units = divide_up(rows->size, rows->unit),
            column_units = divide_up(columns->size, columns->unit);
    double best = __builtin_inf();
    for (int64_t rounds = 1; rounds <= TASKS_PER_THREAD; rounds *= 2) {
        int64_t wanted = divide_up(rounds * threads, copies);
        int64_t most_rows = larger(smaller(wanted, row_units), coarse_rows.parts);
        for (Cut r = coarse_rows, c = coarse_columns; r.parts <= most_rows; r.parts += 1 + r.parts / 4) {
            c.parts = larger(smaller(larger(wanted / r.parts, 1), column_units), coarse_columns.parts);
            double height = (double)cut_longest(&r), width = (double)cut_longest(&c);
            // Threads do not keep in step: expect to wait for a share of someone's last task.
            double waves = (double)divide_up(copies * r.parts * c.parts, threads) + 0.2;
            double time = waves * (height * width + row_cost * height + column_cost * width);
            if (time < best) {
                best = time;
                *rows = r;
                *columns = c;
            }
        }
    }
}

// A thread's first tasks are fixed by its number. That spares an atomic operation, and a thread that
// claims ahead in order to prefetch cannot leave another with nothing.
Tasks tasks_begin(const braze_call *call, int64_t total) {
    int64_t grain = call->threads == 1 ? total : larger(total / call->threads / TASKS_PER_THREAD / 2, 1);
    int64_t first = call->thread * grain;
    return (Tasks){call, total, grain, first, smaller(first + grain, total)};
}

bool tasks_claim(Tasks *tasks, int64_t *task) {
    if (tasks->next >= tasks->end) {
        int64_t fixed = tasks->call->threads * tasks->grain;
        if (fixed >= tasks->total)
            return false;
        tasks->next = fixed + __atomic_fetch_add(tasks->call->next_task, tasks->grain, __ATOMIC_RELAXED);
        tasks->end = smaller(tasks->next + tasks->grain, tasks->total);
        if (tasks->next >= tasks->end)
            return false;
    }
    *task = tasks->next++;
    return true;
}
