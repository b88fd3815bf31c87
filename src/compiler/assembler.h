// What the assemble*.c files share.
#ifndef BRAZE_COMPILER_ASSEMBLER_H
#define BRAZE_COMPILER_ASSEMBLER_H

#include "codegen/generate.h"
#include "ir/flow.h"
#include "package/program.h"
#include "schedule/schedule.h"

typedef struct Assembler {
    Arena *arena;
    const Schedule *schedule;
    Program program;
    Map sizes, texts;
    // By the schedule's buffer id: the position in the program plus one, or zero while it has none.
    int32_t *positions;
    // By node id: see graph_marks, and for an extern its first step.
    const Marks **marks;
    int32_t *steps;
    // By step: the position of its kernel in the schedule.
    LIST(int) kernels;
} Assembler;

// Its position among the program's sizes, to which it is added once.
int32_t assembler_size(Assembler *assembler, Expr *expr);
ProgramLayout assembler_add_layout(Assembler *assembler, Dtype dtype, const Dims *sizes, const Dims *strides);
// Equal texts are stored once, and a zero follows each.
Span assembler_add_text(Assembler *assembler, const char *text);
// For the step that is added next. The buffers may include NULL.
void assembler_set_buffers(Assembler *assembler, ProgramStep *step, const Arguments *arguments);
void assembler_add_step(Assembler *assembler, int kernel, ProgramStep step);
// The steps of an extern that is no call into the host.
void assembler_add_flow(Assembler *assembler, int kernel, const Node *node);
// For all the steps.
void assembler_add_notes(Assembler *assembler, const Code *code);

#endif
