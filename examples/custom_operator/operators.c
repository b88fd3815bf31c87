// A custom operator for a package. Build it as a shared library, which links nothing of Braze.
#include <braze/runtime.h>

#include <math.h>
#include <stdio.h>

// example::soft_cap(Tensor x, float cap=30.) -> Tensor
static bool soft_cap(const braze_operator_call *call) {
    const braze_tensor *x = &call->arguments[0].tensor;
    float cap = (float)call->arguments[1].real;
    if (x->dtype != BRAZE_FLOAT32 || !(cap > 0)) {
        (void)snprintf(call->error, call->error_bytes, "it takes float32 and a positive cap, not %g", cap);
        return false;
    }
    int64_t count = 1;
    for (int32_t i = 0; i < x->rank; i++)
        count *= x->sizes[i];
    const float *from = x->data;
    float *to = call->results[0].tensor.data;
    for (int64_t i = 0; i < count; i++)
        to[i] = cap * tanhf(from[i] / cap);
    return true;
}

const braze_operator braze_operators[] = {
    {"example::soft_cap", soft_cap, NULL},
    {0},
};
