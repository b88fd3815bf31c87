// Packages an exported program: the reader, the compiler and the writer, but not the C compiler.
#include "fuzz.h"

#include "braze/compiler.h"
#include "compiler/toolchain.h"

Text *skip_compiler(Arena *arena, const Target *target, const Text *sources, int count,
                    Interruption interruption) __asm__("__wrap_toolchain_compile");

Text *skip_compiler(Arena *arena, const Target *target, const Text *sources, int count,
                    Interruption interruption) {
    (void)target, (void)sources, (void)interruption;
    Text *objects = NEW_ARRAY(arena, Text, count);
    for (int i = 0; i < count; i++) {
        objects[i] = text_create(arena);
        text_print(&objects[i], "no code");
    }
    return objects;
}

// With none of these there is no cache.
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    return unsetenv("BRAZE_CACHE_DIR") || unsetenv("XDG_CACHE_HOME") || unsetenv("HOME");
}

static bool discard(void *context, const void *bytes, size_t length) {
    (void)context, (void)bytes, (void)length;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const braze_package_options options = {.targets = (const char *[]){"portable"}, .target_count = 1};
    braze_status status;
    braze_package_write(&(braze_source){.bytes = data, .length = size}, 1, &options, discard, NULL, &status);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return fuzz_mutate(data, size, most, seed, mutate_archive);
}
