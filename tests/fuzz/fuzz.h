// What the fuzzers share.
#ifndef BRAZE_TESTS_FUZZ_H
#define BRAZE_TESTS_FUZZ_H

#include "base/text.h"
#include "package/tensors/tensors.h"

#include <stdlib.h>

// NOLINTBEGIN(readability-identifier-naming)
int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
// NOLINTEND(readability-identifier-naming)

// Ends the process, as a finding, unless it holds.
void fuzz_require(bool holds, const char *what);
// Reads the first and the last element, so that ASan sees whether they exist.
void fuzz_touch(const braze_tensor *tensor);
// Hands `read` a copy on the heap, whose end ASan guards as it could not a mapping's, and touches each
// tensor.
void fuzz_tensor_file(const char *path, const uint8_t *data, size_t size,
                      void (*read)(Reader *, const Content *));

// ---- mutators ----

// One mutation. Its functions run under arena_try.
typedef struct Mutator {
    Arena arena;
    unsigned seed;
    const char *data;
    size_t size;
    Text result;
} Mutator;

// Takes the `result` that `mutate` sets. Now and then, or if that fails, it changes raw bytes instead.
size_t fuzz_mutate(uint8_t *data, size_t size, size_t most, unsigned seed, void (*mutate)(void *mutator));
size_t random_below(Mutator *mutator, size_t count);
// One near `number`, or at an edge of some type.
int64_t mutate_number(Mutator *mutator, int64_t number);
Text mutate_bytes(Mutator *mutator, const char *data, size_t size);
// Changes values and structure, and gives valid JSON. Other text has its bytes changed.
Text mutate_json(Mutator *mutator, const char *data, size_t size);
// Changes one entry of a zip archive, and gives it the right CRC.
void mutate_archive(void *mutator);

#endif
