// The C functions of the operators in test_custom_operators.py.
#include <braze/runtime.h>

#include <stdio.h>
#include <string.h>

static int64_t elements(const braze_tensor *tensor) {
    int64_t count = 1;
    for (int32_t i = 0; i < tensor->rank; i++)
        count *= tensor->sizes[i];
    return count;
}

// (Tensor[] parts, Tensor? bias, float scale, SymInt[] shifts=[1, 2], *, str how="sum", bool flip=False)
static bool blend(const braze_operator_call *call) {
    const braze_operator_value *parts = call->arguments, *bias = parts + 1, *scale = parts + 2,
                               *shifts = parts + 3;
    const braze_operator_value *how = parts + 4, *flip = parts + 5;
    if (call->argument_count != 6 || strcmp(scale->name, "scale") != 0 || shifts->items[1].integer < 0) {
        (void)snprintf(call->error, call->error_bytes, "the shift %d is negative",
                       (int)shifts->items[1].integer);
        return false;
    }
    int64_t count = elements(&parts->items->tensor);
    float *blended = call->results[0].tensor.data, total = 0;
    for (int64_t i = 0; i < count; i++) {
        float sum = bias->kind == BRAZE_OPERATOR_NONE ? 0 : *(float *)bias->tensor.data;
        for (int32_t j = 0; j < parts->count; j++)
            sum += ((float *)parts->items[j].tensor.data)[i] * (float)shifts->items[j].integer;
        total += blended[flip->integer ? count - 1 - i : i] = sum * (float)scale->real;
    }
    *(float *)call->results[1].tensor.data = strcmp(how->string, "mean") == 0 ? total / (float)count : total;
    return true;
}

// (Tensor(a!) total, Tensor x)
static bool accumulate(const braze_operator_call *call) {
    float *total = call->arguments[0].tensor.data;
    const float *x = call->arguments[1].tensor.data;
    for (int64_t i = 0; i < elements(&call->arguments[0].tensor); i++)
        total[i] += x[i];
    return true;
}

const braze_operator braze_operators[] = {
    {"supplied::blend", blend, NULL},
    {"supplied::accumulate", accumulate, NULL},
    {0},
};
