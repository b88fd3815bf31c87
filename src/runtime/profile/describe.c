#include "runtime/profile/describe.h"

#include "base/target.h"
#include "braze/profile.h"

static _Noreturn void fail(Arena *arena) {
    arena_fail(arena, BRAZE_OUT_OF_MEMORY,
               "could not describe a program: out of memory, or an operator's name is not UTF-8");
}

void json_put(Arena *arena, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0)
        fail(arena);
}

void json_push(Arena *arena, json_t *array, json_t *value) {
    if (json_array_append_new(array, value) != 0)
        fail(arena);
}

char *json_as_text(Arena *arena, const json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(9));
    if (!text)
        fail(arena);
    return text;
}

static json_t *text_at(const Program *program, Span span) {
    return json_stringn(span.count ? program->bytes.items + span.first : "", (size_t)span.count);
}

static void add_step(Arena *arena, json_t *root, const Program *program, int index, const int64_t *costs) {
    const ProgramStep *step = &program->steps.items[index];
    const ProgramNote *note = &program->notes.items[index];
    json_t *entry =
        json_pack("{so so ss sb sb si sI sI s[] s[] sn}", "kind", text_at(program, note->kind), "shape",
                  text_at(program, note->shape), "dtype", braze_dtype_name((braze_dtype)note->dtype),
                  "prepare", index < program->header.prepare_steps, "library", step_calls_library(step),
                  "chained", step->chained, "flops", (json_int_t)costs[note->flops], "bytes",
                  (json_int_t)costs[note->traffic], "operators", "calls", "kernel");
    json_push(arena, json_object_get(root, "steps"), entry);
    for (int i = 0; i < note->operators.count; i++) {
        const ProgramOperator *origin = &program->operators.items[note->operators.first + i];
        json_push(arena, json_object_get(entry, "operators"), text_at(program, origin->name));
        json_push(arena, json_object_get(entry, "calls"), json_integer(origin->call));
    }
    if (!note->code.count)
        return;
    const char *name = arena_format(arena, "kernel_%d", step->number);
    json_put(arena, entry, "kernel", json_string(name));
    json_t *code = json_object_get(root, "code");
    if (!json_object_get(code, name))
        json_put(arena, code, name, text_at(program, note->code));
}

static void add_buffers(Arena *arena, json_t *root, const Program *program, const int64_t *symbols) {
    int64_t *sizes = NEW_ARRAY(arena, int64_t, program->sizes.count);
    evaluate_sizes(program, symbols, sizes);
    Plan plan = plan_memory(program, sizes, NEW_ARRAY(arena, Placement, program->buffers.count));
    json_put(arena, root, "scratch_bytes", json_integer(plan.scratch_bytes));
    for (int i = 0; i < program->buffers.count; i++) {
        const ProgramBuffer *buffer = &program->buffers.items[i];
        if (buffer->storage == STORAGE_INPUT || buffer->storage == STORAGE_PREPARED)
            continue;
        const char *place = buffer->storage == STORAGE_HOSTED ? "host"
                            : buffer->storage == STORAGE_LATE ? "late"
                            : plan.placements[i].borrowed     ? "borrowed"
                                                              : "scratch";
        json_push(arena, json_object_get(root, "buffers"),
                  json_pack("{ss sI sI si si}", "place", place, "offset",
                            (json_int_t)plan.placements[i].offset, "bytes", (json_int_t)sizes[buffer->bytes],
                            "first_step", buffer->first_step, "last_step", buffer->last_step));
    }
}

const char *program_target_name(Arena *arena, const Program *program) {
    const ProgramHeader *header = &program->header;
    return header->target == TARGET_CUDA ? arena_format(arena, "sm_%d", header->capability)
                                         : target_get((TargetId)header->target)->name;
}

json_t *program_as_json(Arena *arena, const braze_program *loaded, const int64_t *symbols) {
    const Program *program = &loaded->program;
    const char *target = program_target_name(arena, program);
    json_t *root = json_keep(arena, json_pack("{sI ss s[] s{} s[]}", "id", (json_int_t)loaded->id, "target",
                                              target, "steps", "code", "buffers"));
    int64_t *costs = NEW_ARRAY(arena, int64_t, program->note_sizes.count);
    evaluate_note_sizes(program, symbols, costs);
    for (int i = 0; i < program->steps.count; i++)
        add_step(arena, root, program, i, costs);
    add_buffers(arena, root, program, symbols);
    return root;
}

typedef struct Request {
    Arena arena;
    const braze_program *program;
    const int64_t *symbols;
    char **json;
} Request;

static void describe(void *context) {
    Request *request = context;
    Arena *arena = &request->arena;
    *request->json = json_as_text(arena, program_as_json(arena, request->program, request->symbols));
}

braze_code braze_program_describe(const braze_program *program, const int64_t *symbols, char **json,
                                  braze_status *status) {
    Request request = {.program = program, .symbols = symbols, .json = json};
    braze_code code = arena_try(&request.arena, status, describe, &request);
    arena_free(&request.arena);
    return code;
}

int64_t braze_program_id(const braze_program *program) {
    return program->id;
}
