// Memory that is freed all at once. Because nothing else needs cleaning up, code that works in an arena
// fails by unwinding to the nearest arena_try, and never checks an allocation.
#ifndef BRAZE_BASE_ARENA_H
#define BRAZE_BASE_ARENA_H

#include "base/status.h"

// All zeros is an empty arena.
typedef struct Arena {
    struct ArenaBlock *blocks;
    char *next, *end;
    struct ArenaEscape *escape;
    struct ArenaCleanup *cleanups;
} Arena;

// Runs `work` and returns BRAZE_OK, or the code that it gave to arena_fail. Calls may nest.
braze_code arena_try(Arena *arena, braze_status *status, void (*work)(void *context), void *context);
_Noreturn void arena_fail(Arena *arena, braze_code code, const char *format, ...) PRINTF_LIKE(3);
// Passes on a failure that is already described.
_Noreturn void arena_rethrow(Arena *arena, const braze_status *status);

// Zeroed, and never NULL.
void *arena_allocate(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *data, size_t bytes) __attribute__((returns_nonnull));
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2);
// Has arena_free call `clean`, the latest first. If this runs out of memory, it calls it before it fails.
void arena_defer(Arena *arena, void (*clean)(void *resource), void *resource);
void arena_free(Arena *arena);

#define NEW(arena, type) ((type *)arena_allocate(arena, 1, sizeof(type)))
#define NEW_ARRAY(arena, type, count) ((type *)arena_allocate(arena, (size_t)(count), sizeof(type)))

// A growing array in an arena. All zeros is an empty one.
#define LIST(type)           \
    struct {                 \
        type *items;         \
        int count, capacity; \
    }

#define PUSH(arena, list, ...)                                                                       \
    ((list).items =                                                                                  \
         arena_make_room(arena, (list).items, (list).count, &(list).capacity, sizeof *(list).items), \
     (list).items[(list).count] = (__VA_ARGS__), (void)(list).count++)

// Declares `item` as a pointer to each element in turn. The list must not grow meanwhile.
#define FOR_EACH(item, list) \
    for (__auto_type item = (list).items; item && item < (list).items + (list).count; item++)

void *arena_make_room(Arena *arena, void *items, int count, int *capacity, size_t size);

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

#endif
