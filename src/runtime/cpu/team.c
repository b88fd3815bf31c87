// One OpenMP region spans all the steps, so the threads are PyTorch's own and are woken once.
#include "runtime/cpu/team.h"

#include "base/target.h"
#include "runtime/cpu/chain.h"

#include <omp.h>
#include <string.h>

enum {
    // Less work than this is over before other threads would have fetched its data.
    SHARED_WORK = 1 << 17,
    NO_SCRATCH = -1,
};

typedef struct Member {
    braze_call call;
    Block *scratch, *team_scratch;
} Member;

static void *reserve(const braze_call *call, Block *block, int64_t bytes) {
    void *memory = block_reserve(block, bytes);
    if (!memory)
        __atomic_store_n(call->fault, NO_SCRATCH, __ATOMIC_RELAXED);
    return memory;
}

static void *thread_scratch(const braze_call *call, int64_t bytes) {
    return reserve(call, ((const Member *)call)->scratch, bytes);
}

static void *team_scratch(const braze_call *call, int64_t bytes) {
    void *memory;
#pragma omp critical(braze_team_scratch)
    memory = reserve(call, ((const Member *)call)->team_scratch, bytes);
    return memory;
}

static bool is_shared(const Team *team, int step) {
    return team->sizes[team->program->steps.items[step].work] >= SHARED_WORK;
}

// Only if all of it is among the steps to run.
static bool run_chain(Team *team, const braze_call *call, int first, int end) {
    const ProgramStep *steps = team->program->steps.items;
    int last = first + steps[first].chained;
    if (last >= end)
        return false;
    ChainStep chain[MOST_CHAIN_STEPS];
    for (int i = first; i <= last; i++)
        chain[i - first] = (ChainStep){team->kernels[i], team->arguments + steps[i].writes.first,
                                       steps[i].writes.count + steps[i].reads.count, &team->states[i].fault};
    const Target *target = target_get((TargetId)team->program->header.target);
    return chain_run(call, chain, last + 1 - first, target->cache_bytes / 2);
}

static void run_steps(Team *team, int begin, int end, int thread, int threads) {
    Member member = {{.symbols = team->symbols,
                      .routines = team->routines,
                      .thread = thread,
                      .scratch = thread_scratch,
                      .team_scratch = team_scratch},
                     &team->workspace->thread_scratch[thread],
                     &team->workspace->team_scratch};
    int turn = 0;
    for (int i = begin; i < end; i++) {
        bool shared = is_shared(team, i);
        member.call.buffers = team->arguments + team->program->steps.items[i].writes.first;
        member.call.threads = shared ? threads : 1;
        member.call.claims = team->claims + (ptrdiff_t)turn * threads;
        member.call.finished = &team->states[i].finished;
        member.call.fault = &team->states[i].fault;
        if (shared) {
            turn = !turn;
            team->claims[turn * threads + thread].count = 0;
        }
        int first = i;
        // After a failure the threads still meet at every barrier, as they may notice it at different steps.
        // So they all run a chain, which takes the barriers inside it away.
        if (shared && team->program->steps.items[i].chained && run_chain(team, &member.call, i, end))
            i += team->program->steps.items[i].chained;
        else if ((shared || thread == 0) && !__atomic_load_n(&team->failed, __ATOMIC_RELAXED))
            team->kernels[i](&member.call);
        for (int step = first; step <= i; step++)
            if (__atomic_load_n(&team->states[step].fault, __ATOMIC_RELAXED))
                __atomic_store_n(&team->failed, true, __ATOMIC_RELAXED);
        if (threads > 1 && i + 1 < end && (shared || is_shared(team, i + 1))) {
#pragma omp barrier
        }
    }
}

static braze_code report_fault(const Team *team, int step, braze_status *status) {
    while (!team->states[step].fault)
        step++;
    int32_t number = team->states[step].fault;
    if (number == NO_SCRATCH)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory for a thread's scratch space");
    const Program *program = team->program;
    const ProgramFault *fault = &program->faults.items[program->steps.items[step].faults.first + number - 1];
    status_set(status, (braze_code)fault->code, "%.*s", fault->message.count,
               program->bytes.items + fault->message.first);
    status->call = fault->call;
    return status->code;
}

braze_code team_run(Team *team, int begin, int end, braze_status *status) {
    bool any_shared = false;
    for (int i = begin; i < end && !any_shared; i++)
        any_shared = is_shared(team, i);
    if (any_shared && team->threads > 1) {
        memset(team->claims, 0, (size_t)team->threads * sizeof *team->claims);
#pragma omp parallel num_threads(team->threads)
        run_steps(team, begin, end, omp_get_thread_num(), omp_get_num_threads());
    } else {
        run_steps(team, begin, end, 0, 1);
    }
    return team->failed ? report_fault(team, begin, status) : BRAZE_OK;
}
