// The contract between generated CPU kernels and the runtime. Stored programs depend on every layout here,
// so it only grows: by members at the end of braze_call and braze_routines, by enumerators, and by giving
// a meaning to `reserved` members, which kernels set to zero. Each release that does so raises
// BRAZE_KERNEL_ABI, and a runtime runs every program whose number is at most its own.
#ifndef BRAZE_KERNEL_H
#define BRAZE_KERNEL_H

#include <stdint.h>

#define BRAZE_KERNEL_ABI 3

typedef struct braze_call braze_call;
typedef struct braze_routines braze_routines;

typedef struct braze_claims {
    int64_t count __attribute__((aligned(64)));
} braze_claims;

// One thread's view of one step. Every thread of the team calls the kernel once; the runtime waits for
// all of them afterwards. Threads never wait for each other inside a kernel.
struct braze_call {
    void *const *buffers;
    const int64_t *symbols;
    const braze_routines *routines;
    int32_t thread, threads;
    // A counter for each thread, zero when the step starts, by which the routines share out their work.
    braze_claims *claims;
    // A kernel stores the number, from 1, of a check that failed.
    int32_t *fault;
    // This thread's memory, aligned to 64 bytes and valid until it asks again. On NULL the kernel
    // returns at once; the runtime has noted the failure.
    void *(*scratch)(const braze_call *call, int64_t bytes);
    // Likewise, but the same for the whole team until the step ends. All must ask for the same size.
    void *(*team_scratch)(const braze_call *call, int64_t bytes);
    // Shared by the team and zero when the step starts, so that the thread that finishes last can tell.
    int64_t *finished;
};

typedef void braze_kernel(const braze_call *call);

// The element type that a routine computes in, and so, unless stated, of all memory it is handed.
typedef enum braze_real { BRAZE_REAL_F32, BRAZE_REAL_F64 } braze_real;

// A rectangle of matrix number `batch`, held row by row: element (row + i, column + j) is at
// data[i * stride + j]. Nothing outside the rectangle is read or written.
typedef struct braze_tile {
    int64_t batch, row, rows, column, columns;
    void *data;
    int64_t stride;
} braze_tile;

// Generated code that fills a tile (a prologue) or consumes a finished one (an epilogue).
typedef void braze_tile_function(const braze_call *call, const braze_tile *tile);

typedef enum braze_element {
    BRAZE_ELEMENT_REAL, // the type that the routine computes in
    BRAZE_ELEMENT_BF16,
    BRAZE_ELEMENT_F16,
    BRAZE_ELEMENT_I8,
} braze_element;

// Int8 element (i, j) stands for (element - zero) * scale. Its scale is
// scales[j * scale_stride + i / group], and its zero likewise, or 0 if `zeros` is NULL.
typedef struct braze_scaling {
    // A multiple of 16, or at least the number of rows.
    int64_t group;
    const void *scales;
    const int8_t *zeros;
    int64_t scale_stride, zero_stride;
    // A braze_element that is a float.
    int32_t scale_element, reserved;
} braze_scaling;

// A batch of matrices, either in memory (`locate` is set) or computed on demand (`fetch` is set).
typedef struct braze_operand {
    // Returns element (0, 0). The strides count elements and may be any value from 0 up.
    const void *(*locate)(const braze_call *call, int64_t batch);
    int64_t row_stride, column_stride;
    // May be asked for any rectangle, any number of times.
    braze_tile_function *fetch;
    // Whether `fetch` fills tiles of the transposed matrix.
    int32_t fetch_transposed;
    // A braze_element. Only the right operand of a float32 matmul, located and not in panels, may be
    // other than real, and one of its strides is then 1. With `scaling`, that is the row stride.
    int32_t element;
    const braze_scaling *scaling;
    int64_t reserved;
} braze_operand;

// From ABI 3: all that a float32 routine's `finish` does, if it is no more than
//   result[at] = min(max(fma(sum, scales[column], shifts[column]) + addends[at], low), high)
// where `at` is batch * batch_stride + row * stride + column. A NaN stays one. Any of the three tables may be
// NULL, and `addends` may be `result`.
typedef struct braze_ending {
    float *result;
    const float *scales, *shifts, *addends;
    int64_t batch_stride, stride;
    float low, high;
} braze_ending;

// In the three routines below each result element reaches `finish` exactly once, unless the routine has an
// `ending` and does that instead. A tile's first column is a multiple of the target's float32 lanes, and so
// is its width unless it ends at the last column (both counted within the group, if a convolution's groups
// have panels of their own).

// [batch][m][k] times [batch][k][n]. Any size may be zero.
typedef struct braze_matmul {
    braze_real real;
    int64_t batch, m, n, k;
    braze_operand left, right;
    // Unless zero, `right.locate` gives [ceil(n / panel)][k][panel], padded with zeros.
    int64_t panel;
    braze_tile_function *finish;
    const braze_ending *ending;
    int64_t reserved[3];
} braze_matmul;

// Three spatial dimensions, the unused leading ones of size 1. Input and result are one matrix for each
// image, with a row for each pixel and a column for each channel. Pixels outside the input are zero.
//   plain:      input position  = output position * stride - padding + tap * dilation
//   transposed: output position = input position * stride - padding + tap * dilation
typedef struct braze_convolution {
    braze_real real;
    int64_t images, groups, group_inputs, group_outputs;
    int64_t input_size[3], output_size[3], taps[3], stride[3], padding[3], dilation[3];
    int32_t transposed;
    braze_operand input;
    // [groups][ceil(group_outputs / panel)][taps][group_inputs][panel], padded with zeros. Depthwise
    // (several groups, one input and one output in each): [ceil(groups / panel)][taps][panel].
    // From ABI 2, x86-64 float32 groups of `panel` inputs and outputs, a divisor of the lanes, may share
    // vectors: [ceil(groups * panel / lanes)][taps][group_inputs][lanes].
    const void *weights;
    int64_t panel;
    braze_tile_function *finish;
    // From ABI 2: the weights have the first layout, even if the sizes turn out to be depthwise.
    int64_t keeps_groups_apart;
    const braze_ending *ending;
    int64_t reserved[2];
} braze_convolution;

// softmax(scale * query key^T + mask) value. A row with no visible key gives zeros.
typedef struct braze_attention {
    braze_real real;
    int64_t batch, queries, keys, depth, value_depth;
    // [queries][depth], [keys][depth], [keys][value_depth] and [queries][keys]. The mask may be all NULL.
    braze_operand query, key, value, mask;
    double scale;
    // Whether query i sees only keys 0 to i.
    int32_t causal;
    // [batch][queries], or NULL. Zero for a row with no visible key.
    void *logsumexp;
    braze_tile_function *finish;
    // Whether the rows of each mask are all equal.
    int32_t mask_shared;
    int64_t reserved[4];
} braze_attention;

// For each row of keys[rows][length], the positions of its `keep` smallest keys in ascending order, equal
// keys in order of position, into positions[rows][keep].
typedef struct braze_sort {
    int64_t rows, length, keep;
    const int64_t *keys;
    int64_t *positions;
    int64_t reserved[4];
} braze_sort;

// Element (i, j) is at data[i * stride + j]. `data` is NULL if there is no such matrix.
typedef struct braze_matrix {
    void *data;
    int64_t stride;
} braze_matrix;

// Shaped as in braze_attention, each gradient like its tensor. The logsumexp is one row; the seed, an int64.
typedef struct braze_attention_matrices {
    braze_matrix query, key, value, mask, seed, output, logsumexp, output_gradient;
    braze_matrix query_gradient, key_gradient, value_gradient, mask_gradient;
} braze_attention_matrices;

// Attention that drops weights, which writes the output and the logsumexp; or the gradient of any attention,
// which reads those and the output's gradient, and writes the other gradients.
typedef struct braze_training_attention {
    braze_real real;
    int32_t causal;
    int64_t batch, queries, keys, depth, value_depth;
    // The probability of dropping a weight counts only if there is a seed.
    double scale, dropout;
    // Sets those matrices that there are.
    void (*locate)(const braze_call *call, int64_t batch, braze_attention_matrices *matrices);
    int64_t reserved[4];
} braze_training_attention;

// Precompiled for each instruction set. Every thread of the team calls with an equal description.
struct braze_routines {
    void (*matmul)(const braze_call *call, const braze_matmul *matmul);
    void (*convolution)(const braze_call *call, const braze_convolution *convolution);
    void (*attention)(const braze_call *call, const braze_attention *attention);
    void (*sort)(const braze_call *call, const braze_sort *sort);
    void (*dropout_attention)(const braze_call *call, const braze_training_attention *attention);
    void (*attention_gradient)(const braze_call *call, const braze_training_attention *attention);
};

#endif
