#include "package/method.h"

int32_t method_formula(Arena *arena, Method *method, FormulaKind kind, int64_t left, int64_t right) {
    PUSH(arena, method->formulas, (Formula){kind, left, right});
    return method->formulas.count - 1;
}
