// A gang is a function for each distinct part, and a kernel that calls them. On the CPU every thread does its
// share of each part; on a GPU each block belongs to one part.
#include "codegen/cpu/cpu.h"
#include "codegen/cuda/cuda.h"

#include <string.h>

// Returns the name of the part's function, which it writes unless an equal one is among `written`.
static const char *emit_part(const Emitter *gang, const Kernel *kernel, KernelCode *code, Map *written,
                             Text *functions) {
    Emitter emitter = *gang;
    emitter.kernel = kernel;
    emitter.code = code;
    emitter.is_part = true;
    emitter.text = text_create(gang->arena);
    code->arguments = kernel_arguments(gang->schedule, kernel);
    (on_gpu(gang) ? emit_gpu_loop_kernel : emit_loop_kernel)(&emitter);

    void **name = map_intern(gang->arena, written, emitter.text.data, emitter.text.length);
    if (!*name) {
        *name = FORMAT(gang, KERNEL_NAME "_part%zu", written->count);
        // What comes before the name makes it a kernel of its own.
        text_print(functions, "static %svoid %s%s",
                   on_gpu(gang) ? "__device__ __noinline__ " : "__attribute__((noinline)) ",
                   (const char *)*name, strstr(emitter.text.data, KERNEL_NAME) + strlen(KERNEL_NAME));
    }
    return *name;
}

// The part's buffers, each followed by a comma.
static const char *list_buffers(const Emitter *emitter, const Arguments *part) {
    Text list = text_create(emitter->arena);
    FOR_EACH (buffer, part->buffers)
        text_print(&list, on_gpu(emitter) ? "buffer%d, " : "call->buffers[%d], ",
                   argument_number(&emitter->code->arguments, *buffer));
    return list.data;
}

void emit_gang(Emitter *emitter) {
    ExprPool *pool = emitter->schedule->graph->pool;
    Text functions = text_create(emitter->arena), symbols = text_create(emitter->arena);
    Map written = {0};
    Expr *blocks = expr_index(pool, 0);
    Emitter blank = *emitter;
    begin_function(emitter);
    LINE(emitter, on_gpu(emitter) ? "int64_t block = blockIdx.x;" : "braze_call part = *call;");
    for (int i = 0; i < pool->symbols.count; i++)
        text_print(&symbols, "symbol%d, ", i);
    FOR_EACH (part, emitter->kernel->parts) {
        KernelCode code = {0};
        const char *name = emit_part(&blank, *part, &code, &written, &functions);
        const char *buffers = list_buffers(emitter, &code.arguments);
        if (!on_gpu(emitter)) {
            LINE(emitter, "part.buffers = (void *[]){%s}, %s(&part);", buffers, name);
            continue;
        }
        const char *count = emit_scalar(emitter, code.parameters.items[0]);
        LINE(emitter, "if (block < %s) return %s(%s%sblock);", count, name, buffers,
             symbols.length ? symbols.data : "");
        LINE(emitter, "block -= %s;", count);
        blocks = expr_add(blocks, code.parameters.items[0]);
    }
    if (on_gpu(emitter)) {
        emitter->lanes = PART_LANES;
        end_gpu_kernel(emitter, (Block){PART_THREADS, 1, 1}, blocks, functions.data);
    } else {
        text_print(&emitter->text, "%s", functions.data);
        end_function(emitter, "void " KERNEL_NAME "(const braze_call *call)");
    }
}
