#include "braze/offload.h"

#include "runtime/stream/streamer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Range {
    uintptr_t begin, end;
} Range;

struct braze_offload {
    int32_t gpu;
    Streamer *streamer;
    // By address.
    Range *ranges;
    int count;
};

static braze_code run_out_of_memory(braze_status *status) {
    return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while offloading weights");
}

braze_code braze_offload_create(int32_t gpu, int64_t budget, braze_offload **offload, braze_status *status) {
    if (gpu < -1 || budget < 0)
        return status_set(status, BRAZE_INVALID_ARGUMENT,
                          "GPU %d and a budget of %" PRId64 " bytes cannot be", gpu, budget);
    braze_offload *made = malloc(sizeof *made);
    Streamer *streamer =
        streamer_create(gpu < 0 ? carrier_for_cpu(NULL) : carrier_for_gpu(gpu, true), budget, true);
    if (!made || !streamer) {
        free(made);
        streamer_destroy(streamer);
        return run_out_of_memory(status);
    }
    *made = (braze_offload){gpu, streamer, NULL, 0};
    *offload = made;
    return BRAZE_OK;
}

void braze_offload_destroy(braze_offload *offload) {
    if (!offload)
        return;
    streamer_destroy(offload->streamer);
    for (int i = 0; i < offload->count; i++) {
        if (offload->gpu < 0)
            free((void *)offload->ranges[i].begin);
        else
            pinned_free(offload->gpu, (void *)offload->ranges[i].begin);
    }
    free(offload->ranges);
    free(offload);
}

// How many ranges begin at or before the address.
static int count_ranges_up_to(const braze_offload *offload, uintptr_t address) {
    int low = 0, high = offload->count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (offload->ranges[middle].begin <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

braze_code braze_offload_allocate(braze_offload *offload, int64_t bytes, void **memory,
                                  braze_status *status) {
    if (bytes < 0)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "a weight cannot have %" PRId64 " bytes", bytes);
    Range *ranges = realloc(offload->ranges, (size_t)(offload->count + 1) * sizeof *ranges);
    if (!ranges)
        return run_out_of_memory(status);
    offload->ranges = ranges;
    braze_code code = offload->gpu >= 0 ? pinned_allocate(offload->gpu, bytes, memory, status)
                      : posix_memalign(memory, WEIGHT_ALIGNMENT, (size_t)bytes) ? run_out_of_memory(status)
                                                                                : BRAZE_OK;
    if (code != BRAZE_OK)
        return code;
    uintptr_t begin = (uintptr_t)*memory;
    int place = count_ranges_up_to(offload, begin);
    memmove(ranges + place + 1, ranges + place, (size_t)(offload->count++ - place) * sizeof *ranges);
    ranges[place] = (Range){begin, begin + (uintptr_t)bytes};
    return BRAZE_OK;
}

bool braze_offload_holds(const braze_offload *offload, const void *address) {
    int count = count_ranges_up_to(offload, (uintptr_t)address);
    return count && (uintptr_t)address < offload->ranges[count - 1].end;
}

void braze_offload_refresh(braze_offload *offload) {
    streamer_refresh(offload->streamer);
}

int64_t braze_offload_measure(braze_offload *offload, braze_offload_figure figure) {
    int64_t totals[BRAZE_OFFLOAD_STREAMED + 1];
    streamer_totals(offload->streamer, totals);
    return (unsigned)figure <= BRAZE_OFFLOAD_STREAMED ? totals[figure] : -1;
}

static bool holds_input(const void *offload, int32_t input, const char *address) {
    (void)input;
    return braze_offload_holds(offload, address);
}

braze_code braze_program_run_offloaded(const braze_program *program, const braze_prepared *prepared,
                                       braze_workspace *workspace, const braze_run *run,
                                       braze_offload *const *offloads, int32_t count, braze_status *status) {
    Feeder *feeders = count > 0 ? malloc((size_t)count * sizeof *feeders) : NULL;
    if (count > 0 && !feeders)
        return run_out_of_memory(status);
    for (int32_t i = 0; i < count; i++)
        feeders[i] = (Feeder){offloads[i]->streamer, holds_input, offloads[i], false};
    braze_code code =
        program_run_fed(program, prepared, workspace, run, feeders, feeders ? count : 0, status);
    free(feeders);
    return code;
}
