// The operators on lists of tensors that optimizers use. Each is its plain operator, once for each item.
#include "aten/call.h"

#include <string.h>

typedef struct Plain {
    // The overloads for when the argument after "self" is a tensor, and a number.
    const char *with_tensor, *with_number;
    // The names of the arguments that follow "self".
    const char *names[3];
} Plain;

// X(name, overloads, Plain)
#define WITH_ARGUMENTS(X)                                                                                    \
    X(add, "List,Scalar,ScalarList,Tensor", "add.Tensor", NULL, {"other", "alpha"})                          \
    X(sub, "List,Scalar,ScalarList", "sub.Tensor", NULL, {"other", "alpha"})                                 \
    X(mul, "List,Scalar,ScalarList,Tensor", "mul.Tensor", NULL, {"other"})                                   \
    X(div, "List,Scalar,ScalarList,Tensor", "div.Tensor", NULL, {"other"})                                   \
    X(maximum, "List,Scalar,ScalarList", "maximum.default", NULL, {"other"})                                 \
    X(minimum, "List,Scalar,ScalarList", "minimum.default", NULL, {"other"})                                 \
    X(clamp_min, "List,Scalar,ScalarList", "maximum.default", NULL, {"other"})                               \
    X(clamp_max, "List,Scalar,ScalarList", "minimum.default", NULL, {"other"})                               \
    X(addcmul, "Scalar,ScalarList", "addcmul.default", NULL, {"tensor1", "tensor2", "value"})                \
    X(addcdiv, "Scalar,ScalarList", "addcdiv.default", NULL, {"tensor1", "tensor2", "value"})                \
    X(lerp, "List,Scalar,ScalarList", "lerp.Tensor", "lerp.Scalar", {"end", "weight"})                       \
    X(pow, "List,Scalar,ScalarList,ScalarAndTensor", "pow.Tensor_Tensor", "pow.Tensor_Scalar", {"exponent"}) \
    X(norm, "Scalar", "linalg_vector_norm.default", NULL, {"ord", "dtype"})                                  \
    X(copy, "default", "copy.default", NULL, {"src", "non_blocking"})                                        \
    X(clone, "default", "clone.default", NULL, {"memory_format"})

// clang-format off
#define WITHOUT_ARGUMENTS(X) \
    X(abs) X(acos) X(asin) X(atan) X(ceil) X(cos) X(cosh) X(erf) X(erfc) X(exp) X(expm1) X(floor) X(frac) \
    X(lgamma) X(log) X(log10) X(log1p) X(log2) X(max) X(neg) X(reciprocal) X(round) X(rsqrt) X(sigmoid) \
    X(sign) X(sin) X(sinh) X(sqrt) X(tan) X(tanh) X(trunc) X(zero)
// clang-format on

#define NUMBER(name, ...) PLAIN_##name,
enum { WITH_ARGUMENTS(NUMBER) WITHOUT_ARGUMENTS(NUMBER) };

#define DESCRIBE(name, overloads, ...) {__VA_ARGS__},
#define DESCRIBE_UNARY(name) {.with_tensor = #name ".default"},
static const Plain plains[] = {WITH_ARGUMENTS(DESCRIBE) WITHOUT_ARGUMENTS(DESCRIBE_UNARY)};

static void lower_item(const Call *call, const Plain *plain, int item) {
    Arena *arena = call->graph->arena;
    braze_operation *operation = arena_copy(arena, call->operation, sizeof *operation);
    braze_argument *arguments = NEW_ARRAY(arena, braze_argument, operation->argument_count);
    call_require(call, operation->argument_count <= 1 + COUNT_OF(plain->names), "it has too many arguments");
    const char *name = plain->with_tensor;
    for (int i = 0; i < operation->argument_count; i++) {
        const braze_argument *given = &operation->arguments[i];
        bool is_list = given->kind == BRAZE_ARGUMENT_LIST;
        call_require(call, !is_list || given->count == call->result_count, "its lists differ in length");
        arguments[i] = is_list ? given->items[item] : *given;
        arguments[i].name = i && plain->names[i - 1] ? plain->names[i - 1] : given->name;
        if (i && plain->with_number && arguments[i].kind != BRAZE_ARGUMENT_TENSOR)
            name = plain->with_number;
    }
    operation->arguments = arguments;

    Call one = call_part(call, arena_format(arena, "aten.%s", name), operation, &call->results[item]);
    call_lower(&one);
}

static void for_each_item(Call *call) {
    for (int item = 0; item < call->result_count; item++)
        lower_item(call, &plains[call->variant], item);
}

static Expr *fused_multiply_add(Call *call) {
    Expr *a = expr_cast(call_element(call, "a"), call->math),
         *b = expr_cast(call_element(call, "b"), call->math);
    Expr *c = expr_cast(call_element(call, "c"), call->math);
    return dtype_is_float(call->math) ? expr_fma(a, b, c) : add(multiply(a, b), c);
}

#define LOWER(name, overloads, ...) \
    {"_foreach_" #name "." overloads, .lower = for_each_item, .variant = PLAIN_##name},
#define LOWER_UNARY(name) LOWER(name, "default", )
const Lowering foreach_lowerings[] = {
    WITH_ARGUMENTS(LOWER) WITHOUT_ARGUMENTS(LOWER_UNARY){"fma", .element = fused_multiply_add}, {0}};
