// What the CPU and CUDA code generators share. Every element value is a vector of LANES lanes, which
// run along the vector axis; a value that does not depend on that axis is equal in all of them. So each
// operation exists once, and an element's result cannot depend on where in a row it falls.
#ifndef BRAZE_CODEGEN_EMITTER_H
#define BRAZE_CODEGEN_EMITTER_H

#include "codegen/generate.h"

// Stands for the kernel's name until equal kernels have been found.
#define KERNEL_NAME "@"

enum { NO_AXIS = -1 };

// The ways in which an expression can be held in a variable.
typedef enum Form {
    FORM_SCALAR, // an index or a condition, in the first lane
    FORM_VECTOR, // an index in 64-bit lanes, or any other value
    FORM_NARROW, // an index in 32-bit lanes
    FORM_COUNT,
} Form;

typedef struct Scope {
    struct Scope *outer;
    bool closed;
    // The axes whose loops are open.
    uint32_t axes;
} Scope;

typedef LIST(int64_t) ShiftList;

typedef struct Emitter {
    Arena *arena;
    const Schedule *schedule;
    const Kernel *kernel;
    const Target *target;
    bool deterministic, tunable;
    // On a GPU each kernel has its own, and they are one thread's.
    int lanes;
    KernelCode *code;
    // Whether the kernel is one of a gang's.
    bool is_part;
    // The functions that are finished.
    Text text;

    // The function being written.
    Text body;
    Scope *scope;
    Map bindings[FORM_COUNT];
    // What its first lines have to fetch.
    LIST(const char *) preamble;
    Map fetched;
    int variable_count;
    int vector_axis;
    // How far apart along that axis neighbouring lanes are.
    int lane_step;
    // On a GPU, or NULL: a row's offset in the tensors that it runs along. Its vectors then start where those
    // are aligned, after a short one.
    Expr *row_offset;
    // Of the variables that hold an index.
    const char *index_type;
    // Whether a vector can be partly past the end, in which case `n` counts its active lanes.
    bool has_tail;
    // On a GPU: whether await_earlier_kernels has been called.
    bool awaits;
    // On a GPU, unless zero: how many blocks a processor must have registers for.
    int resident_blocks;
    // If set, the constant parts of a CPU loop's offsets go here, and the function takes them as an argument.
    ShiftList *shifts;
} Emitter;

#define FORMAT(emitter, ...) arena_format((emitter)->arena, __VA_ARGS__)
#define LINE(emitter, ...) text_line(&(emitter)->body, __VA_ARGS__)

// ---- emitter.c: functions, scopes and variables ----

void begin_function(Emitter *emitter);
void end_function(Emitter *emitter, const char *signature);
// Follows a line that opens a block, in which these axes have variables i<number> too.
void open_scope(Emitter *emitter, uint32_t axes);
void close_scope(Emitter *emitter);
void close_scope_then(Emitter *emitter, const char *rest);
// The variable that holds `key` here, or NULL.
const char *find_binding(const Emitter *emitter, Form form, const void *key);
void add_binding(Emitter *emitter, Form form, const void *key, const char *name);
const char *declare(Emitter *emitter, const char *type, const char *value);
const char *buffer_name(Emitter *emitter, const Node *node);
const char *symbol_name(Emitter *emitter, const Expr *symbol);
// "LANES" or "n".
const char *active_count(const Emitter *emitter);
bool varies(const Emitter *emitter, const Expr *expr);
// The suffix of the vector type that holds a dtype, such as "f32".
const char *register_of(Dtype dtype);
const char *element_type(Dtype dtype);

// ---- values.c: each returns C for the expression, after writing whatever lines that needs ----

const char *emit_scalar(Emitter *emitter, Expr *expr);
const char *emit_vector(Emitter *emitter, Expr *expr);
// Whether an index, and the sum of two such, fits 32 bits.
bool fits_narrow(const Expr *index);
// Wraps the result of integer arithmetic, or rounds a float32, to `dtype`.
const char *rounded(Emitter *emitter, Dtype dtype, const char *value);
// True in the active lanes where `condition` holds.
const char *emit_mask(Emitter *emitter, Expr *condition);
// Computes the parts of the expression that the open loops already determine.
void hoist(Emitter *emitter, Expr *expr);

// ---- memory.c ----

// Whether whole vectors of this many lanes are contiguous and start at multiples of their length.
bool is_aligned(Expr *offset, const Dims *domain, int axis, int lanes);
const char *emit_read(Emitter *emitter, Expr *read);
void emit_write(Emitter *emitter, const Node *node, Expr *offset, Expr *guard, const char *value);

// ---- loop_order.c ----

// Permutes the kernel's axes into the order of its loops, and returns the vector axis or NO_AXIS.
int arrange_loops(Kernel *kernel, int lanes);
// The reads and writes of a stage that touch memory, as OP_READs.
ExprList stage_accesses(const Kernel *kernel, const Stage *stage);

// ---- gang.c ----

// What all the parts of a gang have on a GPU.
enum { PART_LANES = 4, PART_THREADS = 128 };

void emit_gang(Emitter *emitter);

static inline bool on_gpu(const Emitter *emitter) {
    return emitter->target->id == TARGET_CUDA;
}

#endif
