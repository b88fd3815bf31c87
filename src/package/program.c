// An encoded program is a run of sections, each a table with its name and the size of its elements. So a
// reader fills in zeros for the fields and tables that a program is too old to have, and passes over tables
// that it is too old to know.
#include "package/program.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "programs are stored as they lie in memory");

typedef struct Section {
    // Padded with zeros.
    char name[24];
    int32_t element_bytes, count;
} Section;

static void put_section(Text *encoded, const char *name, const void *items, int count, size_t element_bytes) {
    Section section = {.element_bytes = (int32_t)element_bytes, .count = count};
    memcpy(section.name, name, strnlen(name, sizeof section.name - 1));
    text_append(encoded, &section, sizeof section);
    text_append(encoded, items, (size_t)count * element_bytes);
}

void program_encode(const Program *program, Text *encoded) {
    put_section(encoded, "header", &program->header, 1, sizeof program->header);
#define X(type, name) put_section(encoded, #name, program->name.items, program->name.count, sizeof(type));
    PROGRAM_TABLES(X)
#undef X
}

static void *convert_table(Arena *arena, const Section *section, const char *stored, size_t element_bytes) {
    size_t stored_bytes = (size_t)section->element_bytes, count = (size_t)section->count;
    if (stored_bytes == element_bytes)
        return arena_copy(arena, stored, count * element_bytes);
    char *items = arena_allocate(arena, count, element_bytes);
    for (size_t i = 0; i < count; i++, stored += stored_bytes) {
        memcpy(items + i * element_bytes, stored,
               stored_bytes < element_bytes ? stored_bytes : element_bytes);
        for (size_t byte = element_bytes; byte < stored_bytes; byte++)
            if (stored[byte])
                arena_fail(arena, BRAZE_UNSUPPORTED,
                           "the program needs a newer Braze than %s: it has more to its %s", BRAZE_VERSION,
                           section->name);
    }
    return items;
}

static void take_section(Arena *arena, Program *program, const Section *section, const char *stored) {
    if (strcmp(section->name, "header") == 0 && section->count == 1)
        program->header = *(ProgramHeader *)convert_table(arena, section, stored, sizeof program->header);
#define X(type, table)                                                              \
    if (strcmp(section->name, #table) == 0) {                                       \
        program->table.items = convert_table(arena, section, stored, sizeof(type)); \
        program->table.count = program->table.capacity = section->count;            \
    }
    PROGRAM_TABLES(X)
#undef X
}

Program program_decode(Arena *arena, const char *encoded, size_t length) {
    Program program = {0};
    do {
        Section section = {0};
        if (length >= sizeof section)
            memcpy(&section, encoded, sizeof section);
        size_t bytes = sizeof section + (size_t)(uint32_t)section.count * (uint32_t)section.element_bytes;
        if (section.element_bytes <= 0 || section.count < 0 || section.name[sizeof section.name - 1] ||
            bytes > length)
            arena_fail(arena, BRAZE_INVALID_ARGUMENT, "the compiled program is cut short or damaged");
        take_section(arena, &program, &section, encoded + sizeof section);
        encoded += bytes;
        length -= bytes;
    } while (length);
    return program;
}

bool program_has_flow(const Program *program) {
    FOR_EACH (step, program->steps)
        if (step_kind_is_flow(step->kind))
            return true;
    return false;
}

int program_input_count(const Program *program) {
    int count = 0;
    while (count < program->buffers.count && program->buffers.items[count].storage == STORAGE_INPUT)
        count++;
    return count;
}

uint8_t *program_buffer_uses(Arena *arena, const Program *program) {
    uint8_t *uses = NEW_ARRAY(arena, uint8_t, program->buffers.count);
    for (int i = 0; i < program->steps.count; i++) {
        const ProgramStep *step = &program->steps.items[i];
        int phase = i < program->header.prepare_steps ? USED_TO_PREPARE : USED_TO_RUN;
        for (int j = 0; j < step_buffers(step).count; j++) {
            int32_t buffer = program->words.items[step->writes.first + j];
            if (buffer >= 0)
                uses[buffer] |= phase | (j < step->writes.count ? USED_TO_WRITE : 0);
        }
    }
    FOR_EACH (output, program->outputs)
        uses[output->buffer] |= USED_TO_RUN;
    return uses;
}

int64_t size_combine(SizeKind kind, int64_t a, int64_t b) {
    int64_t result;
    switch (kind) {
    case SIZE_ADD:
        return __builtin_add_overflow(a, b, &result) ? INT64_MAX : result;
    case SIZE_MULTIPLY:
        return __builtin_mul_overflow(a, b, &result) ? INT64_MAX : result;
    case SIZE_MINIMUM:
        return a < b ? a : b;
    case SIZE_MAXIMUM:
        return a > b ? a : b;
    default:
        break;
    }
    // A late symbol is zero until it is set.
    if (b == 0 || (b == -1 && a == INT64_MIN))
        return 0;
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return kind == SIZE_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
}

static void evaluate(const ProgramSize *sizes, int count, const int64_t *symbols, int64_t *values) {
    for (int i = 0; i < count; i++) {
        const ProgramSize *size = &sizes[i];
        if (size->kind == SIZE_CONSTANT)
            values[i] = size->left;
        else if (size->kind == SIZE_SYMBOL)
            values[i] = symbols[size->left];
        else
            values[i] = size_combine((SizeKind)size->kind, values[size->left], values[size->right]);
    }
}

void evaluate_sizes(const Program *program, const int64_t *symbols, int64_t *values) {
    evaluate(program->sizes.items, program->sizes.count, symbols, values);
}

void evaluate_note_sizes(const Program *program, const int64_t *symbols, int64_t *values) {
    evaluate(program->note_sizes.items, program->note_sizes.count, symbols, values);
}
