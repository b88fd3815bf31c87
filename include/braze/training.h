// Decides what the forward pass of a training step keeps for the backward pass. No function here aborts,
// exits or prints.
#ifndef BRAZE_TRAINING_H
#define BRAZE_TRAINING_H

#include "braze/compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

// What the caller knows about a tensor of a joint graph, which holds both passes.
enum braze_mark {
    // It cannot exist before the backward pass: an incoming gradient, or the result of a write there.
    BRAZE_MARK_AFTER_FORWARD = 1,
    // The backward pass made it, though the forward pass might be able to.
    BRAZE_MARK_BACKWARD = 2,
    // The backward pass returns it, or needs it for some other effect.
    BRAZE_MARK_WANTED = 4,
    // An input that outlives the step, such as a parameter, and so is free to keep.
    BRAZE_MARK_STATIC = 8,
    // An input that the forward pass overwrites.
    BRAZE_MARK_OVERWRITTEN = 16,
    // As activation checkpointing asks.
    BRAZE_MARK_SAVE = 32,
    BRAZE_MARK_RECOMPUTE = 64,
};

// Which saved tensors are kept as 8-bit floats.
typedef struct braze_quantization {
    // A bit for each braze_dtype that may be, so that zero turns it off.
    uint32_t dtypes;
    // At the symbols' example values.
    int64_t least_bytes;
    // Whether each row has a scale, which takes a byte.
    bool scaled;
    bool excludes_inputs;
} braze_quantization;

typedef enum braze_fate {
    BRAZE_FATE_UNUSED,
    // The backward pass computes it, perhaps for the second time.
    BRAZE_FATE_COMPUTED,
    BRAZE_FATE_SAVED,
    // Through the operators "braze.to_fp8" and "braze.from_fp8".
    BRAZE_FATE_QUANTIZED,
} braze_fate;

// It lives as long as the graph.
typedef struct braze_cut {
    // A braze_fate for each tensor.
    const uint8_t *fates;
    // For each tensor, the first that equals it, which the caller is to use in its place.
    const braze_value *twins;
    // For each call, a bit for each of its first 64 tensor arguments of which it needs only the sizes.
    const uint64_t *unread;
    int32_t value_count, call_count;
    // At the symbols' example values: what is kept, without static inputs, and how much less that is for
    // being quantized.
    int64_t saved_bytes, spared_bytes;
    // For each tensor, whether to move its second dimension to the end before it is quantized or saved, which
    // spares both passes a transposition. Such a tensor is contiguous, and neither an input nor an output.
    const bool *channels_last;
} braze_cut;

// `marks` has the braze_mark bits of each of the graph's `mark_count` tensors. Of the options, only `target`
// matters. `quantization` may be NULL.
braze_code braze_graph_cut(braze_graph *graph, const braze_options *options, const uint8_t *marks,
                           int32_t mark_count, const braze_quantization *quantization, const braze_cut **cut,
                           braze_status *status);

// Has the program release its inputs' slots as it goes, so that a backward pass frees what was saved.
void braze_graph_release_inputs(braze_graph *graph);
// Has a GPU launch the generated kernels in their usual shapes, untimed, so that a forward pass gives the
// same bits however it saves its activations.
void braze_graph_keep_sum_order(braze_graph *graph);

#ifdef __cplusplus
}
#endif

#endif
