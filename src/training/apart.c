#include "training/apart.h"

#include "aten/call.h"

typedef struct Separator {
    Apart apart;
    const braze_graph *captured;
    const uint8_t *marks;
    // By tensor that is the base of a storage: whether an output lies in it, and so must not be merged.
    bool *is_returned;
    // The first tensor that each node is the value of.
    Map first_with;
} Separator;

static bool can_merge(const Separator *separator, const Tensor *tensors, braze_value first,
                      braze_value value) {
    const braze_type *types = separator->captured->types.items;
    const Tensor *a = &tensors[first], *b = &tensors[value];
    return separator->marks[first] == separator->marks[value] && !separator->is_returned[types[value].base] &&
           !a->draw && !b->draw && !a->root->version && !b->root->version &&
           dims_equal(&a->strides, &b->strides) && a->offset == b->offset &&
           (a->root == a) == (b->root == b) &&
           (a->root == a ||
            separator->apart.twins[types[first].base] == separator->apart.twins[types[value].base]);
}

static void separate(void *context, Tensor *tensors, const CapturedCall *call) {
    Separator *separator = context;
    Apart *apart = &separator->apart;
    for (int i = 0; i < call->operation.result_count; i++) {
        braze_value value = call->first_result + i;
        Tensor *tensor = &tensors[value];
        Node *node = apart->computed[value] = tensor->node;
        const Tensor *first =
            call->operation.result_count == 1 ? map_get(&separator->first_with, node) : NULL;
        if (first && can_merge(separator, tensors, (braze_value)(first - tensors), value)) {
            apart->twins[value] = (braze_value)(first - tensors);
            tensor->node = first->node;
        } else {
            tensor->node = graph_input(node->graph, tensor->dtype, &tensor->sizes, &tensor->strides, false);
            if (call->operation.result_count == 1)
                map_put(node->graph->arena, &separator->first_with, node, tensor);
        }
        apart->stand_ins[value] = tensor->pin = tensor->node;
    }
}

Apart lower_apart(Arena *arena, const braze_graph *captured, const uint8_t *marks) {
    int count = captured->types.count;
    Separator separator = {.apart = {NULL, NEW_ARRAY(arena, Node *, count), NEW_ARRAY(arena, Node *, count),
                                     NEW_ARRAY(arena, braze_value, count)},
                           .captured = captured,
                           .marks = marks,
                           .is_returned = NEW_ARRAY(arena, bool, count)};
    Apart *apart = &separator.apart;
    for (braze_value value = 0; value < count; value++)
        apart->twins[value] = value;
    FOR_EACH (output, captured->outputs)
        separator.is_returned[captured->types.items[*output].base] = true;
    apart->graph = aten_lower_watched(captured, arena, separate, &separator);
    for (int i = 0; i < captured->inputs.count; i++)
        apart->stand_ins[captured->inputs.items[i].value] = apart->graph->inputs.items[i];
    return *apart;
}
