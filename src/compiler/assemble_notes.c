// What a program says of its steps for profiles and reports. A run never reads it.
#include "compiler/assembler.h"
#include "package/winograd.h"
#include "schedule/summary.h"

// A symbolic size is taken to be large. Only a CPU's convolutions have panels.
static bool runs_by_winograd(const Node *node) {
    if (!node || node->kind != NODE_CONVOLUTION || !node->panel)
        return false;
    Expr *const *filter = node->operands[1]->sizes.at;
    braze_convolution job = {.real = node->dtype == DTYPE_F64 ? BRAZE_REAL_F64 : BRAZE_REAL_F32,
                             .group_outputs = filter[1]->high,
                             .group_inputs = filter[2]->high};
    for (int d = 0; d < 3; d++) {
        job.output_size[d] = node->sizes.at[2 + d]->high;
        job.taps[d] = filter[3 + d]->high;
        job.stride[d] = node->window.stride[d];
        job.dilation[d] = node->window.dilation[d];
    }
    return winograd_suits(&job);
}

// Winograd makes a tile of four results with 16 multiplications instead of 36.
static Expr *performed_flops(const Kernel *kernel, Expr *flops) {
    if (!runs_by_winograd(kernel->anchor))
        return flops;
    return expr_binary(OP_FLOORDIV, expr_mul(flops, expr_index(flops->pool, 4)), expr_index(flops->pool, 9));
}

// Their sizes have a table of their own, so that a run does not evaluate them.
void assembler_add_notes(Assembler *assembler, const Code *code) {
    const Schedule *schedule = assembler->schedule;
    Program *program = &assembler->program;
    Assembler costs = {.arena = assembler->arena};
    FOR_EACH (kernel, assembler->kernels) {
        int i = *kernel;
        Summary summary = kernel_summary(schedule, schedule->kernels.items[i]);
        ProgramNote note = {.dtype = summary.dtype,
                            .operators = {program->operators.count, summary.origins.count}};
        note.kind = assembler_add_text(assembler, summary.kind);
        note.shape = assembler_add_text(assembler, summary.shape);
        note.code = assembler_add_text(assembler, code->kernels[i].text ? code->kernels[i].text->data : "");
        note.flops = assembler_size(&costs, performed_flops(schedule->kernels.items[i], summary.flops));
        note.traffic = assembler_size(&costs, summary.traffic);
        FOR_EACH (origin, summary.origins) {
            ProgramOperator entry = {(*origin)->call, assembler_add_text(assembler, (*origin)->name)};
            PUSH(assembler->arena, program->operators, entry);
        }
        PUSH(assembler->arena, program->notes, note);
    }
    program->note_sizes.items = costs.program.sizes.items;
    program->note_sizes.count = program->note_sizes.capacity = costs.program.sizes.count;
}
