// Turns generated C into shared objects with the user's C compiler. Its functions run under arena_try.
#ifndef BRAZE_COMPILER_TOOLCHAIN_H
#define BRAZE_COMPILER_TOOLCHAIN_H

#include "base/target.h"
#include "base/text.h"

// What any C compiler must be told about generated code, ending in NULL.
extern const char *const kernel_flags[];

// Appends what tells this compiler and its flags from any other, without running it.
void toolchain_fingerprint(const Target *target, Text *text);

// As in braze_options. All zeros never interrupts.
typedef struct Interruption {
    bool (*is_wanted)(void *context);
    void *context;
} Interruption;

// Compiles each source to one shared object, as many at a time as there are processors. However it ends, it
// leaves no process and no file. It gives up on a compiler that takes $BRAZE_CC_TIMEOUT seconds, by default
// 600.
Text *toolchain_compile(Arena *arena, const Target *target, const Text *sources, int count,
                        Interruption interruption);

// How many this thread may run on.
int processor_count(void);

#endif
