// Decides where each tensor lies, which nodes share a kernel, and in what order the kernels run.
#ifndef BRAZE_SCHEDULE_SCHEDULE_H
#define BRAZE_SCHEDULE_SCHEDULE_H

#include "base/storage.h"
#include "base/text.h"
#include "ir/graph.h"

// Several nodes share one when they overwrite each other.
typedef struct Buffer {
    int id;
    Storage storage;
    // The node that gives it its dtype, sizes and strides.
    const Node *node;
} Buffer;

typedef struct Kernel Kernel;

// A node's loop, restated in its kernel's axes, with OP_READ for loads.
typedef struct Stage {
    Node *node;
    // NULL for the routine whose tiles the kernel finishes.
    Expr *body;
    // Where the result goes. The guard is true, except in a scatter or a bundle.
    Expr *offset, *guard;
    // A stage runs for each point of the kernel, or else once for each row.
    bool per_point;
    // Which sweep over the row it runs in, or, if once for each row, before.
    int pass;
    // Whether another kernel or the host reads the result, so that it has to reach memory.
    bool stored;
} Stage;

enum { AXIS_BATCH, AXIS_ROW, AXIS_COLUMN, AXIS_RUN };

// Weights narrower than the type that a matmul computes in, as braze_operand and braze_scaling describe them.
typedef struct Compact {
    // OP_READs, or NULL.
    Expr *read, *scale, *zero;
    Expr *group;
} Compact;

// An operand of a routine, as a batch of matrices.
typedef struct Port {
    Dims domain;
    Expr *value;
    // All NULL, unless the routine can get the value from memory by itself.
    Compact compact;
} Port;

// A row is one point of the first `parallel` axes; a kernel sweeps over the other axes once for each pass.
// With an anchor that is a routine, the domain is the result's batch, rows and columns, and the stages
// after the first are its epilogue. A sort or an extern has no stages.
struct Kernel {
    Node *anchor;
    Dims domain;
    int parallel;
    LIST(Stage) stages;
    LIST(Port) ports;
    // The anchor's NODE_RESULTs.
    NodeList results;
    // A gang's loops, which are independent. Its stages are all of theirs, and its domain counts their
    // points.
    LIST(const Kernel *) parts;
    // How many buffers they take, counting a shared one each time.
    int part_buffers;
    // Part of the prepare program.
    bool constant;

    // While fusing: the place in the order, whether a later kernel reads from it, and its size.
    int position;
    bool has_readers;
    int expressions;
};

// What the schedule knows about a node.
typedef struct Value {
    Dims strides;
    // A prologue that stays one.
    bool is_virtual;
    // NULL if the node never reaches memory.
    Buffer *buffer;
    Kernel *kernel;
} Value;

typedef struct Schedule {
    Graph *graph;
    // By node id.
    Value *values;
    // In running order, the prepare program first.
    LIST(Kernel *) kernels;
    // The inputs first.
    LIST(Buffer *) buffers;
} Schedule;

// Takes the result of inline_maps.
Schedule *schedule_create(Graph *graph);
// Lets kernels that do not depend on each other share one: updates in place as gangs, small ones as bundles.
void schedule_bundle(Schedule *schedule, bool on_gpu);
void schedule_print(Text *text, const Schedule *schedule);

// The distinct subexpressions of a stage or of a kernel's stages, arguments first. Ports are not included.
ExprList stage_expressions(const Stage *stage);
ExprList kernel_expressions(const Kernel *kernel);
// Whether it combines its points, or them and its base: a reduction, a scan, or a scatter that does not
// overwrite.
bool stage_combines(const Stage *stage);
// "loop", or the name of its anchor's kind or action, such as "matmul" or "if".
const char *kernel_kind(const Kernel *kernel);
// The stage that computes `node`, or NULL.
Stage *kernel_stage(const Kernel *kernel, const Node *node);
// Every node that the kernel reads, some perhaps twice, its own stages' included.
NodeList kernel_sources(const Kernel *kernel);

// The buffers that a kernel touches, each once, in an order that only depends on what the kernel does.
typedef struct Arguments {
    LIST(const Buffer *) buffers;
    // The first ones are written, and the rest only read.
    int written;
} Arguments;

Arguments kernel_arguments(const Schedule *schedule, const Kernel *kernel);
// The buffer's place among them, which it must have.
int argument_number(const Arguments *arguments, const Buffer *buffer);

// A copy that can be restated without changing the original.
Kernel kernel_copy(Arena *arena, const Kernel *kernel);
// Restates the kernel over `domain`: old axis i becomes `indices->at[i]`.
void kernel_substitute(Kernel *kernel, const Dims *domain, int parallel, const Dims *indices);
// Puts the old axis `order[i]` in place i.
void kernel_permute(Kernel *kernel, const int *order);
// Whether the order of the points within a row matters: it is a scan or a scatter.
bool kernel_is_sequential(const Kernel *kernel);

// Whether it is weights that lie in an order of the routine's own. Their port gives only their address.
bool operand_is_packed(const Node *routine, int operand);
// A tensor in memory, as a batch of matrices. An image has a row for each pixel and a column for each
// channel.
Port port_in_memory(const Schedule *schedule, Node *node, bool is_image);
// The port's OP_READ, if that is all there is to it and its rows and columns have fixed strides.
Expr *port_direct_read(const Port *port);
// The port's OP_READ, if that is all there is to it and it runs along the axis from multiples of 16 bytes.
Expr *port_vector_read(const Port *port, int axis);
bool offset_steps_by_one(Expr *offset, int axis);
// Whether an offset, or that of every read in a value, moves by one element or not at all along the axis.
bool offset_is_contiguous(Expr *offset, int axis);
bool reads_are_contiguous(Expr *value, int axis);
// Cuts rows that lie in pieces, such as a convolution's windows, into contiguous runs of equal length.
// AXIS_COLUMN then counts within a run. The value is NULL if there are no such runs.
Port port_in_runs(const Port *port);

static inline bool kernel_is_extern(const Kernel *kernel) {
    return kernel->anchor && kernel->anchor->kind == NODE_EXTERN;
}

#endif
