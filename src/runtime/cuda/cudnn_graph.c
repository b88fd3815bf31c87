#include "runtime/cuda/cudnn_graph.h"

#include "runtime/cuda/nvidia.h"

#include <pthread.h>
#include <string.h>

enum { MOST_CONFIGURATIONS = 64, MOST_NOTES = 32 };

// ---- the library ----

static struct { DNN_FUNCTIONS(FUNCTION_POINTER) } dnn;

// Threads may plan with one handle at once, but a launch sets its stream and so needs the lock.
static struct {
    void *handle;
    pthread_mutex_t launching;
} devices[MOST_DEVICES];

static braze_code check(int error, const char *action, const char *object, braze_status *status) {
    if (!error)
        return BRAZE_OK;
    bool no_memory = error == DNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                     error == DNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    // The thousands of a status are its category.
    bool unsupported = error / 1000 == DNN_STATUS_NOT_SUPPORTED / 1000;
    return status_set(status,
                      no_memory     ? BRAZE_OUT_OF_MEMORY
                      : unsupported ? BRAZE_UNSUPPORTED
                                    : BRAZE_INTERNAL_ERROR,
                      "cuDNN could not %s %s: %s", action, object, dnn.cudnnGetErrorString(error));
}

braze_code dnn_open(int device, int64_t *version, braze_status *status) {
    static const char *const names[] = {DNN_FUNCTIONS(FUNCTION_NAME)};
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_open;
    pthread_mutex_lock(&lock);
    braze_code code =
        is_open ? BRAZE_OK : nvidia_resolve(NVIDIA_CUDNN, names, COUNT_OF(names), (void **)&dnn, status);
    is_open = code == BRAZE_OK;
    if (is_open && !devices[device].handle) {
        void *handle;
        code = check(dnn.cudnnCreate(&handle), "start on", "the GPU", status);
        devices[device].handle = code == BRAZE_OK ? handle : NULL;
        pthread_mutex_init(&devices[device].launching, NULL);
    }
    pthread_mutex_unlock(&lock);
    *version = code == BRAZE_OK ? (int64_t)dnn.cudnnGetVersion() : 0;
    return code;
}

#define DNN_HANDLE(name, problem) \
    { DNN_ATTR_##name, DNN_TYPE_HANDLE, 1, &devices[(problem)->device].handle }
#define CREATE(kind, descriptor, ...) \
    create(DNN_BACKEND_##kind##_DESCRIPTOR, (DnnAttribute[]){__VA_ARGS__, {0}}, descriptor)

// ---- descriptors ----

static void discard(Descriptor descriptor) {
    if (descriptor)
        dnn.cudnnBackendDestroyDescriptor(descriptor);
}

// Leaves NULL on failure.
static int create(int kind, const DnnAttribute *attributes, Descriptor *result) {
    Descriptor descriptor = NULL;
    int error = dnn.cudnnBackendCreateDescriptor(kind, &descriptor);
    for (const DnnAttribute *attribute = attributes; !error && attribute->values; attribute++)
        if (attribute->count)
            error = dnn.cudnnBackendSetAttribute(descriptor, attribute->name, attribute->type,
                                                 attribute->count, attribute->values);
    if (!error)
        error = dnn.cudnnBackendFinalize(descriptor);
    if (error)
        discard(descriptor);
    *result = error ? NULL : descriptor;
    return error;
}

// Returns how many values there are, which is zero on failure.
static int64_t get(Descriptor descriptor, int name, int type, int64_t capacity, void *values) {
    int64_t count = 0;
    return dnn.cudnnBackendGetAttribute(descriptor, name, type, capacity, &count, values) ? 0 : count;
}

Descriptor dnn_make(DnnGraph *graph, int kind, const DnnAttribute *attributes) {
    if (graph->error)
        return NULL;
    graph->error = create(kind, attributes, &graph->owned[graph->owned_count]);
    return graph->owned[graph->owned_count++];
}

void dnn_add_operation(DnnGraph *graph, Descriptor operation) {
    graph->operations[graph->operation_count++] = operation;
}

DnnTensor dnn_operand(const Problem *problem, int number, int rank) {
    const GpuTensor *operand = &problem_tensors(problem)[number];
    DnnTensor tensor = {
        .place = DNN_ON_DEVICE,
        .number = number,
        .type = operand->dtype == BRAZE_FLOAT16    ? DNN_DATA_HALF
                : operand->dtype == BRAZE_BFLOAT16 ? DNN_DATA_BFLOAT16
                : operand->dtype == BRAZE_FLOAT32  ? DNN_DATA_FLOAT
                                                   : DNN_DATA_DOUBLE,
        .rank = rank,
        .alignment = tensor_alignment(operand),
    };
    memcpy(tensor.sizes, operand->sizes, sizeof tensor.sizes);
    memcpy(tensor.strides, operand->strides, sizeof tensor.strides);
    return tensor;
}

Descriptor dnn_tensor(DnnGraph *graph, const DnnTensor *tensor) {
    int64_t number = tensor->place == DNN_VIRTUAL ? DNN_MOST_ADDRESSES + graph->owned_count : tensor->number;
    return DNN_MAKE(graph, TENSOR, DNN_INTEGER(TENSOR_UNIQUE_ID, number + 1),
                    DNN_ENUM(TENSOR_DATA_TYPE, DATA_TYPE, tensor->type),
                    DNN_INTEGERS(TENSOR_DIMENSIONS, tensor->rank, tensor->sizes),
                    DNN_INTEGERS(TENSOR_STRIDES, tensor->rank, tensor->strides),
                    DNN_INTEGER(TENSOR_BYTE_ALIGNMENT, tensor->alignment),
                    DNN_FLAG(TENSOR_IS_VIRTUAL, tensor->place == DNN_VIRTUAL),
                    DNN_FLAG(TENSOR_IS_BY_VALUE, tensor->place == DNN_ON_HOST));
}

// ---- finding plans ----

// Which engines to consider.
typedef struct Pass {
    int heuristic;
    // Whether to take those that compile a kernel, which is slow, or that use the FFT, which spreads NaN.
    bool takes_any_engine;
    bool takes_any_workspace;
} Pass;

static uint32_t notes_of(Descriptor engine, int name, int type) {
    int notes[MOST_NOTES];
    uint32_t set = 0;
    for (int64_t i = get(engine, name, type, MOST_NOTES, notes); i > 0; i--)
        set |= 1U << notes[i - 1] % MOST_NOTES;
    return set;
}

static bool is_acceptable(const Problem *problem, const Pass *pass, Descriptor configuration) {
    uint32_t forbidden =
        1U << DNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS | 1U << DNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
    if (problem->deterministic)
        forbidden |= 1U << DNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    if (problem_tensors(problem)->dtype == BRAZE_FLOAT32 && !problem->tf32)
        forbidden |= 1U << DNN_NUMERICAL_NOTE_TENSOR_CORE;
    Descriptor engine = NULL;
    bool acceptable = !dnn.cudnnBackendCreateDescriptor(DNN_BACKEND_ENGINE_DESCRIPTOR, &engine) &&
                      get(configuration, DNN_ATTR_ENGINECFG_ENGINE, DNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    if (acceptable) {
        uint32_t numerics = notes_of(engine, DNN_ATTR_ENGINE_NUMERICAL_NOTE, DNN_TYPE_NUMERICAL_NOTE);
        uint32_t behavior = notes_of(engine, DNN_ATTR_ENGINE_BEHAVIOR_NOTE, DNN_TYPE_BEHAVIOR_NOTE);
        bool is_last_resort =
            numerics & 1U << DNN_NUMERICAL_NOTE_FFT || behavior & 1U << DNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
        acceptable = !(numerics & forbidden) && (pass->takes_any_engine || !is_last_resort);
    }
    discard(engine);
    return acceptable;
}

static bool read_workspace(Algorithm *algorithm) {
    return get(algorithm->plan, DNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, DNN_TYPE_INT64, 1,
               &algorithm->workspace_bytes);
}

static void search_pass(DnnGraph *graph, Descriptor whole, const Pass *pass, Search search,
                        Algorithms *found) {
    Descriptor heuristics, configurations[MOST_CONFIGURATIONS] = {0};
    if (CREATE(ENGINEHEUR, &heuristics, DNN_LINK(ENGINEHEUR_OPERATION_GRAPH, whole),
               DNN_ENUM(ENGINEHEUR_MODE, HEUR_MODE, pass->heuristic)))
        return;
    int capacity = 0;
    while (capacity < MOST_CONFIGURATIONS &&
           !dnn.cudnnBackendCreateDescriptor(DNN_BACKEND_ENGINECFG_DESCRIPTOR, &configurations[capacity]))
        capacity++;
    int64_t count =
        get(heuristics, DNN_ATTR_ENGINEHEUR_RESULTS, DNN_TYPE_BACKEND_DESCRIPTOR, capacity, configurations);

    for (int i = 0; i < capacity; i++) {
        Algorithm algorithm = {.configuration = configurations[i]};
        Descriptor plan = NULL;
        if (i < count && found->count < search.wanted &&
            is_acceptable(graph->problem, pass, configurations[i]))
            CREATE(EXECUTION_PLAN, &plan, DNN_HANDLE(EXECUTION_PLAN_HANDLE, graph->problem),
                   DNN_LINK(EXECUTION_PLAN_ENGINE_CONFIG, configurations[i]));
        algorithm.plan = plan;
        if (plan && read_workspace(&algorithm) &&
            (pass->takes_any_workspace || algorithm.workspace_bytes <= search.workspace_bytes))
            found->at[found->count++] = algorithm;
        else
            dnn_destroy(&algorithm);
    }
    discard(heuristics);
}

braze_code dnn_propose(DnnGraph *graph, Search search, Algorithms *found, braze_status *status) {
    static const Pass passes[] = {
        {DNN_HEUR_MODE_A, false, false},      {DNN_HEUR_MODE_FALLBACK, false, false},
        {DNN_HEUR_MODE_A, true, false},       {DNN_HEUR_MODE_A, true, true},
        {DNN_HEUR_MODE_FALLBACK, true, true},
    };
    Descriptor whole = DNN_MAKE(graph, OPERATIONGRAPH, DNN_HANDLE(OPERATIONGRAPH_HANDLE, graph->problem),
                                {DNN_ATTR_OPERATIONGRAPH_OPS, DNN_TYPE_BACKEND_DESCRIPTOR,
                                 graph->operation_count, graph->operations});
    for (int i = 0; !graph->error && !found->count && i < COUNT_OF(passes); i++) {
        // Every engine for a graph of several operations compiles its kernel.
        if (graph->operation_count > 1 && !passes[i].takes_any_engine)
            continue;
        // Each kernel that is compiled only to be timed would cost more than the whole budget.
        search.wanted = passes[i].takes_any_engine ? 1 : search.wanted;
        search_pass(graph, whole, &passes[i], search, found);
    }
    while (graph->owned_count)
        discard(graph->owned[--graph->owned_count]);
    return check(graph->error   ? graph->error
                 : found->count ? 0
                                : DNN_STATUS_NOT_SUPPORTED,
                 "plan this", problem_routine(graph->problem)->name, status);
}

// ---- using plans ----

braze_code dnn_launch(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                      void *workspace, void *stream, braze_status *status) {
    int64_t numbers[DNN_MOST_ADDRESSES], count = 0;
    void *present[DNN_MOST_ADDRESSES];
    for (int i = 0; i < DNN_MOST_ADDRESSES; i++)
        if (addresses[i]) {
            numbers[count] = i + 1;
            present[count++] = addresses[i];
        }
    Descriptor pack;
    int error = CREATE(VARIANT_PACK, &pack, DNN_INTEGERS(VARIANT_PACK_UNIQUE_IDS, count, numbers),
                       {DNN_ATTR_VARIANT_PACK_DATA_POINTERS, DNN_TYPE_VOID_PTR, count, present},
                       {DNN_ATTR_VARIANT_PACK_WORKSPACE, DNN_TYPE_VOID_PTR, 1, &workspace});
    void *handle = devices[problem->device].handle;
    pthread_mutex_lock(&devices[problem->device].launching);
    if (!error)
        error = dnn.cudnnSetStream(handle, stream);
    if (!error)
        error = dnn.cudnnBackendExecute(handle, algorithm->plan, pack);
    pthread_mutex_unlock(&devices[problem->device].launching);
    discard(pack);
    return check(error, "run this", problem_routine(problem)->name, status);
}

// A plan's JSON form holds any kernel that was compiled for it.
bool dnn_save(const Algorithm *algorithm, Text *text) {
    int name = DNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
    int64_t length = algorithm->plan ? get(algorithm->plan, name, DNN_TYPE_CHAR, 0, NULL) : 0;
    char *json = NEW_ARRAY(text->arena, char, length + 1);
    if (!length || !get(algorithm->plan, name, DNN_TYPE_CHAR, length, json))
        return false;
    text_append(text, &algorithm->staging_bytes, sizeof algorithm->staging_bytes);
    text_append(text, json, (size_t)length);
    return true;
}

bool dnn_restore(const Problem *problem, const Text *text, Algorithm *algorithm) {
    size_t header = sizeof algorithm->staging_bytes;
    Descriptor plan;
    if (text->length <= header || CREATE(EXECUTION_PLAN, &plan, DNN_HANDLE(EXECUTION_PLAN_HANDLE, problem),
                                         {DNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, DNN_TYPE_CHAR,
                                          (int64_t)(text->length - header), text->data + header}))
        return false;
    *algorithm = (Algorithm){.plan = plan};
    memcpy(&algorithm->staging_bytes, text->data, header);
    if (!read_workspace(algorithm)) {
        dnn_destroy(algorithm);
        return false;
    }
    algorithm->workspace_bytes += algorithm->staging_bytes;
    return true;
}

void dnn_destroy(Algorithm *algorithm) {
    discard(algorithm->plan);
    discard(algorithm->configuration);
    *algorithm = (Algorithm){0};
}
