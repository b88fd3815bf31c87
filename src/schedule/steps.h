// The steps of schedule_create, in order, and what they share.
#ifndef BRAZE_SCHEDULE_STEPS_H
#define BRAZE_SCHEDULE_STEPS_H

#include "schedule/schedule.h"

// Keeps the C compiler's time linear in the graph, and the values in registers.
enum { MAX_KERNEL_EXPRESSIONS = 400, MAX_STAGES = 64 };

void choose_layouts(Schedule *schedule);
void fuse_kernels(Schedule *schedule);
void assign_buffers(Schedule *schedule);
// Orders a loop kernel's axes as its memory lies, and merges those that are contiguous everywhere.
void simplify_loops(Kernel *kernel);

// Turns loads into reads. The nodes that it loads must have their strides.
Expr *lower_loads(const Schedule *schedule, Expr *expr);
Port port_create(const Schedule *schedule, const Node *routine, int operand);
Compact match_compact(const Port *port);
// For a GPU: int8 whose columns lie along memory in whole 16 bytes. Its scales may differ along the batch.
Compact match_aligned_int8(const Port *port);
// A kernel for this node alone.
Kernel *kernel_create(const Schedule *schedule, Node *node);
// Drops axes of extent 1, and splits axes so that no index divides them, where that is possible.
void split_divided_axes(Kernel *kernel);
// Tries to restate one kernel in the other's axes and move its only stage there.
bool kernel_absorb(Kernel *kernel, const Kernel *newcomer);
// Tries to make the two, which are independent, one gang. Buffers are assigned by now.
bool gang_join(const Schedule *schedule, Kernel *host, const Kernel *guest);

// Sorts `axes` by how far the offset moves along them, farthest first, keeping the order of equal ones.
void sort_by_stride(int *axes, int count, Expr *offset, const Dims *domain);

#endif
