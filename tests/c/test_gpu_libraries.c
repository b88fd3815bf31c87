// Planning, tuning and the terms that a matmul is put in, against stand-ins for the driver and cuBLASLt
// that work in host memory.
#include "harness.h"

#include "base/files.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/nvidia.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define UNUSED __attribute__((unused))

// ---- the stand-ins ----

enum { ALGORITHMS = 3, FASTEST = 2, LARGE_WORKSPACE = 8 << 20 };

static struct {
    size_t free_bytes;
    int capturing, allocations, held;
    bool allocator_fails;
    _Atomic int searches;
    // Replaying a graph advances the clock by the cost of the algorithm that was captured in it.
    intptr_t last_algorithm;
    // Whether a call on unaligned rows costs more, and whether the last was one.
    bool minds_alignment, was_unaligned;
    int products, box_copies;
    float clock;
} card;

// A descriptor is its attributes, by number.
typedef struct Attributes {
    int64_t at[9];
} Attributes;

enum { ROWS = 2, COLUMNS, LEADING, BATCH, BATCH_STRIDE };
enum { WORKSPACE_LIMIT = 1, TRANSPOSE_A = 3, TRANSPOSE_B, EPILOGUE = 7, BIAS };

typedef struct Proposal {
    int64_t algorithm[8], workspace_bytes, rest[3];
} Proposal;

static int succeed(void) {
    return 0;
}

static int create(void **object) {
    *object = calloc(1, sizeof(Attributes));
    return 0;
}

static int destroy(void *object) {
    free(object);
    return 0;
}

static int create_layout(Attributes **layout, int type, int64_t rows, int64_t columns, int64_t leading) {
    create((void **)layout);
    **layout = (Attributes){{type, 0, rows, columns, leading}};
    return rows < 1 || columns < 1 || leading < rows;
}

static int set_attribute(Attributes *object, int name, const void *value, size_t bytes) {
    memcpy(&object->at[name], value, bytes);
    return 0;
}

// The first choice has a large workspace.
static int propose(UNUSED void *handle, UNUSED void *operation, UNUSED void *a, UNUSED void *b,
                   UNUSED void *c, UNUSED void *d, const Attributes *preference, int wanted,
                   Proposal *proposals, int *count) {
    card.searches++;
    *count = 0;
    for (int i = preference->at[WORKSPACE_LIMIT] < LARGE_WORKSPACE; i < ALGORITHMS && *count < wanted; i++)
        proposals[(*count)++] = (Proposal){.algorithm = {i}, .workspace_bytes = i ? 0 : LARGE_WORKSPACE};
    return 0;
}

static int64_t place(const Attributes *layout, bool transposed, int64_t batch, int64_t row, int64_t column) {
    return batch * layout->at[BATCH_STRIDE] + (transposed ? column : row) +
           (transposed ? row : column) * layout->at[LEADING];
}

// Float32, with a bias and ReLU.
static int multiply(UNUSED void *handle, const Attributes *operation, UNUSED void *alpha, const float *a,
                    const Attributes *a_layout, const float *b, const Attributes *b_layout, UNUSED void *beta,
                    UNUSED void *c, UNUSED void *c_layout, float *d, const Attributes *d_layout,
                    const int64_t *algorithm) {
    const int64_t *how = operation->at, *sizes = d_layout->at;
    int64_t terms = a_layout->at[how[TRANSPOSE_A] ? ROWS : COLUMNS];
    assert_int_equal(a_layout->at[how[TRANSPOSE_A] ? COLUMNS : ROWS], sizes[ROWS]);
    assert_int_equal(b_layout->at[how[TRANSPOSE_B] ? ROWS : COLUMNS], sizes[COLUMNS]);
    card.last_algorithm = *algorithm;
    card.was_unaligned = (a_layout->at[LEADING] | b_layout->at[LEADING] | sizes[LEADING]) % 4;
    card.products++;
    // Nobody looks at what the tuner computes.
    for (int64_t batch = 0; !card.held && batch < sizes[BATCH]; batch++)
        for (int64_t row = 0; row < sizes[ROWS]; row++)
            for (int64_t column = 0; column < sizes[COLUMNS]; column++) {
                float sum = how[EPILOGUE] & 4 ? ((const float *)how[BIAS])[row] : 0;
                for (int64_t i = 0; i < terms; i++)
                    sum += a[place(a_layout, how[TRANSPOSE_A], batch, row, i)] *
                           b[place(b_layout, how[TRANSPOSE_B], batch, i, column)];
                d[place(d_layout, false, batch, row, column)] = how[EPILOGUE] & 2 ? fmaxf(sum, 0) : sum;
            }
    return 0;
}

static int count_memory(size_t *available) {
    *available = card.free_bytes;
    return 0;
}

static int is_capturing(UNUSED void *stream, int *state) {
    *state = card.capturing;
    return 0;
}

static int fill(void *to, unsigned char value, size_t bytes) {
    memset(to, value, bytes);
    return 0;
}

static int copy(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return 0;
}

static int copy_box(const BoxCopy *box) {
    card.box_copies++;
    for (size_t z = 0; z < box->depth; z++)
        for (size_t y = 0; y < box->height; y++)
            memcpy((char *)box->to.device + (z * box->to.height + y) * box->to.pitch,
                   (char *)box->from.device + (z * box->from.height + y) * box->from.pitch, box->width_bytes);
    return 0;
}

static int instantiate(intptr_t *cost) {
    *cost = (card.last_algorithm == FASTEST ? 1 : 2) + 4 * (card.minds_alignment && card.was_unaligned);
    return 0;
}

static int replay(intptr_t cost) {
    card.clock += (float)cost;
    return 0;
}

static int record_event(float *event) {
    *event = card.clock;
    return 0;
}

static int time_between(float *time, const float *start, const float *end) {
    *time = *end - *start;
    return 0;
}

// Takes the place of the runtime's own. A stand-in leaves out the last parameters if it needs none of them.
braze_code nvidia_resolve(NvidiaLibrary which, const char *const *names, int count, void **functions,
                          braze_status *status) {
    static const struct {
        const char *ending;
        void *function;
    } stand_ins[] = {
        {"LayoutCreate", create_layout}, {"DescCreate", create},
        {"PreferenceCreate", create},    {"LtCreate", create},
        {"SetAttribute", set_attribute}, {"LayoutDestroy", destroy},
        {"DescDestroy", destroy},        {"PreferenceDestroy", destroy},
        {"GetHeuristic", propose},       {"LtMatmul", multiply},
        {"MemGetInfo_v2", count_memory}, {"IsCapturing", is_capturing},
        {"MemsetD8Async", fill},         {"toDAsync_v2", copy},
        {"Memcpy3DAsync_v2", copy_box},  {"InstantiateWithFlags", instantiate},
        {"GraphLaunch", replay},         {"EventCreate", create},
        {"EventDestroy_v2", destroy},    {"EventRecord", record_event},
        {"ElapsedTime", time_between},
    };
    if (which == NVIDIA_CUDNN)
        return status_set(status, BRAZE_TOOLCHAIN_FAILED, "no cuDNN");
    for (int i = 0; i < count; i++) {
        functions[i] = succeed;
        for (int j = 0; j < COUNT_OF(stand_ins); j++) {
            const char *found = strstr(names[i], stand_ins[j].ending);
            if (found && strcmp(found, stand_ins[j].ending) == 0)
                functions[i] = stand_ins[j].function;
        }
    }
    return BRAZE_OK;
}

static void *allocate(UNUSED void *context, UNUSED int32_t device, UNUSED void *stream, int64_t bytes) {
    card.allocations++;
    card.held += !card.allocator_fails;
    return card.allocator_fails ? NULL : malloc(bytes);
}

static void release(UNUSED void *context, void *memory) {
    card.held--;
    free(memory);
}

// ---- the tests ----

enum { BUFFER_LENGTH = 512, LONG_BUFFER_LENGTH = 300000 };

static braze_gpu gpu;
static braze_status status;

static int reset(UNUSED void **state) {
    memset(&card, 0, sizeof card);
    card.free_bytes = 1 << 30;
    gpu = (braze_gpu){.allocate = allocate, .free = release};
    return driver_open(&status);
}

// With an offset and gaps.
static GpuTensor matrix(int argument, int64_t batch, int64_t rows, int64_t columns, bool by_rows) {
    return (GpuTensor){argument,
                       BRAZE_FLOAT32,
                       argument,
                       {batch, rows, columns},
                       {100, by_rows ? columns + 1 : 1, by_rows ? 1 : rows + 2}};
}

static GpuMatmul product(int64_t batch, int64_t rows, int64_t columns, int64_t terms, int layouts) {
    return (GpuMatmul){matrix(0, batch, rows, columns, layouts & 1),
                       matrix(1, batch, rows, terms, layouts & 2),
                       matrix(2, batch, terms, columns, layouts & 4),
                       {.argument = GPU_NO_ARGUMENT},
                       GPU_IDENTITY};
}

static const LibraryPlan *plan_of(StepKind kind, const void *parameters) {
    const LibraryPlan *plan;
    assert_int_equal(library_plan(&(LibraryRequest){kind, parameters, &gpu}, 1, &plan, &status), BRAZE_OK);
    assert_int_equal(card.held, 0);
    return plan;
}

static int64_t element(const GpuTensor *tensor, int64_t batch, int64_t row, int64_t column) {
    return tensor->offset + batch * tensor->strides[0] + row * tensor->strides[1] +
           column * tensor->strides[2];
}

// Checks the result, and returns the algorithm that ran.
static intptr_t run_in(int length, GpuMatmul matmul) {
    static float memory[4][LONG_BUFFER_LENGTH], expected[LONG_BUFFER_LENGTH];
    for (int i = 0; i < 4 * length; i++)
        memory[i / length][i % length] = (float)(i * 7 % 11) - 4.5F;
    memcpy(expected, memory[0], length * sizeof(float));
    const int64_t *sizes = matmul.result.sizes;
    for (int64_t batch = 0; batch < sizes[0]; batch++)
        for (int64_t row = 0; row < sizes[1]; row++)
            for (int64_t column = 0; column < sizes[2]; column++) {
                float sum =
                    matmul.bias.argument == GPU_NO_ARGUMENT ? 0 : memory[3][matmul.bias.offset + column];
                for (int64_t i = 0; i < matmul.left.sizes[2]; i++)
                    sum += memory[1][element(&matmul.left, batch, row, i)] *
                           memory[2][element(&matmul.right, batch, i, column)];
                expected[element(&matmul.result, batch, row, column)] =
                    matmul.activation == GPU_RELU ? fmaxf(sum, 0) : sum;
            }
    const LibraryPlan *plan = plan_of(STEP_MATMUL, &matmul);
    char *workspace = malloc(library_workspace_bytes(plan) + 1);
    memset(workspace, 0xFF,
           library_workspace_bytes(plan) < 16L * length ? library_workspace_bytes(plan) : 16L * length);
    card.products = card.box_copies = 0;
    void *buffers[] = {memory[0], memory[1], memory[2], memory[3]};
    assert_int_equal(library_launch(plan, buffers, workspace, NULL, &status), BRAZE_OK);
    free(workspace);
    assert_memory_equal(memory[0], expected, length * sizeof(float));
    return card.last_algorithm;
}

static intptr_t run(GpuMatmul matmul) {
    return run_in(BUFFER_LENGTH, matmul);
}

static void every_layout_and_degenerate_size(UNUSED void **state) {
    static const int64_t sizes[] = {0, 1, 3};
    gpu.deterministic = true;
    for (int shape = 0; shape < 81; shape++)
        for (int layouts = 0; layouts < 8; layouts++) {
            int64_t columns = 2 * sizes[shape / 9 % 3] - (shape / 9 % 3 > 0);
            GpuMatmul matmul =
                product(sizes[shape % 3], sizes[shape / 3 % 3], columns, sizes[shape / 27], layouts);
            run(matmul);
            if (!(layouts & 1))
                continue;
            matmul.right.strides[0] = 0;
            matmul.bias = (GpuTensor){3, BRAZE_FLOAT32, 5, {columns}, {1}};
            matmul.activation = GPU_RELU;
            run(matmul);
        }
}

static GpuTensor dense(int argument, int64_t batch, int64_t rows, int64_t columns, bool by_rows) {
    return (GpuTensor){argument,
                       BRAZE_FLOAT32,
                       0,
                       {batch, rows, columns},
                       {rows * columns, by_rows ? columns : 1, by_rows ? 1 : rows}};
}

static void a_result_with_unaligned_rows_is_staggered(UNUSED void **state) {
    gpu.tf32_matmul = gpu.deterministic = true;
    for (int64_t rows = 256; rows < 260; rows++)
        for (int64_t columns = 1025; columns < 1028; columns++) {
            run_in(LONG_BUFFER_LENGTH, (GpuMatmul){dense(0, 1, rows, columns, true),
                                                   dense(1, 1, rows, 4, true),
                                                   dense(2, 1, 4, columns, false),
                                                   {.argument = GPU_NO_ARGUMENT},
                                                   GPU_IDENTITY});
            assert_int_equal(card.products, 2 + (rows % (columns % 2 ? 4 : 2) > 0));
        }
}

static void copies_are_padded_only_if_that_is_faster(UNUSED void **state) {
    gpu.tf32_matmul = card.minds_alignment = true;
    GpuMatmul matmul = {dense(0, 2, 323, 325, true),
                        dense(1, 2, 323, 321, false),
                        dense(2, 2, 321, 325, false),
                        {3, BRAZE_FLOAT32, 5, {325}, {1}},
                        GPU_IDENTITY};
    matmul.right.strides[0] = 0;
    run_in(LONG_BUFFER_LENGTH, matmul);
    assert_int_equal(card.box_copies, 4);
    card.minds_alignment = false;
    matmul.activation = GPU_RELU;
    run_in(LONG_BUFFER_LENGTH, matmul);
    assert_int_equal(card.box_copies, 0);
}

static void tuning_finds_the_fastest_once(UNUSED void **state) {
    GpuMatmul matmul = product(1, 4, 4, 4, 7);
    assert_int_equal(run(matmul), FASTEST);
    int searches = card.searches;
    matmul.left.offset += 4;
    assert_int_equal(run(matmul), FASTEST);
    // A card of the same kind reads the choice from the disk.
    gpu.device = 1;
    assert_int_equal(run(matmul), FASTEST);
    assert_int_equal(card.searches, searches);
    assert_int_equal(card.allocations, 1);
}

static void no_tuning_when_deterministic_or_capturing(UNUSED void **state) {
    assert_int_equal(run(product(1, 4, 4, 5, 7)), FASTEST);
    gpu.deterministic = true;
    assert_int_equal(run(product(1, 4, 4, 5, 7)), 0);
    gpu.deterministic = false;
    card.capturing = true;
    assert_int_equal(run(product(1, 4, 4, 6, 7)), 0);
    assert_int_equal(card.allocations, 1);
}

static void short_of_memory_takes_little_workspace_and_forgets_it(UNUSED void **state) {
    card.allocator_fails = true;
    assert_int_equal(run(product(1, 4, 4, 7, 7)), 1);
    card.free_bytes = 1 << 20;
    assert_int_equal(run(product(1, 4, 4, 8, 7)), 1);
    assert_int_equal(card.allocations, 1);
    reset(NULL);
    gpu.device = 1;
    assert_int_equal(run(product(1, 4, 4, 7, 7)), FASTEST);
    assert_int_equal(run(product(1, 4, 4, 8, 7)), FASTEST);
}

static void only_attention_does_without_its_library(UNUSED void **state) {
    GpuTensor tensor = {0, BRAZE_FLOAT16, 0, {1, 1, 8, 8, 1}, {64, 64, 8, 1, 1}};
    assert_null(plan_of(STEP_ATTENTION, &(GpuAttention){.result = tensor}));
    const LibraryPlan *plan;
    LibraryRequest request = {STEP_CONVOLUTION, &(GpuConvolution){.result = tensor}, &gpu};
    assert_int_equal(library_plan(&request, 1, &plan, &status), BRAZE_TOOLCHAIN_FAILED);
    assert_string_equal(status.message, "no cuDNN");
}

int main(void) {
    char cache[] = "/tmp/braze-libraries-XXXXXX";
    if (!mkdtemp(cache) || setenv("BRAZE_CACHE_DIR", cache, 1))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_result_with_unaligned_rows_is_staggered, reset),
        cmocka_unit_test_setup(copies_are_padded_only_if_that_is_faster, reset),
        cmocka_unit_test_setup(tuning_finds_the_fastest_once, reset),
        cmocka_unit_test_setup(no_tuning_when_deterministic_or_capturing, reset),
        cmocka_unit_test_setup(short_of_memory_takes_little_workspace_and_forgets_it, reset),
        cmocka_unit_test_setup(only_attention_does_without_its_library, reset),
        cmocka_unit_test_setup(every_layout_and_degenerate_size, reset),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    directory_remove(cache);
    return failures;
}
