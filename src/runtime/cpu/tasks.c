#include "runtime/cpu/tasks.h"

// With this many tasks for each thread, one that is held up delays the team very little.
enum { TASKS_PER_THREAD = 8 };
// Looking into a share costs a cache miss.
enum { MOST_SHARES_VISITED = 8 };

Slice cut_part(const Cut *cut, int64_t index) {
    if (cut->parts == 1)
        return (Slice){0, cut->size};
    int64_t units = divide_up(cut->size, cut->unit);
    // The longer parts lie among the shorter, so that every thread's share of them is about as large.
    int64_t start = index * units / cut->parts * cut->unit;
    int64_t end = (index + 1) * units / cut->parts * cut->unit;
    return (Slice){start, smaller(end, cut->size) - start};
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

// In grains.
static Slice share_of(const Tasks *tasks, int thread) {
    return cut_part(&(Cut){divide_up(tasks->total, tasks->grain), 1, tasks->call->threads}, thread);
}

static void take_grain(Tasks *tasks, int64_t grain) {
    tasks->next = grain * tasks->grain;
    tasks->end = smaller(tasks->next + tasks->grain, tasks->total);
}

// A share's first grain is its owner's without asking. That spares an atomic operation, and a thread that
// claims ahead in order to prefetch cannot leave another with nothing.
Tasks tasks_begin(const braze_call *call, int64_t total) {
    if (call->threads == 1)
        return (Tasks){call, total, total, 0, total, .emptied = 1};
    Tasks tasks = {call, total, .grain = larger(total / call->threads / TASKS_PER_THREAD / 2, 1)};
    Slice share = share_of(&tasks, call->thread);
    if (share.count > 0)
        take_grain(&tasks, share.start);
    return tasks;
}

// A counter holds the claims from the front in its low half, and those from the back in its high half.
static bool claim_grain(Tasks *tasks) {
    const braze_call *call = tasks->call;
    for (; tasks->emptied < smaller(call->threads, MOST_SHARES_VISITED); tasks->emptied++) {
        int owner = (call->thread + tasks->emptied) % call->threads;
        Slice share = share_of(tasks, owner);
        if (share.count <= 1)
            continue;
        bool own = tasks->emptied == 0;
        int64_t claims =
            __atomic_fetch_add(&call->claims[owner].count, own ? 1 : 1LL << 32, __ATOMIC_RELAXED);
        int64_t front = 1 + (claims & UINT32_MAX), back = claims >> 32;
        if (front + back < share.count) {
            take_grain(tasks, share.start + (own ? front : share.count - 1 - back));
            return true;
        }
    }
    return false;
}

bool tasks_claim(Tasks *tasks, int64_t *task) {
    if (tasks->next >= tasks->end && !claim_grain(tasks))
        return false;
    *task = tasks->next++;
    return true;
}
