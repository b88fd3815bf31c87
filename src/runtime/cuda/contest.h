// Finds the fastest of a few ways to do the same work, by timing them on the device.
#ifndef BRAZE_RUNTIME_CUDA_CONTEST_H
#define BRAZE_RUNTIME_CUDA_CONTEST_H

#include <stdbool.h>

enum { MOST_CANDIDATES = 8 };

typedef struct Contest {
    int count;
    // Only enqueues the candidate's work. One that returns false drops out.
    bool (*launch)(const void *context, int candidate, void *stream);
    const void *context;
    // Whether one launch takes long enough to be timed alone.
    bool is_long;
    void *stream;
    // By clock_seconds.
    double deadline;
} Contest;

// Launches each candidate several times, and waits for the stream. Returns 0 unless another is clearly
// faster.
int contest_winner(const Contest *contest);

#endif
