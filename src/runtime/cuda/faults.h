// Checks that fail in a kernel. Each step that has any gets a word of host memory that the GPU can write,
// so looking for a failure waits for nothing.
#ifndef BRAZE_RUNTIME_CUDA_FAULTS_H
#define BRAZE_RUNTIME_CUDA_FAULTS_H

#include "package/program.h"
#include "runtime/cuda/card.h"

// Both need the card's lock. Claiming runs under arena_try, and copies the step's messages to the arena,
// so that a failure can outlive its program.
int32_t *faults_claim(Card *card, Arena *arena, const void *owner, const Program *program,
                      const ProgramStep *step);
void faults_release(Card *card, const void *owner);

// Reports, once, a failure in any kernel that has run on the card. The status names a call only if the
// failure is `owner`'s.
braze_code faults_report(Card *card, const void *owner, braze_status *status);

#endif
