#include "runtime/loaded.h"

// Saturates, so that an absurd size ends in a failed allocation rather than a small one.
static int64_t combine(SizeKind kind, int64_t a, int64_t b) {
    int64_t result;
    switch (kind) {
    case SIZE_ADD:
        return __builtin_add_overflow(a, b, &result) ? INT64_MAX : result;
    case SIZE_MULTIPLY:
        return __builtin_mul_overflow(a, b, &result) ? INT64_MAX : result;
    case SIZE_MINIMUM:
        return a < b ? a : b;
    case SIZE_MAXIMUM:
        return a > b ? a : b;
    default:
        break;
    }
    // A late symbol is zero until its call has run.
    if (b == 0 || (b == -1 && a == INT64_MIN))
        return 0;
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return kind == SIZE_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
}

void evaluate_sizes(const Program *program, const int64_t *symbols, int64_t *sizes) {
    for (int i = 0; i < program->sizes.count; i++) {
        const ProgramSize *size = &program->sizes.items[i];
        if (size->kind == SIZE_CONSTANT)
            sizes[i] = size->left;
        else if (size->kind == SIZE_SYMBOL)
            sizes[i] = symbols[size->left];
        else
            sizes[i] = combine((SizeKind)size->kind, sizes[size->left], sizes[size->right]);
    }
}
