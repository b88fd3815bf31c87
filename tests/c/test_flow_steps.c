// The steps that jump, read a size back and call a registered operator, in a program that has no kernels.
#include "harness.h"

#include "base/target.h"
#include "braze/kernel.h"
#include "runtime/loaded.h"

#include <stdio.h>
#include <string.h>

enum { LIMIT, GOES_ON, COUNT, STACK, OUTPUT, MOST_TRIPS = 100 };
enum { ZERO, ONE, EIGHT, TRIPS, STACK_BYTES };
enum { NEXT, TEST, APPEND, REPEAT, READ, COPY, STEPS };

typedef struct Trial {
    Arena arena;
    Program program;
    Text encoded;
    int64_t count, output[MOST_TRIPS], rows;
    braze_status status;
} Trial;

// (Tensor limit) -> (whether to go on, the count so far)
static bool count_on(const braze_operator_call *call) {
    int64_t *count = call->context, limit = *(int64_t *)call->arguments->tensor.data;
    if (limit < 0) {
        (void)snprintf(call->error, call->error_bytes, "no negative %s", call->arguments->name);
        return false;
    }
    *(bool *)call->results[0].tensor.data = *count < limit;
    *(int64_t *)call->results[1].tensor.data = (*count)++;
    return true;
}

static void add_step(Trial *trial, ProgramStep step, int writes, int reads, const int32_t *buffers) {
    Program *program = &trial->program;
    step.writes = (Span){program->words.count, writes};
    step.reads = (Span){program->words.count + writes, reads};
    for (int i = 0; i < writes + reads; i++)
        PUSH(&trial->arena, program->words, buffers[i]);
    PUSH(&trial->arena, program->steps, step);
    PUSH(&trial->arena, program->notes, (ProgramNote){0});
}

// Stacks the counts below the limit.
static void make_program(Trial *trial) {
    static const char texts[] = "test::count\0limit";
    const Span name = {0, 11}, limit = {12, 5}, none = {11, 0};
    const ProgramSize sizes[] = {
        {0}, {.left = 1}, {.left = 8}, {.kind = SIZE_SYMBOL}, {TRIPS, EIGHT, SIZE_MULTIPLY}};
    const ProgramBuffer buffers[] = {
        {STORAGE_INPUT, .bytes = EIGHT, .last_step = REPEAT},
        {STORAGE_SCRATCH, .bytes = ONE, .last_step = TEST},
        {STORAGE_SCRATCH, .bytes = EIGHT, .last_step = READ},
        {STORAGE_LATE, .bytes = STACK_BYTES, .first_step = APPEND, .last_step = COPY},
        {STORAGE_HOSTED, {BRAZE_INT64, {0, 1}, {1, 1}}, STACK_BYTES, COPY, STEPS}};
    const ProgramArgument arguments[] = {
        {0, BRAZE_OPERATOR_LIST, -1, name, none, .items = {2, 1}},
        {0, BRAZE_OPERATOR_LIST, -1, none, none, .items = {3, 2}},
        {0, BRAZE_OPERATOR_TENSOR, 2, limit, none, .layout.dtype = BRAZE_INT64},
        {0, BRAZE_OPERATOR_TENSOR, 0, none, none, .layout.dtype = BRAZE_BOOL},
        {0, BRAZE_OPERATOR_TENSOR, 1, none, none, .layout.dtype = BRAZE_INT64}};
    Arena *arena = &trial->arena;
    Program *program = &trial->program;
    *program = (Program){.header = {TARGET_PORTABLE, .symbol_count = 1, .kernel_abi = BRAZE_KERNEL_ABI}};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        PUSH(arena, program->sizes, sizes[i]);
    for (int i = 0; i < COUNT_OF(buffers); i++)
        PUSH(arena, program->buffers, buffers[i]);
    for (int i = 0; i < COUNT_OF(arguments); i++)
        PUSH(arena, program->arguments, arguments[i]);
    for (int i = 0; i < COUNT_OF(texts); i++)
        PUSH(arena, program->bytes, texts[i]);
    PUSH(arena, program->note_sizes, (ProgramSize){0});
    PUSH(arena, program->words, TRIPS);
    PUSH(arena, program->words, ONE);
    PUSH(arena, program->outputs, (ProgramOutput){.buffer = OUTPUT});
    add_step(trial, (ProgramStep){STEP_OPERATOR, .object = COUNT_OF(arguments)}, 2, 1,
             (int32_t[]){GOES_ON, COUNT, LIMIT});
    add_step(trial, (ProgramStep){STEP_BRANCH, .number = READ}, 0, 1, (int32_t[]){GOES_ON});
    add_step(trial, (ProgramStep){STEP_APPEND, .number = REPEAT}, 1, 1, (int32_t[]){STACK, COUNT});
    add_step(trial, (ProgramStep){STEP_JUMP, .number = NEXT}, 0, 0, NULL);
    add_step(trial, (ProgramStep){.kind = STEP_READ}, 0, 1, (int32_t[]){COUNT});
    add_step(trial, (ProgramStep){STEP_JUMP, .number = STEPS}, 1, 1, (int32_t[]){OUTPUT, STACK});
}

static braze_code load(Trial *trial, braze_program **loaded) {
    trial->encoded = text_create(&trial->arena);
    program_encode(&trial->program, &trial->encoded);
    return program_load_stored(trial->encoded.data, trial->encoded.length, NULL, loaded, &trial->status);
}

static bool provide(void *context, int32_t slot, braze_tensor *tensor) {
    Trial *trial = context;
    trial->rows = tensor->sizes[0];
    tensor->data = trial->output;
    return slot == OUTPUT && trial->rows <= MOST_TRIPS;
}

static bool take_output(void *context, int32_t index, int32_t slot, const braze_tensor *view,
                        int64_t offset) {
    return context && !index && slot == OUTPUT && !view && !offset;
}

static braze_code run(Trial *trial, const braze_program *loaded, int64_t limit) {
    const braze_host host = {trial, provide, .output = take_output};
    const braze_run call = {(void *[]){&limit}, (int64_t[]){0}, 1, &host, NULL};
    braze_workspace *workspace = braze_workspace_create();
    braze_prepared *prepared;
    trial->count = 0;
    assert_int_equal(braze_program_prepare(loaded, workspace, &call, &prepared, &trial->status), BRAZE_OK);
    braze_code code = braze_program_run(loaded, prepared, workspace, &call, &trial->status);
    braze_prepared_destroy(prepared);
    braze_workspace_destroy(workspace);
    return code;
}

static void a_loop_stacks_what_an_operator_gives(void **state) {
    (void)state;
    Trial trial = {0};
    braze_program *loaded;
    make_program(&trial);
    assert_int_equal(load(&trial, &loaded), BRAZE_UNSUPPORTED);
    assert_contains(trial.status.message, "not registered: test::count");
    assert_int_equal(
        braze_register_operators((braze_operator[]){{"test::count", NULL, NULL}, {0}}, &trial.status),
        BRAZE_INVALID_ARGUMENT);
    assert_int_equal(braze_register_operators(
                         (braze_operator[]){{"test::count", count_on, &trial.count}, {0}}, &trial.status),
                     BRAZE_OK);
    assert_int_equal(load(&trial, &loaded), BRAZE_OK);

    assert_int_equal(run(&trial, loaded, -1), BRAZE_ASSERTION_FAILED);
    assert_string_equal(trial.status.message, "test::count: no negative limit");
    assert_int_equal(run(&trial, loaded, MOST_TRIPS + 1), BRAZE_HOST_FAILED);
    for (int64_t limit = 0; limit <= MOST_TRIPS; limit += 25) {
        assert_int_equal(run(&trial, loaded, limit), BRAZE_OK);
        assert_int_equal(trial.rows, limit);
        for (int64_t i = 0; i < limit; i++)
            assert_int_equal(trial.output[i], i);
    }
    braze_program_destroy(loaded);
    arena_free(&trial.arena);
}

#define DAMAGED(change)                                                  \
    do {                                                                 \
        make_program(&trial);                                            \
        trial.program.change;                                            \
        assert_int_equal(load(&trial, &loaded), BRAZE_INVALID_ARGUMENT); \
    } while (0)

static void damage_is_refused(void **state) {
    (void)state;
    Trial trial = {0};
    braze_program *loaded;
    DAMAGED(steps.items[TEST].number = STEPS + 1);
    DAMAGED(steps.items[REPEAT].number = -1);
    DAMAGED(steps.items[READ].number = 1);
    DAMAGED(steps.items[READ].reads.count = 0);
    DAMAGED(steps.items[COPY].reads.count = 0);
    DAMAGED(steps.items[NEXT].object++);
    DAMAGED(steps.items[NEXT].object = 1);
    DAMAGED(buffers.items[COUNT].bytes = ONE);
    DAMAGED(buffers.items[STACK].storage = STORAGE_SCRATCH);
    DAMAGED(buffers.items[GOES_ON].storage = STORAGE_HOSTED);
    DAMAGED(arguments.items[0].name.count++);
    DAMAGED(arguments.items[1].items.count++);
    DAMAGED(arguments.items[1].items.first = 1);
    DAMAGED(arguments.items[2].buffer = 3);
    DAMAGED(arguments.items[3].kind = BRAZE_OPERATOR_INTEGER);
    arena_free(&trial.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loop_stacks_what_an_operator_gives),
        cmocka_unit_test(damage_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
