// The builder functions of the public headers: they check what they are given and keep a copy.
#include "aten/call.h"
#include "aten/numbers.h"
#include "braze/training.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LIST_NESTING = 16 };

#define INVALID(graph, ...) arena_fail(&(graph)->arena, BRAZE_INVALID_ARGUMENT, __VA_ARGS__)

// One builder function's work, which may fail by unwinding.
typedef struct Request {
    braze_graph *graph;
    int32_t (*record)(braze_graph *graph, const void *item);
    const void *item;
    int32_t handle;
} Request;

static void serve(void *context) {
    Request *request = context;
    if (!request->item)
        INVALID(request->graph, "a graph builder function was given NULL");
    request->handle = request->record(request->graph, request->item);
}

static int32_t submit(braze_graph *graph, int32_t (*record)(braze_graph *, const void *), const void *item) {
    Request request = {graph, record, item, -1};
    if (graph && graph->status.code == BRAZE_OK)
        arena_try(&graph->arena, &graph->status, serve, &request);
    return request.handle;
}

static const char *copy_string(braze_graph *graph, const char *string) {
    return string ? arena_copy(&graph->arena, string, strlen(string) + 1) : NULL;
}

static void check_handle(braze_graph *graph, int64_t handle, int count, const char *what) {
    if (handle < 0 || handle >= count)
        INVALID(graph, "%lld is not one of the graph's %d %s", (long long)handle, count, what);
}

static void check_array(braze_graph *graph, const void *items, int count, const char *what) {
    if (count < 0 || (count > 0 && !items))
        INVALID(graph, "an array of %d %s is missing or has a negative length", count, what);
}

static void check_dtype(braze_graph *graph, int64_t dtype) {
    if (dtype < 0 || dtype > BRAZE_OPAQUE)
        INVALID(graph, "%lld is not a dtype", (long long)dtype);
}

static void check_integer_size(braze_graph *graph, braze_size handle) {
    check_handle(graph, handle, graph->sizes.count, "sizes");
    const CapturedSize *size = &graph->sizes.items[handle];
    if (size->kind == SIZE_SYMBOL && graph->symbols.items[size->value].real)
        INVALID(graph, "symbol %lld is real, so it cannot be part of a size", (long long)size->value);
    if (size->kind == SIZE_REAL || size->kind == SIZE_FUNCTION)
        INVALID(graph, "number %d cannot be part of a size", handle);
}

static int32_t record_size(braze_graph *graph, const void *item) {
    const CapturedSize *size = item;
    if (size->kind == SIZE_OPERATION) {
        if (size->value < 0 || size->value > BRAZE_SIZE_MAXIMUM)
            INVALID(graph, "%lld is not a size operator", (long long)size->value);
        check_integer_size(graph, size->left);
        check_integer_size(graph, size->right);
    }
    PUSH(&graph->arena, graph->sizes, *size);
    return graph->sizes.count - 1;
}

static int32_t record_symbol(braze_graph *graph, const void *item) {
    const braze_symbol *symbol = item;
    if (!symbol->real && symbol->minimum > symbol->maximum)
        INVALID(graph, "symbol %d has a minimum above its maximum", graph->symbols.count);
    PUSH(&graph->arena, graph->symbols, *symbol);
    PUSH(&graph->arena, graph->setters, symbol->late && symbol->read_back ? graph->calls.count : -1);
    return record_size(graph, &(CapturedSize){.kind = SIZE_SYMBOL, .value = graph->symbols.count - 1});
}

typedef struct NewFunction {
    const char *name;
    const braze_size *operands;
    int count;
} NewFunction;

static int32_t record_function(braze_graph *graph, const void *item) {
    const NewFunction *function = item;
    check_array(graph, function->operands, function->count, "operands");
    int number = number_function_find(function->name, function->count);
    if (number < 0)
        arena_fail(&graph->arena, BRAZE_UNSUPPORTED,
                   "Braze cannot compute %s of a number that depends on data", function->name);
    braze_size operands[] = {-1, -1, -1};
    for (int i = 0; i < function->count && i < COUNT_OF(operands); i++)
        check_handle(graph, operands[i] = function->operands[i], graph->sizes.count, "sizes");
    return record_size(graph, &(CapturedSize){SIZE_FUNCTION, number, operands[0], operands[1], operands[2]});
}

static const braze_size *copy_sizes(braze_graph *graph, const braze_size *sizes, int rank) {
    check_array(graph, sizes, rank, "sizes or strides");
    for (int i = 0; i < rank; i++)
        check_integer_size(graph, sizes[i]);
    return arena_copy(&graph->arena, sizes, (size_t)rank * sizeof *sizes);
}

static braze_value record_type(braze_graph *graph, const braze_type *type) {
    braze_value value = graph->types.count;
    braze_type copy = {.dtype = type->dtype, .offset = -1, .base = value};
    check_dtype(graph, type->dtype);
    if (type->rank > BRAZE_MAX_RANK)
        arena_fail(&graph->arena, BRAZE_UNSUPPORTED, "a tensor has %d dimensions; the limit is %d",
                   type->rank, BRAZE_MAX_RANK);
    if (type->dtype != BRAZE_OPAQUE) {
        check_integer_size(graph, type->offset);
        copy.rank = type->rank;
        copy.sizes = copy_sizes(graph, type->sizes, type->rank);
        copy.strides = copy_sizes(graph, type->strides, type->rank);
        copy.offset = type->offset;
    }
    if (type->base != -1) {
        check_handle(graph, type->base, value, "tensors");
        copy.base = graph->types.items[type->base].base;
    }
    PUSH(&graph->arena, graph->types, copy);
    PUSH(&graph->arena, graph->identities, value);
    return value;
}

typedef struct NewInput {
    const braze_type *type;
    bool frozen;
} NewInput;

static int32_t record_input(braze_graph *graph, const void *item) {
    const NewInput *input = item;
    braze_value value = record_type(graph, input->type);
    PUSH(&graph->arena, graph->inputs, (CapturedInput){.value = value, .frozen = input->frozen});
    return value;
}

static const braze_argument *copy_arguments(braze_graph *graph, CapturedCall *call,
                                            const braze_argument *arguments, int count, int nesting) {
    check_array(graph, arguments, count, "arguments");
    if (nesting > MAX_LIST_NESTING)
        INVALID(graph, "%s: lists are nested more than %d deep", call->operation.name, MAX_LIST_NESTING);
    braze_argument *copies = NEW_ARRAY(&graph->arena, braze_argument, count);
    for (int i = 0; i < count; i++) {
        const braze_argument *argument = &arguments[i];
        braze_argument *copy = &copies[i];
        if (nesting == 0 && !argument->name)
            INVALID(graph, "%s: argument %d has no name", call->operation.name, i);
        copy->name = nesting == 0 ? copy_string(graph, argument->name) : NULL;
        copy->kind = argument->kind;
        switch (argument->kind) {
        case BRAZE_ARGUMENT_NONE:
            break;
        case BRAZE_ARGUMENT_OPAQUE:
            call->opaque = true;
            break;
        case BRAZE_ARGUMENT_BOOL:
            copy->integer = argument->integer != 0;
            break;
        case BRAZE_ARGUMENT_INTEGER:
            copy->integer = argument->integer;
            break;
        case BRAZE_ARGUMENT_REAL:
            copy->real = argument->real;
            break;
        case BRAZE_ARGUMENT_STRING:
            if (!argument->string)
                INVALID(graph, "%s: a string argument is NULL", call->operation.name);
            copy->string = copy_string(graph, argument->string);
            break;
        case BRAZE_ARGUMENT_DTYPE:
            check_dtype(graph, argument->integer);
            copy->integer = argument->integer;
            call->opaque |= argument->integer == BRAZE_OPAQUE;
            break;
        case BRAZE_ARGUMENT_SIZE:
            check_handle(graph, argument->integer, graph->sizes.count, "sizes");
            copy->integer = argument->integer;
            break;
        case BRAZE_ARGUMENT_TENSOR:
            check_handle(graph, argument->integer, graph->types.count, "tensors");
            copy->integer = graph->identities.items[argument->integer];
            call->opaque |= graph->types.items[argument->integer].dtype == BRAZE_OPAQUE;
            PUSH(&graph->arena, call->operands, (braze_value)copy->integer);
            break;
        case BRAZE_ARGUMENT_LIST:
            copy->count = argument->count;
            copy->items = copy_arguments(graph, call, argument->items, argument->count, nesting + 1);
            break;
        default:
            INVALID(graph, "%s: %d is not a kind of argument", call->operation.name, (int)argument->kind);
        }
    }
    return copies;
}

static int32_t record_call(braze_graph *graph, const void *item) {
    const braze_operation *operation = item;
    if (!operation->name)
        INVALID(graph, "call %d has no operator name", graph->calls.count);
    Origin *origin = NEW(&graph->arena, Origin);
    *origin = (Origin){graph->calls.count, copy_string(graph, operation->name),
                       copy_string(graph, operation->source)};
    CapturedCall call = {
        .operation = {.name = origin->name,
                      .argument_count = operation->argument_count,
                      .result_count = operation->result_count,
                      .defines_symbols = operation->defines_symbols,
                      .on_gpu = operation->on_gpu},
        .origin = origin,
        .first_result = graph->types.count,
        .writes = lowering_writes(origin->name),
        .condition = graph->condition,
    };
    call.operation.arguments =
        copy_arguments(graph, &call, operation->arguments, operation->argument_count, 0);
    check_array(graph, operation->results, operation->result_count, "results");
    for (int i = 0; i < operation->result_count; i++) {
        record_type(graph, &operation->results[i]);
        call.opaque |= operation->results[i].dtype == BRAZE_OPAQUE;
    }
    if (call.writes && !call.opaque && call.operands.count && operation->result_count == 1)
        graph->identities.items[call.first_result] = call.operands.items[0];
    PUSH(&graph->arena, graph->calls, call);
    return call.first_result;
}

// Dropout, which a model in evaluation mode keeps.
static bool is_switched_off(const braze_operation *operation) {
    for (int i = 0; i < operation->argument_count; i++) {
        const braze_argument *argument = &operation->arguments[i];
        bool is_switch = strcmp(argument->name, "train") == 0 || strcmp(argument->name, "training") == 0;
        if (is_switch && argument->kind == BRAZE_ARGUMENT_BOOL)
            return !argument->integer;
    }
    return false;
}

static bool drops_anything(const braze_operation *operation) {
    for (int i = 0; i < operation->argument_count; i++) {
        const braze_argument *argument = &operation->arguments[i];
        if (strcmp(argument->name, "dropout_p") == 0)
            return argument->kind == BRAZE_ARGUMENT_SIZE || argument->integer != 0; // a real's bits too
    }
    return false;
}

static bool has_use_for_seed(const braze_graph *graph) {
    FOR_EACH (call, graph->calls) {
        const Lowering *lowering = call->opaque ? NULL : lowering_find(call->operation.name);
        if (lowering && (lowering->has_dropout ? drops_anything(&call->operation)
                                               : lowering->is_random && !is_switched_off(&call->operation)))
            return true;
    }
    return false;
}

static int32_t record_seed(braze_graph *graph, const void *item) {
    (void)item;
    FOR_EACH (input, graph->inputs)
        if (input->is_seed)
            INVALID(graph, "the graph already has a seed");
    if (!has_use_for_seed(graph))
        return -1;
    braze_size zero = record_size(graph, &(CapturedSize){.kind = SIZE_CONSTANT});
    braze_value value = record_type(graph, &(braze_type){.dtype = BRAZE_INT64, .offset = zero, .base = -1});
    PUSH(&graph->arena, graph->inputs, (CapturedInput){.value = value, .is_seed = true});
    return value;
}

static int32_t record_output(braze_graph *graph, const void *item) {
    braze_value value = *(const braze_value *)item;
    check_handle(graph, value, graph->types.count, "tensors");
    PUSH(&graph->arena, graph->outputs, graph->identities.items[value]);
    return graph->outputs.count - 1;
}

braze_graph *braze_graph_create(void) {
    braze_graph *graph = calloc(1, sizeof *graph);
    if (graph)
        graph->condition = -1;
    return graph;
}

void braze_graph_destroy(braze_graph *graph) {
    if (graph)
        arena_free(&graph->arena);
    free(graph);
}

braze_size braze_graph_constant(braze_graph *graph, int64_t value) {
    return submit(graph, record_size, &(CapturedSize){.kind = SIZE_CONSTANT, .value = value});
}

braze_size braze_graph_symbol(braze_graph *graph, const braze_symbol *symbol) {
    return submit(graph, record_symbol, symbol);
}

braze_size braze_graph_size(braze_graph *graph, braze_size_operator op, braze_size left, braze_size right) {
    return submit(graph, record_size, &(CapturedSize){SIZE_OPERATION, op, left, right, 0});
}

braze_size braze_graph_real(braze_graph *graph, double value) {
    return submit(graph, record_size, &(CapturedSize){SIZE_REAL, .value = (Scalar){.real = value}.integer});
}

braze_size braze_graph_function(braze_graph *graph, const char *function, const braze_size *operands,
                                int32_t count) {
    return submit(graph, record_function, function ? &(NewFunction){function, operands, count} : NULL);
}

braze_value braze_graph_input(braze_graph *graph, const braze_type *type, bool frozen) {
    return submit(graph, record_input, type ? &(NewInput){type, frozen} : NULL);
}

braze_value braze_graph_call(braze_graph *graph, const braze_operation *operation) {
    return submit(graph, record_call, operation);
}

braze_value braze_graph_seed(braze_graph *graph) {
    return submit(graph, record_seed, graph);
}

void braze_graph_output(braze_graph *graph, braze_value value) {
    submit(graph, record_output, &value);
}

void braze_graph_keep_sum_order(braze_graph *graph) {
    if (graph)
        graph->keeps_sum_order = true;
}

void braze_graph_release_inputs(braze_graph *graph) {
    if (graph)
        graph->releases_inputs = true;
}

// A tensor is pinned at most once for each use by an extern, once as an extern's result, and once as an
// output or a mutation's value.
int32_t braze_graph_slot_count(const braze_graph *graph) {
    if (!graph)
        return 0;
    int32_t count = 2 * graph->types.count;
    FOR_EACH (call, graph->calls)
        count += call->operands.count;
    return count;
}

void aten_reset(braze_graph *graph) {
    arena_free(&graph->arena);
    *graph = (braze_graph){.condition = -1};
}

void aten_infer_sharing(braze_graph *graph) {
    graph->infers_sharing = true;
}

void aten_set_condition(braze_graph *graph, braze_value condition) {
    graph->condition = condition;
}

Arena *aten_arena(braze_graph *graph) {
    return &graph->arena;
}

void aten_thaw(braze_graph *graph, int32_t input) {
    graph->inputs.items[input].frozen = false;
}

int32_t aten_quantize(braze_graph *graph, int32_t input, int dimension) {
    braze_size size = graph->types.items[graph->inputs.items[input].value].sizes[dimension];
    braze_size one = braze_graph_constant(graph, 1), zero = braze_graph_constant(graph, 0);
    graph->inputs.items[input].scales = graph->inputs.count;
    graph->inputs.items[input].scaled_dimension = dimension;
    braze_graph_input(graph, &(braze_type){BRAZE_FLOAT32, 1, &size, &one, zero, -1}, true);
    return graph->inputs.items[input].scales;
}

braze_code aten_status(const braze_graph *graph, braze_status *status) {
    if (!graph)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "the graph is NULL");
    if (graph->status.code != BRAZE_OK)
        *status = graph->status;
    return graph->status.code;
}

const braze_symbol *aten_symbols(const braze_graph *graph, int *count) {
    *count = graph->symbols.count;
    return graph->symbols.items;
}

bool aten_keeps_sum_order(const braze_graph *graph) {
    return graph->keeps_sum_order;
}

bool aten_releases_inputs(const braze_graph *graph) {
    return graph->releases_inputs;
}
