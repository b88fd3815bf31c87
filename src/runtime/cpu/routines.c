#include "runtime/cpu/routines.h"

#include "runtime/cpu/sort.h"
#include "runtime/cpu/variants.h"

#define DISPATCH_ON_TYPE(routine, type, set)                                               \
    static void routine##_##set(const braze_call *call, const braze_##type *description) { \
        if (description->real == BRAZE_REAL_F64)                                           \
            routine##_run_##set##_f64(call, description);                                  \
        else                                                                               \
            routine##_run_##set##_f32(call, description);                                  \
    }

#define DEFINE_ROUTINES(set)                                      \
    DECLARE_VARIANT(set##_f32);                                   \
    DECLARE_VARIANT(set##_f64);                                   \
    DISPATCH_ON_TYPE(matmul, matmul, set)                         \
    DISPATCH_ON_TYPE(convolution, convolution, set)               \
    DISPATCH_ON_TYPE(attention, attention, set)                   \
    DISPATCH_ON_TYPE(dropout_attention, training_attention, set)  \
    DISPATCH_ON_TYPE(attention_gradient, training_attention, set) \
    static const braze_routines set##_routines = {                \
        matmul_##set, convolution_##set,       attention_##set,   \
        sort_run,     dropout_attention_##set, attention_gradient_##set}

DEFINE_ROUTINES(portable);
#if defined(__x86_64__)
DEFINE_ROUTINES(x86_v3);
DEFINE_ROUTINES(x86_v4);
#elif defined(__aarch64__)
DEFINE_ROUTINES(aarch64);
#endif

const braze_routines *routines_for(const Target *target) {
    static const braze_routines *const routines[TARGET_COUNT] = {
        [TARGET_PORTABLE] = &portable_routines,
#if defined(__x86_64__)
        [TARGET_X86_V3] = &x86_v3_routines,
        [TARGET_X86_V4] = &x86_v4_routines,
#elif defined(__aarch64__)
        [TARGET_AARCH64] = &aarch64_routines,
#endif
    };
    return routines[target->id];
}
