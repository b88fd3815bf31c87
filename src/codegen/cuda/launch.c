#include "codegen/cuda/cuda.h"

static const char *await_line(Emitter *emitter) {
    Text line = text_create(emitter->arena);
    text_print(&line, "await_earlier_kernels(");
    for (int i = 0; i < emitter->code->arguments.buffers.count; i++)
        text_print(&line, "%sbuffer%d", i ? ", " : "", i);
    text_print(&line, ");");
    return line.data;
}

void await_earlier_kernels(Emitter *emitter) {
    LINE(emitter, "%s", await_line(emitter));
    emitter->awaits = true;
}

void end_gpu_kernel(Emitter *emitter, Block block, Expr *blocks, const char *support) {
    KernelCode *code = emitter->code;
    if (!emitter->is_part)
        PUSH(emitter->arena, emitter->preamble, "start_next_kernel();");
    if (!emitter->is_part && !emitter->awaits)
        PUSH(emitter->arena, emitter->preamble, await_line(emitter));
    Text signature = text_create(emitter->arena);
    text_print(&signature, "extern \"C\" __global__ void __launch_bounds__(THREADS%s) " KERNEL_NAME "(",
               emitter->resident_blocks ? FORMAT(emitter, ", %d", emitter->resident_blocks) : "");
    for (int i = 0; i < code->arguments.buffers.count; i++)
        text_print(&signature, "%s%s *__restrict__ buffer%d, ", i < code->arguments.written ? "" : "const ",
                   element_type(code->arguments.buffers.items[i]->node->dtype), i);
    for (int i = 0; i < blocks->pool->symbols.count; i++)
        text_print(&signature, "int64_t symbol%d, ", i);
    text_print(&signature, "%s)", emitter->is_part ? "uint32_t block" : "volatile int32_t *fault");

    text_print(&emitter->text,
               "#define LANES %d\n#define THREADS %d\n#define TEAM %d\n#define TEAM_STRIDE %d\n" PRELUDE_MARK
               "%s",
               emitter->lanes, block.threads, block.team, block.team_stride, support);
    end_function(emitter, signature.data);
    PUSH(emitter->arena, code->parameters, blocks);
    PUSH(emitter->arena, code->parameters, expr_index(blocks->pool, block.threads));
}
