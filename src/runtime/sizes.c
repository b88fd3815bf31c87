#include "runtime/loaded.h"

void evaluate_sizes(const Program *program, const int64_t *symbols, int64_t *sizes) {
    for (int i = 0; i < program->sizes.count; i++) {
        const ProgramSize *size = &program->sizes.items[i];
        if (size->kind == SIZE_CONSTANT)
            sizes[i] = size->left;
        else if (size->kind == SIZE_SYMBOL)
            sizes[i] = symbols[size->left];
        else
            sizes[i] = size_combine((SizeKind)size->kind, sizes[size->left], sizes[size->right]);
    }
}
