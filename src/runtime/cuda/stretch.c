#include "runtime/cuda/stretch.h"

typedef struct Finder {
    Arena *arena;
    const Program *program;
    Stretches stretches;
    // By buffer: its place in the last stretch that had it.
    int32_t *last_places;
} Finder;

static void list_buffers(Finder *finder, Stretch *stretch, const ProgramStep *step) {
    Span words = step_buffers(step);
    for (int word = words.first; word < words.first + words.count; word++) {
        int32_t buffer = finder->program->words.items[word];
        int32_t *place = &finder->last_places[buffer];
        if (*place >= stretch->buffers.count || stretch->buffers.items[*place] != buffer) {
            *place = stretch->buffers.count;
            PUSH(finder->arena, stretch->buffers, buffer);
        }
        finder->stretches.places[word] = *place;
    }
}

static void add_stretch(Finder *finder, int begin, int end) {
    const ProgramStep *steps = finder->program->steps.items;
    // A last library call writes a result, which moves for as long as the caller keeps the earlier ones.
    Stretch stretch = {.begin = begin, .end = end, .graph_end = end - step_calls_library(&steps[end - 1])};
    for (int i = begin; i < stretch.graph_end; i++)
        if (step_calls_library(&steps[i]))
            list_buffers(finder, &stretch, &steps[i]);
    stretch.fixed_count = stretch.buffers.count;
    for (int i = begin; i < end; i++) {
        list_buffers(finder, &stretch, &steps[i]);
        stretch.calls_libraries |= step_calls_library(&steps[i]);
        stretch.has_checks |= steps[i].faults.count > 0;
    }
    finder->stretches.begun_by[begin] = finder->stretches.all.count;
    PUSH(finder->arena, finder->stretches.all, stretch);
}

Stretches stretches_find(Arena *arena, const Program *program) {
    Finder finder = {arena,
                     program,
                     {.begun_by = NEW_ARRAY(arena, int, program->steps.count),
                      .places = NEW_ARRAY(arena, int32_t, program->words.count)},
                     NEW_ARRAY(arena, int32_t, program->buffers.count)};
    for (int begin = 0, i = 0; i <= program->steps.count; i++) {
        bool is_for_host = i < program->steps.count && !step_is_for_device(&program->steps.items[i]);
        bool paused = i > 0 && program->steps.items[i - 1].releases_inputs;
        if (!is_for_host && !paused && i != program->steps.count && i != program->header.prepare_steps)
            continue;
        if (i > begin)
            add_stretch(&finder, begin, i);
        begin = i + is_for_host;
    }
    FOR_EACH (size, program->sizes)
        if (size->kind == SIZE_SYMBOL)
            PUSH(arena, finder.stretches.size_symbols, (int32_t)size->left);
    return finder.stretches;
}
