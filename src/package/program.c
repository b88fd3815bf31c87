#include "package/program.h"

#include <string.h>

void program_encode(const Program *program, Text *encoded) {
    text_append(encoded, &program->header, sizeof program->header);
#define X(type, name)                                                       \
    text_append(encoded, &program->name.count, sizeof program->name.count); \
    text_append(encoded, program->name.items, (size_t)program->name.count * sizeof(type));
    PROGRAM_TABLES(X)
#undef X
}

typedef struct Reader {
    Arena *arena;
    const char *next;
    size_t left;
} Reader;

static const char *take(Reader *reader, size_t bytes) {
    if (bytes > reader->left)
        arena_fail(reader->arena, BRAZE_INVALID_ARGUMENT, "the compiled program is cut short");
    reader->next += bytes;
    reader->left -= bytes;
    return reader->next - bytes;
}

static void *take_table(Reader *reader, int *count, size_t element_bytes) {
    memcpy(count, take(reader, sizeof *count), sizeof *count);
    size_t bytes = (uint32_t)*count * element_bytes;
    return arena_copy(reader->arena, take(reader, bytes), bytes);
}

Program program_decode(Arena *arena, const char *encoded, size_t length) {
    Reader reader = {arena, encoded, length};
    Program program = {0};
    memcpy(&program.header, take(&reader, sizeof program.header), sizeof program.header);
#define X(type, name) program.name.items = take_table(&reader, &program.name.count, sizeof(type));
    PROGRAM_TABLES(X)
#undef X
    return program;
}
