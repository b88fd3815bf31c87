// A compiled program as data: flat tables that refer to each other by position, and no pointers, so that
// storing one is writing the tables one after another.
//
// Packages store these structs for good. So none has padding; enumerators are only appended, and so are
// fields, for which zero means "as before"; Span and ProgramLayout never grow. An older runtime refuses a
// program that sets a field which it does not know, and ignores a table which it does not know.
#ifndef BRAZE_PACKAGE_PROGRAM_H
#define BRAZE_PACKAGE_PROGRAM_H

#include "base/storage.h"
#include "base/text.h"

// Positions [first, first + count) of a table.
typedef struct Span {
    int32_t first, count;
} Span;

typedef enum SizeKind {
    SIZE_CONSTANT, // left
    SIZE_SYMBOL,   // symbol number `left`
    SIZE_ADD,      // the rest combine two earlier sizes
    SIZE_MULTIPLY,
    SIZE_FLOOR_DIVIDE,
    SIZE_MODULO,
    SIZE_MINIMUM,
    SIZE_MAXIMUM,
} SizeKind;

typedef struct ProgramSize {
    int64_t left;
    int32_t right, kind;
} ProgramSize;

typedef struct ProgramLayout {
    int32_t dtype;
    // In `words`, which there name sizes.
    Span sizes, strides;
} ProgramLayout;

// A buffer's position is also its slot in the host.
typedef struct ProgramBuffer {
    int32_t storage;
    ProgramLayout layout;
    // A size: from its first element to the end of its last.
    int32_t bytes;
    // The steps that need it. An output's last is past the end.
    int32_t first_step, last_step;
} ProgramBuffer;

typedef enum StepKind {
    STEP_KERNEL,
    STEP_EXTERN,
    // These call NVIDIA's libraries.
    STEP_MATMUL,
    STEP_CONVOLUTION,
    STEP_ATTENTION,
    STEP_ATTENTION_GRADIENT,
    STEP_WEIGHT_GRADIENT,
    // The runtime does these itself; the last only on the CPU.
    STEP_READ,     // symbol `number` gets the eight bytes that it reads
    STEP_BRANCH,   // unless the bool that it reads is true, the run goes on at step `number`
    STEP_JUMP,     // copies each buffer that it reads into one that it writes, and goes on at step `number`
    STEP_APPEND,   // likewise, but to the ends of late buffers, which grow
    STEP_OPERATOR, // calls a registered function with `object` values of `arguments`, from `number` on
} StepKind;

static inline bool step_kind_is_flow(int32_t kind) {
    return kind >= STEP_READ && kind <= STEP_OPERATOR;
}

static inline bool step_kind_has_kernel(int32_t kind) {
    return kind == STEP_KERNEL || kind == STEP_ATTENTION || kind == STEP_ATTENTION_GRADIENT;
}

typedef struct ProgramStep {
    int32_t kind;
    // A kernel is the function kernel_<number> of an object. An extern is that call of the captured graph.
    int32_t number, object;
    // In `words`, which there name buffers. A kernel's arguments are both lists, in this order.
    Span writes, reads;
    // A size: roughly its vector instructions, times the lanes.
    int32_t work;
    Span faults;
    // On a GPU: in `words`, which there name sizes. See package/gpu_steps.h.
    Span parameters;
    // Whether the run pauses after it, to release the inputs that no later step needs.
    int32_t releases_inputs;
    // On the CPU: how many of the steps after it may run together with it. See runtime/cpu/chain.h.
    int32_t chained;
} ProgramStep;

// The step's buffers, written and read, in `words`.
static inline Span step_buffers(const ProgramStep *step) {
    return (Span){step->writes.first, step->writes.count + step->reads.count};
}

// Whether it launches a kernel or calls a library.
static inline bool step_is_for_device(const ProgramStep *step) {
    return step->kind != STEP_EXTERN && !step_kind_is_flow(step->kind);
}

static inline bool step_calls_library(const ProgramStep *step) {
    return step->kind != STEP_KERNEL && step_is_for_device(step);
}

typedef struct ProgramFault {
    int32_t code, call;
    // In `bytes`.
    Span message;
} ProgramFault;

typedef struct ProgramOutput {
    int32_t buffer, is_view;
    ProgramLayout view;
    int32_t offset;
} ProgramOutput;

// What the step at the same position does, for the profiler and the report. A run never reads it.
typedef struct ProgramNote {
    // Text in `bytes`: such as "matmul"; its sizes; and its generated code, which may be left out.
    Span kind, shape, code;
    // The braze_dtype that it computes in.
    int32_t dtype;
    // In `note_sizes`, a table like `sizes`: its floating-point operations, and the bytes it reads and
    // writes.
    int32_t flops, traffic;
    // In `operators`.
    Span operators;
} ProgramNote;

// A call of the captured graph, and its operator's name in `bytes`.
typedef struct ProgramOperator {
    int32_t call;
    Span name;
} ProgramOperator;

// A value for a registered operator. A call's values follow each other: the list of its arguments, which has
// the operator's name; that of its results; and the rest.
typedef struct ProgramArgument {
    // An integer or a real's bits, unless a buffer holds it.
    int64_t number;
    // A braze_operator_kind, and which of the step's buffers, written and read, holds it, or -1.
    int32_t kind, buffer;
    // In `bytes`, where a zero follows each.
    Span name, string;
    // Counted from the call's first value.
    Span items;
    ProgramLayout layout;
    int32_t unused;
} ProgramArgument;

// Another launch of a GPU's kernel step, with the same arguments and the same results but for the order of
// its sums. Such a step reads nothing that it writes, so it may be repeated to time them.
typedef struct ProgramShape {
    // A hash of the code of the step's kernel, the same in any program.
    uint64_t recipe;
    // As a step's. `blocks` and `threads` are sizes.
    int32_t step, number, object, blocks, threads, unused;
} ProgramShape;

// X(element type, name)
#define PROGRAM_TABLES(X)         \
    X(ProgramSize, sizes)         \
    X(ProgramBuffer, buffers)     \
    X(ProgramStep, steps)         \
    X(ProgramFault, faults)       \
    X(ProgramOutput, outputs)     \
    X(ProgramArgument, arguments) \
    X(ProgramShape, shapes)       \
    X(ProgramNote, notes)         \
    X(ProgramOperator, operators) \
    X(ProgramSize, note_sizes)    \
    X(Span, objects)              \
    X(uint64_t, recipes)          \
    X(int32_t, words)             \
    X(char, bytes)

typedef struct ProgramHeader {
    // A TargetId, and for TARGET_CUDA the compute capability, such as 90.
    int32_t target, capability;
    int32_t symbol_count;
    // The first steps are the prepare program.
    int32_t prepare_steps;
    // The BRAZE_KERNEL_ABI that it was compiled with.
    int32_t kernel_abi;
} ProgramHeader;

// Inputs are the first buffers; the others are in the order of their first steps. An object is a shared
// library, a cubin or zero-terminated PTX in `bytes`. Each step of the prepare program has a recipe, a hash
// of its code: steps with equal recipes, parameters and operands give equal results, in any program.
typedef struct Program {
    ProgramHeader header;
#define X(type, name) LIST(type) name;
    PROGRAM_TABLES(X)
#undef X
} Program;

// These three run under arena_try. Decoding copies into the arena, and trusts what the tables say.
void program_encode(const Program *program, Text *encoded);
Program program_decode(Arena *arena, const char *encoded, size_t length);
// For a program from a package: refuses one that is damaged or too new, and brings an older one up to date.
void program_check(Arena *arena, Program *program);

enum { USED_TO_PREPARE = 1, USED_TO_RUN = 2, USED_TO_WRITE = 4 };

// Whether it has such steps as step_kind_is_flow means.
bool program_has_flow(const Program *program);
int program_input_count(const Program *program);
// By buffer: those of the bits above that apply. Runs under arena_try.
uint8_t *program_buffer_uses(Arena *arena, const Program *program);

// Saturates, so that an absurd size ends in a failed allocation rather than a small one.
int64_t size_combine(SizeKind kind, int64_t a, int64_t b);
// Fill in the values of the program's `sizes`, and of its `note_sizes`.
void evaluate_sizes(const Program *program, const int64_t *symbols, int64_t *values);
void evaluate_note_sizes(const Program *program, const int64_t *symbols, int64_t *values);

#endif
