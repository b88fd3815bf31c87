// Finds an algorithm for each new problem: in the disk cache, or by a library's heuristics and then tuning.
#ifndef BRAZE_RUNTIME_CUDA_LIBRARIES_CHOOSE_H
#define BRAZE_RUNTIME_CUDA_LIBRARIES_CHOOSE_H

#include "runtime/cuda/libraries_problem.h"

typedef enum ChoiceState { CHOICE_OPEN, CHOICE_MADE, CHOICE_DECLINED } ChoiceState;

typedef struct Choice {
    const Problem *problem;
    ChoiceState state;
    Algorithm algorithm;
} Choice;

typedef struct Need {
    Choice *choice;
    const braze_gpu *gpu;
    // The steps that share it.
    int uses;
} Need;

// Settles the choices, which are distinct and on the current device, and returns the seconds that it spent
// on tuning and saving: about `budget` at most. With no budget it writes nothing to disk. Runs under
// arena_try.
double choose_algorithms(Arena *arena, const Need *needs, int count, double budget);

#endif
