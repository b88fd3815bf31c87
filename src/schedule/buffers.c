// Decides which results reach memory, and which of them overwrite an input or each other.
#include "ir/analysis.h"
#include "ir/flow.h"
#include "schedule/steps.h"

#include <string.h>

typedef struct Assigner {
    Schedule *schedule;
    // By node id.
    bool *needed;
    const bool *hosted;
    Kernel **last_reader;
    // The node whose buffer it shares.
    const Node **owner;
} Assigner;

static void find_readers(Assigner *assigner) {
    const Schedule *schedule = assigner->schedule;
    int position = 0;
    FOR_EACH (at, schedule->kernels) {
        Kernel *kernel = *at;
        kernel->position = position++;
        // A library writes its first result even if only a further one is read.
        if (kernel->anchor && kernel->anchor->library)
            assigner->needed[kernel->anchor->id] = true;
        NodeList sources = kernel_sources(kernel);
        FOR_EACH (source, sources) {
            assigner->needed[(*source)->id] |= schedule->values[(*source)->id].kernel != kernel;
            assigner->last_reader[(*source)->id] = kernel;
        }
    }
}

static const Node *first_in_chain(const Node *node) {
    while (node->kind == NODE_SCATTER)
        node = node->operands[0];
    return node;
}

// A kernel writes a point after it has computed everything for that point, so a stage may overwrite the
// very element that is read. It has to be in the last pass, since a later one may read or recompute it.
static bool reads_only_before_write(const Kernel *kernel, const Stage *writer, const Node *input) {
    Kernel ports = {.anchor = kernel->anchor, .ports = kernel->ports};
    NodeList operands = kernel->anchor ? kernel_sources(&ports) : (NodeList){0};
    FOR_EACH (operand, operands)
        if (*operand == input)
            return false;
    bool written_last = !writer->per_point || writer->node->kind == NODE_REDUCE;
    FOR_EACH (stage, kernel->stages) {
        if (stage->pass > writer->pass && !written_last)
            return false;
        ExprList expressions = stage_expressions(stage);
        FOR_EACH (expr, expressions)
            if ((*expr)->op == OP_READ && (*expr)->node == input && (*expr)->args[1] != writer->offset)
                return false;
    }
    return true;
}

static bool can_write_in_place(const Assigner *assigner, const Mutation *mutation) {
    const Node *first = first_in_chain(mutation->value);
    const Kernel *kernel = assigner->schedule->values[first->id].kernel;
    const Stage *writer = kernel ? kernel_stage(kernel, first) : NULL;
    const Kernel *reader = assigner->last_reader[mutation->input->id];
    if (!writer || (reader && reader->position > kernel->position))
        return false;
    return reader != kernel || reads_only_before_write(kernel, writer, mutation->input);
}

// The fallback: a kernel that copies the value into the input as soon as the old one has been read, so that
// the sliding windows of all layers are not in scratch memory at once.
static void add_copy(Assigner *assigner, const Mutation *mutation) {
    Schedule *schedule = assigner->schedule;
    schedule->graph->origin = mutation->value->origin;
    Node *copy = graph_pin(schedule->graph, mutation->value, &mutation->input->strides);
    Value *value = &schedule->values[copy->id];
    value->strides = copy->strides;
    value->kernel = kernel_create(schedule, copy);
    const Kernel *maker = schedule->values[mutation->value->id].kernel;
    const Kernel *reader = assigner->last_reader[mutation->input->id];
    int made = maker ? maker->position : schedule->kernels.count;
    value->kernel->position = reader && reader->position > made ? reader->position : made;
    // That could be inside a branch or a loop.
    if (schedule->graph->region)
        value->kernel->position = schedule->kernels.count;
    PUSH(schedule->graph->arena, schedule->kernels, value->kernel);
    Kernel **place = &schedule->kernels.items[schedule->kernels.count - 1];
    for (; place > schedule->kernels.items && place[-1]->position > value->kernel->position; place--)
        place[0] = place[-1];
    *place = value->kernel;
    assigner->needed[copy->id] = true;
    assigner->owner[copy->id] = mutation->input;
}

// The memory plan is made before the run, so it cannot place what gets its size during the run.
static bool has_late_size(const Node *node) {
    for (int i = 0; i < node->sizes.rank; i++)
        if (node->sizes.at[i]->uses & USES_LATE_SYMBOL)
            return true;
    return node->kind == NODE_RESULT && node->operands[0]->action == ACTION_REPEAT;
}

// What lies in memory that the host allocates.
static bool *find_hosted(const Graph *graph) {
    bool *hosted = NEW_ARRAY(graph->arena, bool, graph->nodes.count + graph->mutations.count);
    bool has_flow = graph_has_flow(graph);
    FOR_EACH (output, graph->outputs)
        hosted[output->node->id] = true;
    FOR_EACH (at, graph->nodes) {
        const Node *node = *at;
        for (int i = 0; node_calls_host(node) && i < node->operand_count; i++)
            hosted[node->operands[i]->id] = true;
        hosted[node->id] |= (node->kind == NODE_RESULT && node_calls_host(node->operands[0])) ||
                            (!has_flow && has_late_size(node));
    }
    return hosted;
}

static Buffer *add_buffer(Schedule *schedule, Storage storage, const Node *node) {
    Buffer *buffer = NEW(schedule->graph->arena, Buffer);
    *buffer = (Buffer){schedule->buffers.count, storage, node};
    PUSH(schedule->graph->arena, schedule->buffers, buffer);
    return buffer;
}

// The node that the stage copies element for element, or NULL.
static const Node *copied_node(const Stage *stage) {
    const Expr *body = stage->body;
    return stage->node->kind == NODE_MAP && body->op == OP_READ && body->args[1] == stage->offset ? body->node
                                                                                                  : NULL;
}

// An output that is a reshape of a scratch tensor takes that tensor's place, and the copy falls away.
static Buffer *take_over_source(const Schedule *schedule, const Node *node) {
    const Kernel *kernel = schedule->values[node->id].kernel;
    const Node *source = node->kind == NODE_MAP ? copied_node(kernel_stage(kernel, node)) : NULL;
    Buffer *buffer = source ? schedule->values[source->id].buffer : NULL;
    ExprPool *pool = schedule->graph->pool;
    if (!buffer || buffer->storage != STORAGE_SCRATCH ||
        dims_product(pool, &source->sizes) != dims_product(pool, &node->sizes))
        return NULL;
    buffer->node = node;
    return buffer;
}

static void create_buffers(Assigner *assigner) {
    Schedule *schedule = assigner->schedule;
    const Graph *graph = schedule->graph;
    FOR_EACH (input, graph->inputs)
        schedule->values[(*input)->id].buffer = add_buffer(schedule, STORAGE_INPUT, *input);
    FOR_EACH (at, graph->nodes) {
        const Node *node = *at;
        Value *value = &schedule->values[node->id];
        const Node *owner = node->kind == NODE_SCATTER ? node->operands[0] : assigner->owner[node->id];
        if (!assigner->needed[node->id] || node->kind == NODE_INPUT)
            continue;
        if (owner)
            value->buffer = schedule->values[owner->id].buffer;
        else if (assigner->hosted[node->id])
            value->buffer = take_over_source(schedule, node);
        if (!value->buffer)
            value->buffer = add_buffer(schedule, has_late_size(node) ? STORAGE_LATE : STORAGE_SCRATCH, node);
        const Kernel *reader = assigner->last_reader[node->id];
        if (value->buffer->storage != STORAGE_SCRATCH && value->buffer->storage != STORAGE_LATE)
            continue;
        if (assigner->hosted[node->id])
            value->buffer->storage = STORAGE_HOSTED;
        else if (value->kernel && value->kernel->constant && reader && !reader->constant)
            value->buffer->storage = STORAGE_PREPARED;
    }
}

// A copy of an input into that same input is all that is left of a scatter that updates it in place.
static bool changes_memory(const Schedule *schedule, const Stage *stage) {
    const Buffer *buffer = schedule->values[stage->node->id].buffer;
    const Node *source = copied_node(stage);
    return buffer && !(source && schedule->values[source->id].buffer == buffer);
}

static void mark_stores(Schedule *schedule) {
    int kept = 0;
    FOR_EACH (kernel, schedule->kernels) {
        bool has_effect = (*kernel)->anchor;
        FOR_EACH (stage, (*kernel)->stages) {
            stage->stored = changes_memory(schedule, stage);
            has_effect |= stage->stored;
        }
        if (has_effect)
            schedule->kernels.items[kept++] = *kernel;
    }
    schedule->kernels.count = kept;
}

void assign_buffers(Schedule *schedule) {
    Graph *graph = schedule->graph;
    int count = graph->nodes.count + graph->mutations.count;
    Assigner assigner = {schedule, NEW_ARRAY(graph->arena, bool, count), find_hosted(graph),
                         NEW_ARRAY(graph->arena, Kernel *, count),
                         NEW_ARRAY(graph->arena, const Node *, count)};
    memcpy(assigner.needed, graph_escaping_nodes(graph), (size_t)graph->nodes.count * sizeof(bool));
    find_readers(&assigner);
    FOR_EACH (mutation, graph->mutations) {
        const Node *first = first_in_chain(mutation->value);
        bool taken = assigner.hosted[mutation->value->id] || assigner.owner[first->id];
        if (!taken && can_write_in_place(&assigner, mutation))
            assigner.owner[first->id] = mutation->input;
        else
            add_copy(&assigner, mutation);
    }
    create_buffers(&assigner);
    mark_stores(schedule);
}
