#include "base/arena.h"

#include <limits.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__has_feature)
#define HAS_FEATURE(name) __has_feature(name)
#else
#define HAS_FEATURE(name) 0
#endif

// Under ASan a gap follows each allocation, so that it sees an overrun within a block too.
#if defined(__SANITIZE_ADDRESS__) || HAS_FEATURE(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

enum { BLOCK_BYTES = 1 << 16 };

typedef struct ArenaBlock {
    struct ArenaBlock *previous;
    alignas(max_align_t) char bytes[];
} ArenaBlock;

typedef struct ArenaEscape {
    jmp_buf jump;
    braze_status *status;
} ArenaEscape;

typedef struct ArenaCleanup {
    struct ArenaCleanup *previous;
    void (*clean)(void *resource);
    void *resource;
} ArenaCleanup;

braze_code arena_try(Arena *arena, braze_status *status, void (*work)(void *context), void *context) {
    ArenaEscape *outer = arena->escape;
    ArenaEscape escape = {.status = status};
    arena->escape = &escape;
    if (setjmp(escape.jump)) {
        arena->escape = outer;
        return status->code;
    }
    work(context);
    arena->escape = outer;
    return BRAZE_OK;
}

void arena_fail(Arena *arena, braze_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_list(arena->escape->status, code, format, arguments);
    va_end(arguments);
    longjmp(arena->escape->jump, 1);
}

void arena_rethrow(Arena *arena, const braze_status *status) {
    *arena->escape->status = *status;
    longjmp(arena->escape->jump, 1);
}

static char *add_block(Arena *arena, size_t bytes) {
    ArenaBlock *block = calloc(1, sizeof(ArenaBlock) + bytes);
    if (!block)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
    block->previous = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

void *arena_allocate(Arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory: %zu items of %zu bytes", count, size);
    if (bytes > BLOCK_BYTES / 4)
        return add_block(arena, bytes);
    size_t taken = (bytes + GAP_BYTES + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!arena->next || taken > (size_t)(arena->end - arena->next)) {
        arena->next = add_block(arena, BLOCK_BYTES);
        arena->end = arena->next + BLOCK_BYTES;
        ASAN_POISON_MEMORY_REGION(arena->next, BLOCK_BYTES);
    }
    ASAN_UNPOISON_MEMORY_REGION(arena->next, bytes);
    arena->next += taken;
    return arena->next - taken;
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
    void *copy = arena_allocate(arena, bytes, 1);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_allocate(arena, bytes, 1);
    va_start(arguments, format);
    (void)vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_make_room(Arena *arena, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity)
        return items;
    if (count > INT_MAX / 2)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory: a list of more than %d items", count);
    *capacity = count ? 2 * count : 4;
    void *larger = arena_allocate(arena, (size_t)*capacity, size);
    return count ? memcpy(larger, items, (size_t)count * size) : larger;
}

void arena_defer(Arena *arena, void (*clean)(void *resource), void *resource) {
    ArenaCleanup *cleanup = malloc(sizeof *cleanup);
    if (!cleanup) {
        clean(resource);
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory");
    }
    *cleanup = (ArenaCleanup){arena->cleanups, clean, resource};
    arena->cleanups = cleanup;
}

void arena_free(Arena *arena) {
    while (arena->cleanups) {
        ArenaCleanup *cleanup = arena->cleanups;
        arena->cleanups = cleanup->previous;
        cleanup->clean(cleanup->resource);
        free(cleanup);
    }
    while (arena->blocks) {
        ArenaBlock *previous = arena->blocks->previous;
        free(arena->blocks);
        arena->blocks = previous;
    }
    arena->next = arena->end = NULL;
}
