// Finds an operator in the families' tables, each of which ends in an entry without a name.
#include "aten/call.h"

#include <string.h>

#define FAMILIES(X)  \
    X(activation)    \
    X(arithmetic)    \
    X(assertion)     \
    X(attention)     \
    X(convolution)   \
    X(creation)      \
    X(indexing)      \
    X(logic)         \
    X(loss)          \
    X(normalization) \
    X(padding)       \
    X(pooling)       \
    X(product)       \
    X(random)        \
    X(reduction)     \
    X(resizing)      \
    X(sampling)      \
    X(sorting)       \
    X(storage)       \
    X(unary)         \
    X(update)        \
    X(view)

#define X(family) extern const Lowering family##_lowerings[];
FAMILIES(X)
#undef X

static const Lowering *const families[] = {
#define X(family) family##_lowerings,
    FAMILIES(X)
#undef X
};

static bool lists_overload(const char *list, const char *overload) {
    for (;; list++) {
        size_t length = strcspn(list, ",");
        if (strncmp(list, overload, length) == 0 && !overload[length])
            return true;
        list += length;
        if (!*list)
            return false;
    }
}

static bool matches(const char *pattern, const char *name) {
    size_t length = strcspn(pattern, ".");
    return strncmp(pattern, name, length) == 0 && name[length] == '.' &&
           lists_overload(pattern[length] ? pattern + length + 1 : "default", name + length + 1);
}

const Lowering *lowering_find(const char *name) {
    static const char prefix[] = "aten.";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return NULL;
    name += strlen(prefix);
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const Lowering *lowering = families[i]; lowering->name; lowering++)
            if (lowering->name[0] == name[0] && matches(lowering->name, name))
                return lowering;
    return NULL;
}

bool braze_operator_is_native(const char *name) {
    return name && lowering_find(name);
}
