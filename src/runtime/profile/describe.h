// A program as JSON. These run under arena_try.
#ifndef BRAZE_RUNTIME_PROFILE_DESCRIBE_H
#define BRAZE_RUNTIME_PROFILE_DESCRIBE_H

#include "package/json.h"
#include "runtime/loaded.h"

// These two results live as long as the arena.
const char *program_target_name(Arena *arena, const Program *program);
json_t *program_as_json(Arena *arena, const braze_program *loaded, const int64_t *symbols);
// These two take over `value`, and fail if Jansson could not make it.
void json_put(Arena *arena, json_t *object, const char *key, json_t *value);
void json_push(Arena *arena, json_t *array, json_t *value);
// To be freed with free.
char *json_as_text(Arena *arena, const json_t *json);

#endif
