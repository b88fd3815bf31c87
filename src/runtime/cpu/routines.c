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

#define DEFINE_ROUTINES(set, target)                             \
    DECLARE_VARIANT(set##_f32);                                  \
    DECLARE_VARIANT(set##_f64);                                  \
    DISPATCH_ON_TYPE(matmul, matmul, set)                        \
    DISPATCH_ON_TYPE(convolution, convolution, set)              \
    DISPATCH_ON_TYPE(attention, attention, set)                  \
    DISPATCH_ON_TYPE(dropout_attention, training_attention, set) \
    DISPATCH_ON_TYPE(attention_gradient, training_attention, set)
EACH_INSTRUCTION_SET(DEFINE_ROUTINES)

#define LIST_ROUTINES(set, target)                                      \
    [target] = {matmul_##set, convolution_##set,       attention_##set, \
                sort_run,     dropout_attention_##set, attention_gradient_##set},

const braze_routines *routines_for(const Target *target) {
    static const braze_routines routines[TARGET_COUNT] = {EACH_INSTRUCTION_SET(LIST_ROUTINES)};
    return &routines[target->id];
}
