// A stored program across releases: fields, tables and parameters come and go.
#include "harness.h"

#include "base/target.h"
#include "braze/kernel.h"
#include "package/gpu_steps.h"
#include "package/program.h"

#include <string.h>

typedef struct Trial {
    Arena arena;
    Text encoded;
    Program program;
    braze_status status;
} Trial;

// One matmul on a GPU, whose parameters are all `value`.
static Program matmul_program(Arena *arena, int parameters, int64_t value) {
    Program program = {.header = {TARGET_CUDA, 90, .kernel_abi = BRAZE_KERNEL_ABI}};
    PUSH(arena, program.sizes, (ProgramSize){.left = value});
    PUSH(arena, program.note_sizes, (ProgramSize){0});
    PUSH(arena, program.notes, (ProgramNote){0});
    PUSH(arena, program.steps, (ProgramStep){STEP_MATMUL, .parameters = {0, parameters}});
    for (int i = 0; i < parameters; i++)
        PUSH(arena, program.words, 0);
    return program;
}

enum { PARAMETERS = sizeof(GpuMatmul) / sizeof(int64_t) };

static void encode(Trial *trial, Program program) {
    trial->encoded = text_create(&trial->arena);
    program_encode(&program, &trial->encoded);
}

// A later section of the same name takes the earlier one's place.
static void add_section(Trial *trial, const char *name, const int32_t *fields, int32_t count) {
    char padded[24] = "";
    text_append(&trial->encoded, strncpy(padded, name, sizeof padded - 1), sizeof padded);
    text_append(&trial->encoded, (int32_t[]){4 * count, 1}, 8);
    text_append(&trial->encoded, fields, 4 * (size_t)count);
}

static void decode_and_check(void *context) {
    Trial *trial = context;
    trial->program = program_decode(&trial->arena, trial->encoded.data, trial->encoded.length);
    program_check(&trial->arena, &trial->program);
}

static braze_code load(Trial *trial) {
    return arena_try(&trial->arena, &trial->status, decode_and_check, trial);
}

static void only_a_kernel_has_other_shapes(void **state) {
    (void)state;
    Trial trial = {0};
    Program program = matmul_program(&trial.arena, PARAMETERS, 7);
    PUSH(&trial.arena, program.shapes, (ProgramShape){0});
    encode(&trial, program);
    assert_int_equal(load(&trial), BRAZE_INVALID_ARGUMENT);
    assert_contains(trial.status.message, "launch shape");
    arena_free(&trial.arena);
}

static void fields_and_tables_may_come_and_go(void **state) {
    (void)state;
    Trial trial = {0};
    encode(&trial, matmul_program(&trial.arena, PARAMETERS, 7));
    add_section(&trial, "later", (int32_t[]){1, 2}, 2);
    add_section(&trial, "sizes", (int32_t[]){5}, 1);
    int32_t header[32] = {TARGET_CUDA, 80, 0, 0, BRAZE_KERNEL_ABI};
    add_section(&trial, "header", header, COUNT_OF(header));
    assert_int_equal(load(&trial), BRAZE_OK);
    assert_true(trial.program.sizes.items->left == 5 && trial.program.header.capability == 80);

    header[COUNT_OF(header) - 1] = 1;
    add_section(&trial, "header", header, COUNT_OF(header));
    assert_int_equal(load(&trial), BRAZE_UNSUPPORTED);
    assert_contains(trial.status.message, "newer Braze");
    arena_free(&trial.arena);
}

static void gpu_parameters_may_come_and_go(void **state) {
    (void)state;
    Trial trial = {0};
    const Program *program = &trial.program;
    encode(&trial, matmul_program(&trial.arena, PARAMETERS - 1, 7));
    assert_int_equal(load(&trial), BRAZE_OK);
    Span parameters = program->steps.items->parameters;
    assert_int_equal(parameters.count, PARAMETERS);
    for (int i = 0; i < PARAMETERS; i++)
        assert_int_equal(program->sizes.items[program->words.items[parameters.first + i]].left,
                         i < PARAMETERS - 1 ? 7 : 0);

    encode(&trial, matmul_program(&trial.arena, PARAMETERS + 1, 0));
    assert_int_equal(load(&trial), BRAZE_OK);
    encode(&trial, matmul_program(&trial.arena, PARAMETERS + 1, 7));
    assert_int_equal(load(&trial), BRAZE_UNSUPPORTED);
    arena_free(&trial.arena);
}

#define REFUSED(change, code)                                          \
    do {                                                               \
        Program program = matmul_program(&trial.arena, PARAMETERS, 0); \
        change;                                                        \
        encode(&trial, program);                                       \
        assert_int_equal(load(&trial), code);                          \
    } while (0)

static void what_is_unknown_or_out_of_bounds_is_refused(void **state) {
    (void)state;
    Trial trial = {0};
    REFUSED(program.header.kernel_abi++, BRAZE_UNSUPPORTED);
    REFUSED(program.steps.items->kind = 1000, BRAZE_UNSUPPORTED);
    REFUSED(program.sizes.items->kind = 1000, BRAZE_UNSUPPORTED);
    REFUSED(program.sizes.items->kind = SIZE_ADD, BRAZE_INVALID_ARGUMENT);
    REFUSED(program.sizes.items->kind = SIZE_SYMBOL, BRAZE_INVALID_ARGUMENT);
    REFUSED(program.words.items[3] = 1, BRAZE_INVALID_ARGUMENT);
    REFUSED(program.steps.items->parameters.count++, BRAZE_INVALID_ARGUMENT);
    REFUSED(program.steps.items->reads.count = 1, BRAZE_INVALID_ARGUMENT);
    REFUSED(program.header.prepare_steps = 1, BRAZE_INVALID_ARGUMENT);
    encode(&trial, matmul_program(&trial.arena, PARAMETERS, 0));
    trial.encoded.length--;
    assert_int_equal(load(&trial), BRAZE_INVALID_ARGUMENT);
    arena_free(&trial.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_kernel_has_other_shapes),
        cmocka_unit_test(fields_and_tables_may_come_and_go),
        cmocka_unit_test(gpu_parameters_may_come_and_go),
        cmocka_unit_test(what_is_unknown_or_out_of_bounds_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
