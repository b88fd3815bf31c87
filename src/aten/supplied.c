// Lowers a call of an operator that the user supplies.
#include "aten/supplied.h"

#include "aten/aliasing.h"
#include "aten/flow.h"
#include "aten/late.h"
#include "aten/shapes.h"
#include "ir/flow.h"

#include <string.h>

enum { ABSENT = -1, ARGUMENTS = 0, RESULTS = 1 };

typedef struct Request {
    Call *call;
    Signature *signature;
    NodeList operands;
    // Their new values follow the operator's own results.
    LIST(Tensor *) written;
} Request;

// Makes value `list` a list of so many new values, and returns the first.
static int add_items(const Request *request, int list, int count) {
    Signature *signature = request->signature;
    int first = signature->values.count;
    for (int i = 0; i < count; i++)
        PUSH(request->call->graph->arena, signature->values,
             (SignatureValue){.operand = ABSENT, .result = ABSENT});
    if (list != ABSENT) {
        SignatureValue *value = &signature->values.items[list];
        *value = (SignatureValue){BRAZE_OPERATOR_LIST, value->name, NULL, 0, ABSENT, ABSENT, first, count};
    }
    return first;
}

static void add_operand(Request *request, SignatureValue *value, Node *operand) {
    value->operand = request->operands.count;
    PUSH(request->call->graph->arena, request->operands, operand);
}

static void pass_tensor(Request *request, SignatureValue *value, const Parameter *parameter, Tensor *tensor) {
    const Call *call = request->call;
    Dims strides = dims_contiguous_strides(&tensor->sizes);
    bool is_ready = tensor->pin && dims_equal(&tensor->pin->strides, &strides);
    value->kind = BRAZE_OPERATOR_TENSOR;
    add_operand(request, value, is_ready ? tensor->pin : graph_pin(call->graph, tensor->node, &strides));
    if (!parameter->is_written)
        return;
    value->result = call->result_count + request->written.count;
    PUSH(call->graph->arena, request->written, tensor);
}

static void pass_number(Request *request, SignatureValue *value, braze_operator_kind wanted, Expr *number) {
    value->kind = wanted                          ? wanted
                  : number->dtype == DTYPE_BOOL   ? BRAZE_OPERATOR_BOOL
                  : dtype_is_float(number->dtype) ? BRAZE_OPERATOR_REAL
                                                  : BRAZE_OPERATOR_INTEGER;
    call_require(request->call, value->kind != BRAZE_OPERATOR_TENSOR && value->kind != BRAZE_OPERATOR_STRING,
                 "an argument is not what its schema says");
    number = expr_cast(number, value->kind == BRAZE_OPERATOR_REAL ? DTYPE_F64 : DTYPE_I64);
    if (number->op == OP_CONSTANT)
        value->number = number->integer; // a real's bits too
    else
        add_operand(request, value, late_scalar(request->call, number));
}

static void pass(Request *request, int position, const Parameter *parameter, const braze_argument *argument) {
    const Call *call = request->call;
    SignatureValue *value = &request->signature->values.items[position];
    // The argument by itself, for the functions that find one by its name.
    braze_argument alone = *argument;
    alone.name = "it";
    Call holder = *call;
    holder.operation = &(braze_operation){call->operation->name, &alone, .argument_count = 1};
    if (argument->kind == BRAZE_ARGUMENT_LIST) {
        int first = add_items(request, position, argument->count);
        for (int i = 0; i < argument->count; i++)
            pass(request, first + i, parameter, &argument->items[i]);
    } else if (argument->kind == BRAZE_ARGUMENT_STRING) {
        call_require(call, parameter->kind == BRAZE_OPERATOR_STRING,
                     "an argument is not what its schema says");
        value->kind = BRAZE_OPERATOR_STRING;
        value->string = argument->string;
    } else if (argument->kind == BRAZE_ARGUMENT_DTYPE) {
        pass_number(request, value, parameter->kind, expr_index(call->pool, argument->integer));
    } else if (argument->kind == BRAZE_ARGUMENT_TENSOR && parameter->kind == BRAZE_OPERATOR_TENSOR) {
        pass_tensor(request, value, parameter, call_tensor(&holder, "it"));
    } else if (argument->kind != BRAZE_ARGUMENT_NONE) {
        pass_number(request, value, parameter->kind, node_element(call_node_of_rank(&holder, "it", 0, 0)));
    }
}

static const braze_argument *argument_for(const Call *call, const Parameter *parameter, int *given) {
    for (int i = 0; i < call->operation->argument_count; i++)
        if (strcmp(call->operation->arguments[i].name, parameter->name) == 0) {
            ++*given;
            return &call->operation->arguments[i];
        }
    call_require(call, parameter->has_default, "its schema has an argument that the call lacks");
    return &parameter->fallback;
}

// The function writes every result, so each needs memory even if nothing reads it.
static Node *add_result(const Call *call, Node *action, int number, const Tensor *like) {
    Dims strides = dims_contiguous_strides(&like->sizes);
    Node *result = graph_extern_result(call->graph, action, number, like->dtype, &like->sizes, &strides);
    PUSH(call->graph->arena, call->graph->assertions, result);
    return result;
}

static void call_supplied(Call *call) {
    const Schema *schema = supplied_find(call->flow->captured, call->operation->name);
    call_require(call, !late_sets_symbols(call), "the sizes of its results depend on data");
    Signature *signature = NEW(call->graph->arena, Signature);
    Request request = {call, .signature = signature};
    add_items(&request, ABSENT, 2);
    signature->values.items[ARGUMENTS].name = schema->name;
    int first = add_items(&request, ARGUMENTS, schema->parameters.count), given = 0;
    for (int i = 0; i < schema->parameters.count; i++) {
        const Parameter *parameter = &schema->parameters.items[i];
        signature->values.items[first + i].name = parameter->name;
        pass(&request, first + i, parameter, argument_for(call, parameter, &given));
    }
    call_require(call, given == call->operation->argument_count,
                 "the call has an argument that its schema lacks");
    first = add_items(&request, RESULTS, call->result_count);
    for (int i = 0; i < call->result_count; i++)
        signature->values.items[first + i] =
            (SignatureValue){BRAZE_OPERATOR_TENSOR, .operand = ABSENT, .result = i};

    Node *action = graph_action(call->graph, ACTION_OPERATOR, 0, &request.operands,
                                call->result_count + request.written.count);
    action->signature = signature;
    for (int i = 0; i < call->result_count; i++)
        call_return(call, i, add_result(call, action, i, &call->results[i]));
    for (int i = 0; i < request.written.count; i++) {
        Tensor *tensor = request.written.items[i];
        alias_refresh(tensor);
        alias_write(call, tensor, add_result(call, action, call->result_count + i, tensor));
    }
}

const Lowering supplied_lowering = {"", .lower = call_supplied, .steers = true};
