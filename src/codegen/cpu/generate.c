#include "codegen/cpu/emitter.h"

#include <string.h>

// Large enough to be worth starting a compiler for, and small enough that most models get several.
enum { SOURCE_BYTES = 12 << 10 };

// braze/kernel.h and the vector*.h files of this folder, which the build embeds.
extern const char cpu_prelude[];

typedef struct Function {
    Text text;
    int source, number;
} Function;

static Text emit_kernel(const Schedule *schedule, const Kernel *kernel, const Target *target,
                        KernelCode *code) {
    Arena *arena = schedule->graph->arena;
    code->arguments = kernel_arguments(schedule, kernel);
    Emitter emitter = {.arena = arena,
                       .schedule = schedule,
                       .kernel = kernel,
                       .lanes = target->vector_bytes / 4,
                       .code = code,
                       .text = text_create(arena)};
    if (kernel->anchor)
        emit_routine_kernel(&emitter);
    else
        emit_loop_kernel(&emitter);
    return emitter.text;
}

static void append_named(Text *source, const Function *function) {
    const char *rest = function->text.data;
    for (const char *mark; (mark = strstr(rest, KERNEL_NAME)); rest = mark + strlen(KERNEL_NAME)) {
        text_append(source, rest, (size_t)(mark - rest));
        text_print(source, "kernel_%d", function->number);
    }
    text_print(source, "%s", rest);
}

Code generate_cpu_code(const Schedule *schedule, const Target *target) {
    Arena *arena = schedule->graph->arena;
    Code code = {.kernels = NEW_ARRAY(arena, KernelCode, schedule->kernels.count)};
    code.prelude = text_create(arena);
    text_print(&code.prelude, "#define LANES %d\n%s\n", target->vector_bytes / 4, cpu_prelude);
    Function **function_of = NEW_ARRAY(arena, Function *, schedule->kernels.count);
    LIST(Function *) functions = {0};
    Map by_text = {0};
    size_t total_bytes = 0;
    for (int i = 0; i < schedule->kernels.count; i++) {
        const Kernel *kernel = schedule->kernels.items[i];
        if (kernel->anchor && kernel->anchor->kind == NODE_EXTERN)
            continue;
        Text text = emit_kernel(schedule, kernel, target, &code.kernels[i]);
        void **known = map_intern(arena, &by_text, text.data, text.length);
        if (!*known) {
            *known =
                arena_copy(arena, &(Function){.text = text, .number = functions.count}, sizeof(Function));
            PUSH(arena, functions, *known);
            total_bytes += text.length;
        }
        function_of[i] = *known;
    }

    // An even number of sources of about equal size keeps the processors busy to the end.
    size_t source_count = total_bytes < SOURCE_BYTES / 2 ? 1 : (total_bytes / (4UL * SOURCE_BYTES) + 1) * 2;
    size_t bytes_so_far = 0;
    FOR_EACH (at, functions) {
        Function *function = *at;
        if (bytes_so_far * source_count >= total_bytes * (size_t)code.sources.count) {
            Text source = text_create(arena);
            text_append(&source, code.prelude.data, code.prelude.length);
            PUSH(arena, code.sources, source);
        }
        function->source = code.sources.count - 1;
        append_named(&code.sources.items[function->source], function);
        bytes_so_far += function->text.length;
    }
    for (int i = 0; i < schedule->kernels.count; i++)
        if (function_of[i]) {
            code.kernels[i].source = function_of[i]->source;
            code.kernels[i].function = function_of[i]->number;
        }
    return code;
}
