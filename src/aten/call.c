#include "aten/call.h"

#include "aten/flow.h"
#include "aten/late.h"
#include "aten/shapes.h"

#include <string.h>

void call_decline(const Call *call, const char *reason) {
    arena_fail(call->graph->arena, BRAZE_UNSUPPORTED, "%s: %s", call->operation->name, reason);
}

void call_require(const Call *call, bool condition, const char *reason) {
    if (!condition)
        call_decline(call, reason);
}

static bool has_only_empty_results(const Call *call) {
    for (int i = 0; i < call->result_count; i++)
        if (!dims_have_zero(&call->results[i].sizes))
            return false;
    return call->result_count > 0;
}

void call_lower(Call *call) {
    const Lowering *lowering = call->lowering;
    call_require(call, call->result_count == 1 || !lowering->element, "it should have one result");
    if (lowering->steers || late_sets_symbols(call) || !has_only_empty_results(call)) {
        if (lowering->element)
            call_return_element(call, 0, lowering->element(call));
        else
            lowering->lower(call);
    }
    for (int i = 0; i < call->result_count; i++) {
        Tensor *result = &call->results[i];
        if (dims_have_zero(&result->sizes))
            result->node = graph_zeros(call->graph, result->dtype, &result->sizes);
        call_require(call, result->node, "it has more results than expected");
    }
}

Call call_with_sizes(const Call *call, const Dims *sizes) {
    Call resized = *call;
    resized.sizes = *sizes;
    resized.index = dims_axes(sizes);
    return resized;
}

Call call_part(const Call *call, const char *name, const braze_operation *operation, Tensor *result) {
    Call part = call_with_sizes(call, &result->sizes);
    part.operation = operation;
    part.lowering = lowering_find(name);
    part.variant = part.lowering->variant;
    part.results = result;
    part.result_count = 1;
    part.dtype = result->dtype;
    part.math = dtype_for_arithmetic(part.dtype);
    return part;
}

void call_return(Call *call, int number, Node *node) {
    if (number >= call->result_count)
        return;
    Tensor *result = &call->results[number];
    result->node = shape_reshape(shape_cast(node, result->dtype), &result->sizes);
}

void call_return_element(Call *call, int number, Expr *element) {
    if (number < call->result_count)
        call_return(call, number,
                    graph_map(call->graph, &call->sizes, expr_cast(element, call->results[number].dtype)));
}

Expr *call_check(const Call *call, Expr *value, Expr *failed, braze_code code, const char *message) {
    Fault *fault = NEW(call->graph->arena, Fault);
    *fault = (Fault){code, message, call->graph->origin, call->flow->regions.count > 0};
    return expr_check(value, call->condition ? both(call->condition, failed) : failed, fault);
}

static const braze_argument *find(const Call *call, const char *name) {
    for (int i = 0; i < call->operation->argument_count; i++) {
        const braze_argument *argument = &call->operation->arguments[i];
        if (strcmp(argument->name, name) == 0)
            return argument->kind == BRAZE_ARGUMENT_NONE ? NULL : argument;
    }
    return NULL;
}

static const braze_argument *find_item(const Call *call, const char *name, int position) {
    const braze_argument *list = find(call, name);
    if (!list || list->kind != BRAZE_ARGUMENT_LIST)
        return list;
    if (list->count <= 1)
        return list->count ? list->items : NULL;
    call_require(call, position < list->count, "a list is too short");
    return &list->items[position];
}

static const braze_argument *required(const Call *call, const braze_argument *argument) {
    if (!argument)
        call_decline(call, "an argument is missing");
    return argument;
}

// A bool, an index, a float64, or a 0-d tensor's element.
static Expr *as_number(const Call *call, const braze_argument *argument) {
    switch (argument->kind) {
    case BRAZE_ARGUMENT_BOOL:
        return expr_bool(call->pool, argument->integer);
    case BRAZE_ARGUMENT_INTEGER:
        return expr_index(call->pool, argument->integer);
    case BRAZE_ARGUMENT_REAL:
        return expr_real(call->pool, DTYPE_F64, argument->real);
    case BRAZE_ARGUMENT_SIZE:
        return call->size_table[argument->integer];
    case BRAZE_ARGUMENT_TENSOR:
        call_require(call, call->tensor_table[argument->integer].sizes.rank == 0,
                     "an argument is not a number");
        return node_element(call->tensor_table[argument->integer].node);
    default:
        call_decline(call, "an argument is not a number");
    }
}

static Expr *as_size(const Call *call, const braze_argument *argument, int64_t absent) {
    if (!argument || argument->kind == BRAZE_ARGUMENT_BOOL)
        return expr_index(call->pool, argument ? argument->integer : absent);
    Expr *size = as_number(call, argument);
    call_require(call, size->dtype == DTYPE_INDEX, "an argument is not an integer that follows from sizes");
    return size;
}

static int64_t as_integer(const Call *call, const braze_argument *argument, int64_t absent) {
    Expr *size = as_size(call, argument, absent);
    call_require(call, size->op == OP_CONSTANT, "an argument is not known until the program runs");
    return size->integer;
}

static int as_dimension(const Call *call, int64_t dimension, int rank) {
    int count = rank ? rank : 1;
    call_require(call, dimension >= -count && dimension < count, "a dimension is out of range");
    return (int)(dimension < 0 ? dimension + count : dimension);
}

static Node *as_node(const Call *call, const braze_argument *argument) {
    if (argument->kind == BRAZE_ARGUMENT_TENSOR)
        return call->tensor_table[argument->integer].node;
    Expr *number = as_number(call, argument);
    return graph_map(call->graph, &(Dims){0},
                     number->dtype == DTYPE_INDEX ? expr_cast(number, DTYPE_I64) : number);
}

bool call_has(const Call *call, const char *name) {
    return find(call, name) != NULL;
}

bool call_flag(const Call *call, const char *name, bool absent) {
    return call_integer(call, name, absent) != 0;
}

int64_t call_integer(const Call *call, const char *name, int64_t absent) {
    return as_integer(call, find(call, name), absent);
}

const char *call_string(const Call *call, const char *name, const char *absent) {
    const braze_argument *argument = find(call, name);
    call_require(call, !argument || argument->kind == BRAZE_ARGUMENT_STRING, "an argument is not a string");
    return argument ? argument->string : absent;
}

Expr *call_size(const Call *call, const char *name, int64_t absent) {
    return as_size(call, find(call, name), absent);
}

Expr *call_number(const Call *call, const char *name, Dtype dtype, double absent) {
    const braze_argument *argument = find(call, name);
    return argument ? expr_cast(as_number(call, argument), dtype) : expr_real(call->pool, dtype, absent);
}

bool call_is_number(const Call *call, const char *name) {
    return required(call, find(call, name))->kind != BRAZE_ARGUMENT_TENSOR;
}

bool call_is_integer(const Call *call, const char *name) {
    const braze_argument *argument = find(call, name);
    return !argument ||
           (argument->kind != BRAZE_ARGUMENT_TENSOR && as_number(call, argument)->dtype != DTYPE_F64);
}

int call_dimension(const Call *call, const char *name, int rank, int absent) {
    return as_dimension(call, call_integer(call, name, absent), rank);
}

uint32_t call_dimension_set(const Call *call, const char *name, int rank) {
    uint32_t set = 0;
    for (int i = 0; i < call_length(call, name); i++)
        set |= 1U << call_dimension_at(call, name, i, rank);
    return set;
}

int call_length(const Call *call, const char *name) {
    const braze_argument *list = find(call, name);
    return !list ? 0 : list->kind == BRAZE_ARGUMENT_LIST ? list->count : 1;
}

Expr *call_size_at(const Call *call, const char *name, int position, int64_t absent) {
    return as_size(call, find_item(call, name, position), absent);
}

int64_t call_integer_at(const Call *call, const char *name, int position, int64_t absent) {
    return as_integer(call, find_item(call, name, position), absent);
}

int call_dimension_at(const Call *call, const char *name, int position, int rank) {
    return as_dimension(call, call_integer_at(call, name, position, 0), rank);
}

Expr *call_number_at(const Call *call, const char *name, int position, Dtype dtype) {
    return expr_cast(as_number(call, required(call, find_item(call, name, position))), dtype);
}

Node *call_node_at(const Call *call, const char *name, int position) {
    const braze_argument *item = required(call, find_item(call, name, position));
    return item->kind == BRAZE_ARGUMENT_NONE ? NULL : as_node(call, item);
}

Node *call_node_in(const Call *call, const char *name, int position) {
    return as_node(call, required(call, find_item(call, name, position)));
}

Tensor *call_tensor(const Call *call, const char *name) {
    const braze_argument *argument = required(call, find(call, name));
    call_require(call, argument->kind == BRAZE_ARGUMENT_TENSOR, "an argument is not a tensor");
    return &call->tensor_table[argument->integer];
}

Node *call_node(const Call *call, const char *name) {
    return as_node(call, required(call, find(call, name)));
}

Node *call_node_of_rank(const Call *call, const char *name, int lowest, int highest) {
    Node *node = call_node(call, name);
    call_require(call, node->sizes.rank >= lowest && node->sizes.rank <= highest,
                 "a tensor has an unexpected rank");
    return node;
}

Expr *call_element(const Call *call, const char *name) {
    return shape_broadcast_load(call_node(call, name), &call->sizes, &call->index);
}

Expr *call_operand(const Call *call, const char *name) {
    return round_to(call_element(call, name), call->dtype);
}

// ---- type promotion ----

static int category(Dtype dtype) {
    return dtype == DTYPE_BOOL ? 0 : dtype_is_integer(dtype) ? 1 : 2;
}

Dtype promote_dtypes(Dtype a, Dtype b) {
    if (category(a) != category(b))
        return category(a) > category(b) ? a : b;
    if (dtype_bytes(a) != dtype_bytes(b))
        return dtype_bytes(a) > dtype_bytes(b) ? a : b;
    // Of one width, PyTorch mixes only uint8 with int8 and float16 with bfloat16.
    return a == b ? a : dtype_is_float(a) ? DTYPE_F32 : DTYPE_I16;
}

// Within a category, tensors with dimensions outrank 0-d tensors, which outrank numbers.
static int precedence(const Call *call, const char *name) {
    if (required(call, find(call, name))->kind != BRAZE_ARGUMENT_TENSOR)
        return 0;
    return call_node(call, name)->sizes.rank ? 2 : 1;
}

static Dtype promoted_as(const Call *call, const char *name) {
    Dtype dtype = call_node(call, name)->dtype;
    return dtype == DTYPE_F64 && precedence(call, name) == 0 ? DTYPE_F32 : dtype;
}

Dtype call_common_dtype(const Call *call, const char *first, const char *second) {
    Dtype a = promoted_as(call, first), b = promoted_as(call, second);
    int order = precedence(call, first) - precedence(call, second);
    return order == 0 || category(a) != category(b) ? promote_dtypes(a, b) : order > 0 ? a : b;
}
