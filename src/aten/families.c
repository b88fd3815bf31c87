// Finds an operator in the families' tables, each of which ends in an entry without a name.
#include "aten/call.h"

#include <stdio.h>
#include <string.h>

#define FAMILIES(X)    \
    X(activation)      \
    X(arithmetic)      \
    X(assertion)       \
    X(attention)       \
    X(contraction)     \
    X(convolution)     \
    X(creation)        \
    X(distance)        \
    X(embedding)       \
    X(flow)            \
    X(folding)         \
    X(foreach)         \
    X(fp8)             \
    X(gradient)        \
    X(histogram)       \
    X(indexing)        \
    X(integration)     \
    X(late)            \
    X(linear_layer)    \
    X(logic)           \
    X(loss)            \
    X(margin_loss)     \
    X(mask)            \
    X(matrix)          \
    X(multinomial)     \
    X(noise)           \
    X(normalization)   \
    X(order_statistic) \
    X(padding)         \
    X(pointwise_loss)  \
    X(pooling)         \
    X(product)         \
    X(random)          \
    X(recurrent)       \
    X(reduction)       \
    X(resizing)        \
    X(sampling)        \
    X(scan)            \
    X(segment)         \
    X(sorting)         \
    X(special)         \
    X(storage)         \
    X(unary)           \
    X(unique)          \
    X(unpooling)       \
    X(update)          \
    X(view)            \
    X(window)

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

static const Lowering *find_exactly(const char *name) {
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const Lowering *lowering = families[i]; lowering->name; lowering++)
            if (lowering->name[0] == name[0] && matches(lowering->name, name))
                return lowering;
    return NULL;
}

// NULL for an operator of another library.
static const char *without_prefix(const char *name) {
    // Dynamo spells some of an optimizer's updates with it.
    if (strcmp(name, "prims.fma.default") == 0)
        return "fma.default";
    const char *own = after_prefix(name, "braze.");
    return own ? own : after_prefix(name, "aten.");
}

// Where the name of an in-place operator has the character that its functional twin lacks: the last of
// "add_", the third of "__iand__". Otherwise -1.
static int in_place_mark(const char *name) {
    int length = (int)strcspn(name, ".");
    if (strncmp(name, "__", 2) == 0)
        return name[2] == 'i' && strncmp(name, "__in", 4) != 0 ? 2 : -1;
    return length > 1 && name[length - 1] == '_' ? length - 1 : -1;
}

const Lowering *lowering_find(const char *name) {
    name = without_prefix(name);
    if (!name)
        return NULL;
    const Lowering *lowering = find_exactly(name);
    int mark = in_place_mark(name);
    if (lowering || mark < 0)
        return lowering;
    char twin[128];
    (void)snprintf(twin, sizeof twin, "%.*s%s", mark, name, name + mark + 1);
    return find_exactly(twin);
}

// An in-place view, such as "squeeze_", changes only which elements its result shows.
bool lowering_writes(const char *name) {
    if (!without_prefix(name) || in_place_mark(without_prefix(name)) < 0)
        return false;
    const Lowering *lowering = lowering_find(name);
    return !lowering || lowering->shares != SHARES_ALWAYS;
}

bool braze_operator_is_native(const char *name) {
    return name && lowering_find(name);
}
