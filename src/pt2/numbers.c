// Nodes that give Python numbers. Those that follow from sizes become sizes, and the rest 0-d tensors.
#include "pt2/quantity.h"
#include "pt2/reader.h"

#include <string.h>

typedef struct Arithmetic {
    const char *target, *call;
    // The call's name for each operand.
    const char *operands[3];
} Arithmetic;

#define UNARY(target, call)     \
    {                           \
        target, "aten." call, { \
            "self"              \
        }                       \
    }
#define BINARY(target, call)    \
    {                           \
        target, "aten." call, { \
            "self", "other"     \
        }                       \
    }

static const Arithmetic arithmetic[] = {
    UNARY("aten.item.default", "_to_copy.default"),
    UNARY("aten._local_scalar_dense.default", "_to_copy.default"),
    UNARY("aten.is_nonzero.default", "_to_copy.default"),
    UNARY("torch.sym_float", "_to_copy.default"),
    UNARY("torch.sym_int", "_to_copy.default"),
    UNARY("math.trunc", "_to_copy.default"),
    UNARY("_operator.pos", "_to_copy.default"),
    UNARY("_operator.neg", "neg.default"),
    UNARY("torch.sym_not", "logical_not.default"),
    UNARY("torch.sym_sqrt", "sqrt.default"),
    UNARY("torch._sym_sqrt", "sqrt.default"),
    BINARY("_operator.add", "add.Tensor"),
    BINARY("_operator.sub", "sub.Tensor"),
    BINARY("_operator.mul", "mul.Tensor"),
    BINARY("_operator.truediv", "div.Tensor"),
    BINARY("_operator.floordiv", "floor_divide.default"),
    BINARY("_operator.mod", "remainder.Tensor"),
    BINARY("_operator.eq", "eq.Tensor"),
    BINARY("_operator.ne", "ne.Tensor"),
    BINARY("_operator.lt", "lt.Tensor"),
    BINARY("_operator.le", "le.Tensor"),
    BINARY("_operator.gt", "gt.Tensor"),
    BINARY("_operator.ge", "ge.Tensor"),
    BINARY("_operator.and_", "bitwise_and.Tensor"),
    BINARY("_operator.or_", "bitwise_or.Tensor"),
    BINARY("_operator.lshift", "bitwise_left_shift.Tensor"),
    BINARY("_operator.rshift", "bitwise_right_shift.Tensor"),
    BINARY("torch.sym_max", "maximum.default"),
    BINARY("torch.sym_min", "minimum.default"),
    {"_operator.pow", "aten.pow.Tensor_Tensor", {"self", "exponent"}},
    {"torch.sym_ite", "aten.where.self", {"condition", "self", "other"}},
};

static Dtype dtype_of(const Place *place) {
    return strcmp(place->kind, "sym_float") == 0  ? DTYPE_F64
           : strcmp(place->kind, "sym_bool") == 0 ? DTYPE_BOOL
                                                  : DTYPE_I64;
}

Value number_from_table(Scope *scope, const Place *place) {
    Reader *reader = scope->reader;
    json_t *table = json_object_get(scope->graph, arena_format(reader->arena, "%s_values", place->kind));
    json_t *entry = json_object_get(table, place->name);
    if (json_object_get(entry, "as_float"))
        return scope_read(scope, entry);
    Expr *size = entry && dtype_of(place) != DTYPE_F64 ? size_read(reader, entry) : NULL;
    return (Value){size ? VALUE_SIZE : VALUE_MISSING, .size = size,
                   .is_truth = dtype_of(place) == DTYPE_BOOL};
}

static Value compute(Reader *reader, const Arithmetic *rule, const Step *step, Dtype dtype) {
    Named operands[COUNT_OF(rule->operands)];
    int count = 0;
    for (; count < COUNT_OF(rule->operands) && rule->operands[count]; count++) {
        if (count == step->inputs.count)
            reader_damaged(reader, "%s lacks an operand", step->target);
        operands[count] = (Named){rule->operands[count], step->inputs.items[count].value};
        // Beside a tensor, a Python float would count as float32.
        if (operands[count].value.literal.kind == BRAZE_ARGUMENT_REAL)
            operands[count].value = reader_cast(reader, operands[count].value, DTYPE_F64);
    }
    Value result = reader_call(reader, rule->call, operands, count, layout_scalar(reader, dtype));
    result.kind = VALUE_NUMBER;
    return result;
}

typedef struct Exact {
    Reader *reader;
    const Step *step;
    const char *function;
    Expr *result;
} Exact;

static void apply_exactly(void *context) {
    Exact *exact = context;
    Quantity operands[3];
    int count = 0;
    FOR_EACH (input, exact->step->inputs) {
        Expr *size = value_size(exact->reader, &input->value);
        if (!size || count == COUNT_OF(operands))
            return;
        operands[count++] = quantity_of(size);
    }
    exact->result = quantity_integer(quantity_apply(exact->reader->pool, exact->function, operands, count));
}

// Arithmetic on sizes that have been read back stays arithmetic on sizes, where it can. Otherwise NULL.
static Expr *compute_size(Reader *reader, const Step *step) {
    static const char *const functions[][2] = {
        {"_operator.add", "+"},       {"_operator.sub", "-"},   {"_operator.mul", "*"},
        {"_operator.floordiv", "//"}, {"_operator.mod", "%"},   {"_operator.eq", "=="},
        {"_operator.ne", "!="},       {"_operator.lt", "<"},    {"_operator.le", "<="},
        {"_operator.gt", ">"},        {"_operator.ge", ">="},   {"torch.sym_max", "max"},
        {"torch.sym_min", "min"},     {"torch.sym_not", "not"}, {"torch.sym_ite", "Where"}};
    Exact exact = {reader, step, NULL, NULL};
    for (int i = 0; i < COUNT_OF(functions); i++)
        exact.function = strcmp(functions[i][0], step->target) == 0 ? functions[i][1] : exact.function;
    braze_status status;
    if (exact.function && arena_try(reader->arena, &status, apply_exactly, &exact) != BRAZE_OK &&
        status.code != BRAZE_UNSUPPORTED)
        arena_rethrow(reader->arena, &status);
    return exact.result;
}

static Value compute_any(Scope *scope, const Arithmetic *rule, const Step *step, const Place *place) {
    Reader *reader = scope->reader;
    Dtype dtype = dtype_of(place);
    Expr *size = reader->has_flow && dtype != DTYPE_F64 ? compute_size(reader, step) : NULL;
    if (size)
        return (Value){VALUE_SIZE, .size = size, .is_truth = dtype == DTYPE_BOOL};
    if (!reader->has_flow || dtype != DTYPE_I64)
        return compute(reader, rule, step, dtype);
    bool is_item = step->inputs.count == 1 && step->inputs.items->value.kind == VALUE_TENSOR;
    return late_read(scope, place, is_item ? step->inputs.items->value : compute(reader, rule, step, dtype));
}

// One that follows from the inputs' sizes is checked before the call runs.
static bool read_assertion(Scope *scope, const Step *step) {
    const Value *holds = step_input(step, "self"), *message = step_input(step, "assert_msg");
    if (!step_is_one_of(step, "_assert_scalar") || scope->condition >= 0 || !holds || !holds->size ||
        !message || message->literal.kind != BRAZE_ARGUMENT_STRING)
        return false;
    late_require(scope, holds->size, message->literal.string);
    return true;
}

bool number_step(Scope *scope, const Step *step) {
    Places places = scope_places(scope, step->outputs);
    if (places.count != 1 || !places.items->name || !has_prefix(places.items->kind, "sym_"))
        return read_assertion(scope, step);
    const Arithmetic *rule = NULL;
    for (int i = 0; i < COUNT_OF(arithmetic); i++)
        rule = strcmp(arithmetic[i].target, step->target) == 0 ? &arithmetic[i] : rule;
    bool follows_data = false, lacks_input = false;
    FOR_EACH (input, step->inputs) {
        follows_data |= input->value.follows_data || (rule && input->value.kind == VALUE_TENSOR) ||
                        (input->value.size && input->value.size->uses & USES_LATE_SYMBOL);
        lacks_input |= value_is_missing(&input->value);
    }
    // The table has what PyTorch assumed of data, which the graph has yet to check.
    Value result = follows_data ? (Value){.kind = VALUE_MISSING} : number_from_table(scope, places.items);
    // A size that was read back has been checked, so the table will do for what has no rule, such as a sum.
    if (!rule && result.kind == VALUE_MISSING && !lacks_input && scope->reader->has_flow)
        result = number_from_table(scope, places.items);
    if (result.kind == VALUE_MISSING && !lacks_input) {
        if (!rule) {
            scope_refuse(scope, step, NULL);
            return true;
        }
        result = compute_any(scope, rule, step, places.items);
        result.follows_data = follows_data;
    }
    scope_define(scope, places.items->name, result);
    return true;
}
