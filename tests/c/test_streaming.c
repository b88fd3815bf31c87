// Streams the weights of made-up step lists through a driver that copies nothing, and checks each copy and
// each step as it is enqueued: no weight is overwritten before its last reader has ended, every reader waits
// for its copy, and all memory is within the budget.
#include "harness.h"
#include "random.h"

#include "braze/offload.h"
#include "runtime/cuda/driver.h"
#include "runtime/stream/streamer.h"

#include <stdlib.h>
#include <string.h>

enum { CELL = 1 << 18, MOST_CELLS = 1 << 13, MOST_WEIGHTS = 400, MOST_PROGRAMS = 4, TRIALS = 150 };

static char *const DEVICE_MEMORY = (char *)((uintptr_t)1 << 40), *const HOST_MEMORY =
                                                                     (char *)((uintptr_t)1 << 44);
static void *const COPY_STREAM = (void *)1;

// ---- the checker ----

// Copies and steps are each numbered from 1, and each end in that order.
typedef struct Event {
    int64_t copies, steps;
} Event;

static struct Checker {
    int64_t budget, allocated, copied_bytes;
    // What has been enqueued, and how much of the other stream's work each stream has waited for.
    Event enqueued, awaited;
    struct {
        const char *source;
        int64_t copy, last_reader;
    } cells[MOST_CELLS];
} checker;

static int succeed(void) {
    return 0;
}

static int allocate(void **memory, size_t bytes) {
    assert_int_equal(checker.allocated, 0);
    assert_in_range(bytes, 1, checker.budget);
    memset(checker.cells, 0, sizeof checker.cells);
    checker.allocated = (int64_t)bytes;
    *memory = DEVICE_MEMORY;
    return 0;
}

static int wait_for_context(void) {
    checker.awaited = checker.enqueued;
    return 0;
}

static int free_memory(void *memory) {
    assert_ptr_equal(memory, DEVICE_MEMORY);
    assert_memory_equal(&checker.awaited, &checker.enqueued, sizeof(Event));
    checker.allocated = 0;
    return 0;
}

static int create_stream(void **stream, unsigned flags) {
    assert_int_equal(flags, DRIVER_STREAM_NON_BLOCKING);
    *stream = COPY_STREAM;
    return 0;
}

static int create_event(void **event, unsigned flags) {
    (void)flags;
    *event = calloc(1, sizeof(Event));
    return 0;
}

static int destroy_event(void *event) {
    free(event);
    return 0;
}

static int record_event(void *event, void *stream) {
    *(Event *)event =
        stream == COPY_STREAM ? (Event){checker.enqueued.copies, 0} : (Event){0, checker.enqueued.steps};
    return 0;
}

static int await_event(void *stream, void *event, unsigned flags) {
    (void)flags;
    if (stream == COPY_STREAM)
        checker.awaited.steps = size_combine(SIZE_MAXIMUM, checker.awaited.steps, ((Event *)event)->steps);
    else
        checker.awaited.copies = size_combine(SIZE_MAXIMUM, checker.awaited.copies, ((Event *)event)->copies);
    return 0;
}

static int64_t first_cell(const char *address, int64_t bytes) {
    assert_in_range(address - DEVICE_MEMORY, 0, checker.allocated - bytes);
    assert_int_equal((address - DEVICE_MEMORY) % CELL, 0);
    return (address - DEVICE_MEMORY) / CELL;
}

static int upload(void *to, const void *from, size_t bytes, void *stream) {
    assert_ptr_equal(stream, COPY_STREAM);
    checker.enqueued.copies++;
    checker.copied_bytes += (int64_t)bytes;
    for (int64_t i = first_cell(to, (int64_t)bytes), done = 0; done < (int64_t)bytes; i++, done += CELL) {
        assert_true(checker.cells[i].last_reader <= checker.awaited.steps);
        checker.cells[i].source = (const char *)from + done;
        checker.cells[i].copy = checker.enqueued.copies;
    }
    return 0;
}

static void read_weight(const char *address, const char *source, int64_t bytes) {
    for (int64_t i = first_cell(address, bytes), done = 0; done < bytes; i++, done += CELL) {
        assert_ptr_equal(checker.cells[i].source, source + done);
        assert_true(checker.cells[i].copy <= checker.awaited.copies);
        checker.cells[i].last_reader = checker.enqueued.steps;
    }
}

static int refuse_to_pin(void **memory, size_t bytes, unsigned flags) {
    (void)memory, (void)bytes, (void)flags;
    return DRIVER_OUT_OF_MEMORY;
}

static int install_driver(void **state) {
    (void)state;
    int (*functions[sizeof driver / sizeof(void *)])(void);
    for (int i = 0; i < COUNT_OF(functions); i++)
        functions[i] = succeed;
    memcpy(&driver, functions, sizeof driver);
    driver.allocate = allocate, driver.free = free_memory, driver.allocate_on_host = refuse_to_pin;
    driver.create_stream = create_stream, driver.wait_for_context = wait_for_context, driver.upload = upload;
    driver.create_event = create_event, driver.destroy_event = destroy_event;
    driver.record_event = record_event, driver.await_event = await_event;
    return 0;
}

// ---- step lists ----

static Arena arena;
static braze_status status;
static uint64_t random_state = 1;
// Weight i is input i of every program, and has size i.
static int64_t sizes[MOST_WEIGHTS];
static char *sources[MOST_WEIGHTS];

static int draw(int count) {
    return random_draw(&random_state, count);
}

static braze_program *create_program(int weights) {
    static int64_t programs;
    braze_program *loaded = NEW(&arena, braze_program);
    *loaded = (braze_program){.id = ++programs, .device = &cuda_device};
    for (int i = 0; i < weights; i++) {
        PUSH(&arena, loaded->program.buffers, (ProgramBuffer){.storage = STORAGE_INPUT, .bytes = i});
        sources[i] = HOST_MEMORY + (int64_t)i * CELL * MOST_CELLS;
    }
    return loaded;
}

// Returns the bytes that it reads. The weights all differ.
static int64_t add_step(Program *program, const int32_t *weights, int count, int64_t flops) {
    Span reads = {program->words.count, count};
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        PUSH(&arena, program->words, weights[i]);
        bytes += sizes[weights[i]];
    }
    PUSH(&arena, program->steps, (ProgramStep){.writes = {reads.first, 0}, .reads = reads});
    int32_t costs = program->note_sizes.count;
    PUSH(&arena, program->notes, (ProgramNote){.flops = costs, .traffic = costs + 1});
    PUSH(&arena, program->note_sizes, (ProgramSize){.left = flops});
    PUSH(&arena, program->note_sizes, (ProgramSize){.left = bytes});
    return bytes;
}

static bool is_weight(const void *context, int32_t input, const char *address) {
    (void)context, (void)input;
    return address >= HOST_MEMORY;
}

// As a device does. The run is given up before step `end`.
static braze_code run(Streamer *streamer, const braze_program *loaded, int end) {
    const Program *program = &loaded->program;
    char *addresses[MOST_WEIGHTS];
    memcpy(addresses, sources, sizeof addresses);
    Execution execution = {.loaded = loaded,
                           .program = program,
                           .run = &(braze_run){.inputs = (void *const *)sources, .gpu = &(braze_gpu){0}},
                           .status = &status,
                           .sizes = sizes,
                           .addresses = addresses,
                           .next_buffer = program->buffers.count,
                           .feeders = &(Feeder){streamer, is_weight, NULL, false},
                           .feeder_count = 1};
    braze_code code = feeders_begin(&execution);
    for (int i = 0; code == BRAZE_OK && i < program->steps.count && i < end; i++) {
        if (execution.is_streaming)
            assert_int_equal(feeders_before(&execution, i), BRAZE_OK);
        checker.enqueued.steps++;
        Span reads = program->steps.items[i].reads;
        for (int j = 0; j < reads.count; j++) {
            int32_t weight = program->words.items[reads.first + j];
            read_weight(addresses[weight], sources[weight], sizes[weight]);
        }
        if (execution.is_streaming)
            assert_int_equal(feeders_after(&execution, i), BRAZE_OK);
    }
    feeders_end(&execution);
    return code;
}

static Streamer *create_streamer(int64_t budget) {
    checker.budget = budget;
    return streamer_create(carrier_for_gpu(0, false), budget, false);
}

// Mostly in order, with some weights read again at once, some much later, and some never.
static int64_t add_random_steps(Program *program, int weights) {
    int64_t largest = 0;
    for (int next = draw(weights); next < weights; next += draw(4)) {
        int32_t reads[4];
        int count = draw(4);
        count = count < weights - next ? count : weights - next;
        for (int i = 0; i < count; i++)
            reads[i] = next + i;
        if (next && !draw(6))
            reads[count++] = draw(next);
        largest = size_combine(SIZE_MAXIMUM, largest,
                               add_step(program, reads, count, (int64_t)1 << (24 + draw(14))));
    }
    return largest;
}

static void any_steps_in_any_order_read_their_weights_within_the_budget(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS; trial++) {
        int weights = 1 + draw(trial % 10 ? 40 : MOST_WEIGHTS), count = 1 + draw(MOST_PROGRAMS);
        int64_t total = 0, smallest = 1;
        for (int i = 0; i < weights; i++)
            total += sizes[i] = (int64_t)CELL * (1 + draw(draw(8) ? 4 : 30));
        braze_program *programs[MOST_PROGRAMS];
        for (int i = 0; i < count; i++) {
            programs[i] = create_program(weights);
            smallest = size_combine(SIZE_MAXIMUM, smallest, add_random_steps(&programs[i]->program, weights));
        }
        Streamer *streamer = create_streamer(smallest + (draw(4) ? draw((int)(total >> draw(3))) : 0));
        for (int call = 0; call < 20; call++) {
            if (!draw(12))
                streamer_refresh(streamer);
            const braze_program *program = programs[draw(4) ? call % count : draw(count)];
            assert_int_equal(run(streamer, program, draw(8) ? INT32_MAX : draw(weights)), BRAZE_OK);
        }
        streamer_destroy(streamer);
        assert_int_equal(checker.allocated, 0);
        arena_free(&arena);
    }
}

// Each step reads one weight of four cells.
static braze_program *create_layers(int first, int count, int weights) {
    braze_program *loaded = create_program(weights);
    for (int32_t i = first; i < first + count; i++) {
        sizes[i] = (int64_t)4 * CELL;
        add_step(&loaded->program, &i, 1, (int64_t)1 << 30);
    }
    return loaded;
}

static void the_smallest_budget_is_the_largest_step(void **state) {
    (void)state;
    braze_program *loaded = create_layers(0, 8, 8);
    int64_t smallest = add_step(&loaded->program, (int32_t[]){1, 5, 6}, 3, 1);
    for (int64_t budget = smallest - 1; budget <= smallest; budget++) {
        Streamer *streamer = create_streamer(budget);
        for (int call = 0; call < 2; call++)
            assert_int_equal(run(streamer, loaded, INT32_MAX),
                             budget < smallest ? BRAZE_INVALID_ARGUMENT : BRAZE_OK);
        streamer_destroy(streamer);
    }
    assert_contains(status.message, "the smallest that works is 3145728 bytes");
    arena_free(&arena);
}

// Whether they are one program or, as when each block is compiled by itself, ten.
static void most_of_the_budget_stays_and_the_rest_arrives_ahead_of_the_call(void **state) {
    (void)state;
    enum { LAYERS = 100 };
    const int64_t layer = (int64_t)4 * CELL, budget = 25 * layer;
    for (int count = 1; count <= 10; count += 9) {
        braze_program *programs[10];
        for (int i = 0; i < count; i++)
            programs[i] = create_layers(i * LAYERS / count, LAYERS / count, LAYERS);
        Streamer *streamer = create_streamer(budget);
        for (int call = 0; call < 4 * count; call++) {
            checker.copied_bytes = call % count ? checker.copied_bytes : 0;
            assert_int_equal(run(streamer, programs[call % count], INT32_MAX), BRAZE_OK);
        }
        int64_t totals[3];
        streamer_totals(streamer, totals);
        assert_in_range(totals[0], 2 * layer, 6 * layer);
        assert_int_equal(totals[0] + totals[1], budget);
        assert_int_equal(totals[2], LAYERS * layer - totals[1]);
        assert_int_equal(checker.copied_bytes, totals[2]);
        assert_true(checker.enqueued.copies >= checker.awaited.copies + 2);
        streamer_destroy(streamer);
    }
    arena_free(&arena);
}

static void resident_weights_are_spread_over_the_steps(void **state) {
    (void)state;
    enum { LAYERS = 120, RUN = 12 };
    Route route = {.link = {50e9, 5e-6}};
    for (int32_t i = 0; i < LAYERS; i++) {
        PUSH(&arena, route.bytes, (int64_t)32 << 20);
        PUSH(&arena, route.reads, i);
        PUSH(&arena, route.stops, (Stop){4e-4, {i, 1}, i == 0});
    }
    Itinerary plan = itinerary_plan(&arena, &route, (int64_t)LAYERS / 2 * (32 << 20));
    for (int first = 0; first < LAYERS; first += RUN) {
        int staying = 0;
        for (int i = first; i < first + RUN; i++)
            staying += plan.homes[i] != STREAMED;
        assert_in_range(staying, RUN / 2 - 2, RUN / 2 + 1);
    }
    arena_free(&arena);
}

static void a_failure_to_pin_is_an_error(void **state) {
    (void)state;
    braze_offload *offload;
    void *memory;
    assert_int_equal(braze_offload_create(0, 1, &offload, &status), BRAZE_OK);
    assert_int_equal(braze_offload_allocate(offload, 4096, &memory, &status), BRAZE_OUT_OF_MEMORY);
    assert_contains(status.message, "could not pin 4096");
    braze_offload_destroy(offload);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_steps_in_any_order_read_their_weights_within_the_budget),
        cmocka_unit_test(the_smallest_budget_is_the_largest_step),
        cmocka_unit_test(most_of_the_budget_stays_and_the_rest_arrives_ahead_of_the_call),
        cmocka_unit_test(resident_weights_are_spread_over_the_steps),
        cmocka_unit_test(a_failure_to_pin_is_an_error),
    };
    return cmocka_run_group_tests(tests, install_driver, NULL);
}
