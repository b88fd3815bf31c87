#include "codegen/cuda/sources.h"

#include "base/map.h"
#include "codegen/cuda/cuda.h"

#include <math.h>
#include <stdlib.h>

// The part of the prelude that depends on the shape of a block. The build embeds it.
extern const char cuda_team[];

// Kernels with the same first line, which defines LANES for the rest of the prelude.
typedef LIST(const Text *) Family;

static size_t first_line_length(const Text *kernel) {
    return strcspn(kernel->data, "\n") + 1;
}

// Longest first, and otherwise as they came.
static int compare_kernels(const void *left, const void *right) {
    const Text *a = *(const Text *const *)left, *b = *(const Text *const *)right;
    return a->length != b->length ? (a->length < b->length) - (a->length > b->length) : (a > b) - (a < b);
}

// It leaves no name and no macro behind for the next.
static void add_kernel(Text *source, const Text *kernel, int number) {
    const char *rest = kernel->data + first_line_length(kernel), *mark = strstr(rest, PRELUDE_MARK);
    text_print(source, "namespace scope_%d {\n%.*s%s%s}\n", number, (int)(mark - rest), rest, cuda_team,
               mark + strlen(PRELUDE_MARK));
    static const char definition[] = "\n#define ";
    for (const char *at = strstr(kernel->data, definition); at; at = strstr(at, definition)) {
        at += strlen(definition);
        text_print(source, "#undef %.*s\n", (int)strcspn(at, " (\n"), at);
    }
}

static int shortest_source(const Code *code, int first) {
    int shortest = first;
    for (int i = first + 1; i < code->sources.count; i++)
        if (code->sources.items[i].length < code->sources.items[shortest].length)
            shortest = i;
    return shortest;
}

const int *share_out_gpu_kernels(Code *code, const Text *kernels, int count) {
    Arena *arena = code->prelude.arena;
    LIST(Family *) families = {0};
    Map by_first_line = {0};
    for (const Text *kernel = kernels; kernel < kernels + count; kernel++) {
        void **known = map_intern(arena, &by_first_line, kernel->data, first_line_length(kernel));
        if (!*known) {
            *known = NEW(arena, Family);
            PUSH(arena, families, *known);
        }
        PUSH(arena, *(Family *)*known, kernel);
    }

    // NVRTC parses one source at a time, which takes a quarter as long as compiling a kernel, and compiles
    // them side by side. So n kernels are done soonest in 2 sqrt(n) sources.
    double kernels_per_source = fmax(sqrt(count) / 2, 1);
    int *source_of = NEW_ARRAY(arena, int, count);
    FOR_EACH (at, families) {
        Family *family = *at;
        qsort(family->items, (size_t)family->count, sizeof *family->items, compare_kernels);
        int first = code->sources.count;
        while ((code->sources.count - first) * kernels_per_source < family->count) {
            Text source = text_create(arena);
            text_append(&source, family->items[0]->data, first_line_length(family->items[0]));
            text_print(&source, "%s", code->prelude.data);
            PUSH(arena, code->sources, source);
        }
        FOR_EACH (kernel, *family) {
            int number = (int)(*kernel - kernels);
            source_of[number] = shortest_source(code, first);
            add_kernel(&code->sources.items[source_of[number]], *kernel, number);
        }
    }
    text_print(&code->prelude, "%s\n", cuda_team);
    return source_of;
}
