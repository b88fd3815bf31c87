// Fails each allocation in turn. The work must end in BRAZE_OUT_OF_MEMORY or in the right result, leak
// nothing, and succeed when it is tried again. The linker sends every allocation here, those of Jansson,
// minizip and zlib too.
//
// An arena fails by unwinding, from wherever it needs a new block. So one in ARENA_STRIDE of its own
// allocations fails too, or with any argument each of them.
#include "package_harness.h"
#include "resources_harness.h"

#include "braze/tensors.h"
#include "pt2/pt2.h"

#include <errno.h>
#include <sys/mman.h>

enum { ARENA_STRIDE = 13, HEAP_SLACK = 64 << 10 };

static struct {
    bool is_armed, has_failed;
    int64_t left, arena_calls, arena_stride;
} faults = {.arena_stride = ARENA_STRIDE};

static bool fails_now(void) {
    if (!faults.is_armed || faults.left-- != 0)
        return false;
    errno = ENOMEM;
    return faults.has_failed = true;
}

#define WRAP(name, failure, parameters, arguments)              \
    void *real_##name parameters __asm__("__real_" #name);      \
    void *wrap_##name parameters __asm__("__wrap_" #name);      \
    void *wrap_##name parameters {                              \
        return fails_now() ? (failure) : real_##name arguments; \
    }

WRAP(malloc, NULL, (size_t bytes), (bytes))
WRAP(calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(realloc, NULL, (void *old, size_t bytes), (old, bytes))
WRAP(mmap, MAP_FAILED, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
     (at, bytes, access, flags, file, offset))

void *real_arena_allocate(Arena *from, size_t count, size_t size) __asm__("__real_arena_allocate");
void *wrap_arena_allocate(Arena *from, size_t count, size_t size) __asm__("__wrap_arena_allocate");

void *wrap_arena_allocate(Arena *from, size_t count, size_t size) {
    if (from != &arena && ++faults.arena_calls % faults.arena_stride == 0 && fails_now())
        arena_fail(from, BRAZE_OUT_OF_MEMORY, "out of memory");
    return real_arena_allocate(from, count, size);
}

// Returns from `work` unless the call succeeds.
#define TRY(call)                  \
    do {                           \
        braze_code code_ = (call); \
        if (code_ != BRAZE_OK)     \
            return code_;          \
    } while (0)

static void fail_each_allocation(braze_code (*work)(void *), void *context) {
    SUCCEEDS(work(context));
    Resources before = resources_held();
    int64_t turn = 0;
    do {
        faults.left = turn++;
        faults.arena_calls = faults.has_failed = 0;
        faults.is_armed = true;
        braze_code code = work(context);
        faults.is_armed = false;
        if (code != BRAZE_OK &&
            !(faults.has_failed && code == BRAZE_OUT_OF_MEMORY && strstr(status.message, "memory")))
            fail_msg("allocation %lld gave code %d: %s", (long long)turn, code, status.message);
    } while (faults.has_failed);
    assert_true(turn > 1);
    print_message("%lld allocations\n", (long long)turn - 1);
    assert_no_growth(before, HEAP_SLACK);
}

// ---- compiling and packaging ----

typedef struct Packing {
    braze_source source;
    braze_package_options options;
    const char *path;
    Text expected;
} Packing;

static void ignore_record(void *context, const char *json) {
    (void)context, (void)json;
}

static braze_code pack(void *context) {
    Packing *packing = context;
    TRY(braze_package(&packing->source, 1, &packing->options, packing->path, &status));
    faults.is_armed = false;
    Arena own = {0};
    Text made;
    assert_true(file_read(packing->expected.data ? &own : &arena, AT_FDCWD, packing->path, &made));
    if (!packing->expected.data)
        packing->expected = made;
    assert_int_equal(made.length, packing->expected.length);
    assert_memory_equal(made.data, packing->expected.data, made.length);
    arena_free(&own);
    return BRAZE_OK;
}

static void packaging_from_the_cache(void **state) {
    (void)state;
    use_stand_in_compiler();
    Packing packing = {
        {.path = export_program(ADDS_TO_TOTAL)}, {.record = ignore_record}, in_root("packed.brz"), {0}};
    fail_each_allocation(pack, &packing);
    assert_int_equal(find_files(".[!.]*", NULL), 0);
}

typedef struct Compiling {
    Arena own;
    const char *path;
    braze_graph *graph;
} Compiling;

static void read_graph(void *context) {
    Compiling *compiling = context;
    pt2_read(zipfile_open(&compiling->own, compiling->path), "model", &(Pt2Options){0}, &(Method){0},
             compiling->graph);
}

static braze_code compile_graph(void *path) {
    bool is_armed = faults.is_armed;
    faults.is_armed = false;
    Compiling compiling = {.path = path, .graph = braze_graph_create()};
    SUCCEEDS(arena_try(&compiling.own, &status, read_graph, &compiling));
    faults.is_armed = is_armed;
    faults.arena_calls = 0;
    braze_program *program = NULL;
    const braze_metrics *metrics;
    braze_code code = braze_compile(compiling.graph, NULL, &program, &metrics, &status);
    braze_program_destroy(program);
    braze_graph_destroy(compiling.graph);
    arena_free(&compiling.own);
    return code;
}

// The script compiles once, and copies that from then on.
static void compiling_and_loading_with_no_cache(void **state) {
    (void)state;
    use_compiler("for word; do [ \"$last\" = -o ] && out=$word; last=$word; done\n"
                 "[ -f \"$0.so\" ] && exec cp \"$0.so\" \"$out\"\ncc \"$@\" && cp \"$out\" \"$0.so\"\n");
    setenv("BRAZE_CACHE_SIZE", "1", true);
    fail_each_allocation(compile_graph, (void *)export_program(ADDS_TO_TOTAL));
    assert_int_equal(find_files("braze-*", NULL), 0);
}

// ---- loading and running ----

typedef struct Running {
    const char *path;
    braze_model_options options;
    braze_model *model, *clone;
} Running;

static braze_code call_once(braze_model *model, const float *bias) {
    braze_method *method;
    Exchange exchange;
    set_inputs(&exchange, ROWS);
    TRY(braze_model_method(model, NULL, &method, &status));
    TRY(call_with(method, &exchange, &status));
    assert_true(is_right(&exchange, (Weights){stored_weight, bias, stored_bias, 0}));
    return BRAZE_OK;
}

static braze_code replace_bias(braze_model *model, const float *bias, uint32_t flags) {
    braze_method *method;
    TRY(braze_model_method(model, NULL, &method, &status));
    TRY(braze_method_set_weights(method, &(braze_weight){"bias", vector(bias, 3), false}, 1, flags, &status));
    return call_once(model, bias);
}

static braze_code use_model(Running *running) {
    static const float other_bias[] = {7, 8, 9};
    TRY(braze_model_open(running->path, &running->options, &running->model, &status));
    TRY(replace_bias(running->model, other_bias, 0));
    TRY(replace_bias(running->model, zeros, BRAZE_WEIGHTS_BORROW));
    TRY(braze_model_clone(running->model, &running->clone, &status));
    TRY(braze_model_verify(running->clone, &status));
    return call_once(running->clone, zeros);
}

static braze_code run_and_recover(void *context) {
    Running running = *(Running *)context;
    braze_code code = use_model(&running);
    faults.is_armed = false;
    if (running.model)
        SUCCEEDS(replace_bias(running.model, stored_bias, 0));
    braze_model_destroy(running.clone);
    braze_model_destroy(running.model);
    return code;
}

static void loading_and_running(void **state) {
    (void)state;
    Running running = {.path = make_package(ONLY_READS, NULL)};
    fail_each_allocation(run_and_recover, &running);
    running.options.weight_budget = 1 << 20;
    fail_each_allocation(run_and_recover, &running);
}

static braze_code write_and_read(void *path) {
    const braze_tensor tensors[] = {matrix(stored_weight, 3, 4), vector(stored_bias, 3)};
    braze_tensor_file *file;
    for (int count = 1; count <= 2; count++) {
        TRY(count == 1
                ? braze_npy_write(path, tensors, &status)
                : braze_safetensors_write(path, (const char *[]){"weight", "bias"}, tensors, count, &status));
        TRY(braze_tensor_file_open(path, &file, &status));
        assert_int_equal(file->count, count);
        assert_memory_equal(file->tensors[0].data, stored_weight, sizeof stored_weight);
        braze_tensor_file_close(file);
    }
    return BRAZE_OK;
}

static void tensor_files(void **state) {
    (void)state;
    fail_each_allocation(write_and_read, in_root("tensors"));
}

static int set_up(void **state) {
    faults.is_armed = false;
    return create_root_and_cache(state) || unsetenv("CC") || setenv("TMPDIR", root, true) ||
           unsetenv("BRAZE_CACHE_SIZE");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, remove_root)

int main(int count, char **words) {
    (void)words;
    if (count > 1)
        faults.arena_stride = 1;
    const struct CMUnitTest tests[] = {
        TEST(packaging_from_the_cache),
        TEST(compiling_and_loading_with_no_cache),
        TEST(loading_and_running),
        TEST(tensor_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
