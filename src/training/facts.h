// What lowering shows about each tensor of a joint graph.
#ifndef BRAZE_TRAINING_FACTS_H
#define BRAZE_TRAINING_FACTS_H

#include "aten/capture.h"

// The costliest thing that making a tensor takes.
typedef enum Work {
    WORK_VIEW,
    WORK_FUSED,     // maps, and reductions that cost nothing more in a kernel that reads their rows anyway
    WORK_REDUCTION, // a sweep of its own
    WORK_ROUTINE,   // also a scan, scatter or sort
    WORK_HOST,
    WORK_RANDOM, // a second time would give other numbers
    WORK_INPUT,
} Work;

typedef struct Facts {
    // NULL for an input.
    const CapturedCall *call;
    Work work;
    // At the symbols' example values. `swept` counts the points of its reductions.
    int64_t elements, bytes, row_length, channels, swept, operations;
    // The tensor whose elements it only rearranges, or itself, and whether eager does so without a copy.
    braze_value root;
    bool is_view;
    // Eager has it contiguous, but it is made with its second dimension along memory.
    bool is_channels_last;
    // No input has a part in it.
    bool is_closed;
    // It sums up many elements, or steers a softmax, so that a small error in it would grow.
    bool is_delicate;
    // The backward pass takes its exponential: it is a result of log_softmax.
    bool is_exponent;
    // Whether that pass has it in memory whatever is saved, as when a routine or the host reads or writes it.
    bool in_forward_memory, in_backward_memory;
} Facts;

typedef struct JointGraph {
    const braze_graph *captured;
    const uint8_t *marks;
    // By tensor.
    Facts *facts;
    // As in braze_cut.
    braze_value *twins;
    uint64_t *unread;
} JointGraph;

JointGraph joint_graph_study(Arena *arena, const braze_graph *captured, const uint8_t *marks, bool on_gpu);
// The first twin of the call's tensor argument at that position, and whether the call needs its elements.
braze_value joint_graph_operand(const JointGraph *joint, const CapturedCall *call, int operand);
bool joint_graph_reads(const JointGraph *joint, const CapturedCall *call, int operand);

#endif
