#include "ir/interpret.h"

#include "ir/analysis.h"
#include "ir/flow.h"
#include "ir/gradients.h"
#include "ir/interpret_whole.h"

enum { NO_SLOT = -1 };

typedef struct NodeState {
    bool live, seen_by_host, is_output;
    int32_t slot;
    // An extern's, by result number.
    int32_t *result_slots;
    // An attention's tensors, by role.
    Scalar **results;
    // For a mark, what its results are made from: the mark whose operands they are, or the rows of all trips.
    const Node *giver;
    LIST(Scalar *) rows;
} NodeState;

typedef struct Interpreter {
    Machine machine;
    const braze_run *run;
    // By node id.
    NodeState *states;
    const Marks **marks;
} Interpreter;

// ---- what runs, and where it lies ----

static bool is_call_result(const Node *node) {
    return node->kind == NODE_RESULT && node_calls_host(node->operands[0]);
}

static void mark_uses(const Graph *graph, NodeState *states) {
    const bool *live = graph_live_nodes(graph);
    FOR_EACH (output, graph->outputs)
        states[output->node->id] = (NodeState){.seen_by_host = true, .is_output = true};
    FOR_EACH (at, graph->nodes) {
        const Node *node = *at;
        states[node->id].live = live[node->id];
        for (int i = 0; node_calls_host(node) && i < node->operand_count; i++)
            states[node->operands[i]->id].seen_by_host = true;
    }
}

static void assign_slots(const Graph *graph, NodeState *states) {
    int32_t next = graph->inputs.count;
    for (int id = 0; id < graph->nodes.count; id++) {
        const Node *node = graph->nodes.items[id];
        NodeState *state = &states[id];
        state->slot = node->kind == NODE_INPUT ? node->number : NO_SLOT;
        if (node->kind == NODE_EXTERN) {
            state->result_slots = NEW_ARRAY(graph->arena, int32_t, node->result_count);
            for (int i = 0; i < node->result_count; i++)
                state->result_slots[i] = NO_SLOT;
        } else if (state->live && is_call_result(node)) {
            state->slot = states[node->operands[0]->id].result_slots[node->number] = next++;
        } else if (state->seen_by_host && node->kind != NODE_INPUT) {
            state->slot = next++;
        }
    }
}

static _Noreturn void fail_host(Interpreter *interpreter, int32_t call, const char *task) {
    braze_status status;
    status_set(&status, BRAZE_HOST_FAILED, "the host failed to %s", task);
    status.call = call;
    arena_rethrow(interpreter->machine.arena, &status);
}

// A node that the host never sees is held in row-major order, whatever it is pinned to.
static void place(Interpreter *interpreter, const Node *node) {
    Machine *machine = &interpreter->machine;
    const braze_host *host = interpreter->run->host;
    int32_t slot = interpreter->states[node->id].slot;
    braze_tensor *tensor = &machine->tensors[node->id];
    // From a loop's last trip.
    void *memory = tensor->data;
    size_t room = memory ? (size_t)count_points(tensor->sizes, tensor->rank) : 0;
    *tensor = (braze_tensor){.dtype = (braze_dtype)node->dtype, .rank = node->sizes.rank};
    evaluate_dims(machine, &node->sizes, tensor->sizes);

    if (slot == NO_SLOT) {
        size_t count = (size_t)count_points(tensor->sizes, tensor->rank);
        tensor->data = memory && count <= room
                           ? memory
                           : arena_allocate(machine->arena, count, (size_t)dtype_bytes(node->dtype));
        for (int i = 0; i < tensor->rank; i++)
            tensor->strides[i] = count_points(tensor->sizes + i + 1, tensor->rank - i - 1);
        return;
    }
    evaluate_dims(machine, &node->strides, tensor->strides);
    if (node->kind == NODE_INPUT)
        tensor->data = interpreter->run->inputs[node->number];
    else if (!host->provide(host->context, slot, tensor))
        fail_host(interpreter, -1, "provide a tensor");
}

// ---- map, reduce, scan and scatter ----

static Scalar combine(Op op, Dtype dtype, Scalar a, Scalar b) {
    return scalar_apply(op, dtype, (Scalar[]){a, b});
}

static void interpret_loop(Machine *machine) {
    const Node *node = machine->node;
    const Loop *loop = &node->loop;
    const braze_tensor *result = &machine->tensors[node->id];
    Dtype dtype = node->dtype;
    if (node->kind == NODE_SCATTER)
        tensor_write(machine, result, tensor_read(machine, &machine->tensors[node->operands[0]->id]), dtype);

    int rank = loop->index.rank;
    Map seen = {0};
    ExprList expressions = {0};
    expr_collect(loop->body, &seen, &expressions);
    if (loop->guard)
        expr_collect(loop->guard, &seen, &expressions);
    for (int i = 0; i < rank; i++)
        expr_collect(loop->index.at[i], &seen, &expressions);
    Evaluation evaluation = evaluation_create(machine, &expressions);
    const Scalar *body = evaluation_value(&evaluation, loop->body), *indices[BRAZE_MAX_RANK];
    const Scalar *guard = loop->guard ? evaluation_value(&evaluation, loop->guard) : NULL;
    for (int i = 0; i < rank; i++)
        indices[i] = evaluation_value(&evaluation, loop->index.at[i]);

    int64_t extents[BRAZE_MAX_RANK], point[BRAZE_MAX_RANK] = {0}, index[BRAZE_MAX_RANK] = {0};
    evaluate_dims(machine, &loop->domain, extents);
    int outer = loop->parallel, inner = loop->domain.rank - outer;
    int64_t rows = count_points(extents, outer), length = count_points(extents + outer, inner);
    bool accumulates = node->kind == NODE_REDUCE || node->kind == NODE_SCAN;
    Dtype wide = accumulates && loop->combine == OP_ADD && dtype_is_float(dtype) ? DTYPE_F64 : dtype;

    for (int64_t row = 0; row < rows; row++, next_point(point, extents, outer)) {
        Scalar value = accumulates ? scalar_identity(loop->combine, wide) : (Scalar){0};
        for (int64_t step = 0; step < length; step++, next_point(point + outer, extents + outer, inner)) {
            evaluation_run(machine, &evaluation, point);
            value = accumulates ? combine(loop->combine, wide, value, *body) : *body;
            if (node->kind == NODE_REDUCE || (guard && !guard->integer))
                continue;
            for (int i = 0; i < rank; i++)
                index[i] = indices[i]->integer;
            void *element = tensor_element(machine, result, index);
            if (node->kind == NODE_SCATTER && !loop->overwrite)
                value = combine(loop->combine, dtype, scalar_read(element, dtype), value);
            scalar_write(element, dtype, scalar_cast(value, wide, dtype));
        }
        if (node->kind == NODE_REDUCE)
            scalar_write(tensor_element(machine, result, point), dtype, scalar_cast(value, wide, dtype));
    }
}

// ---- branches, loops and sizes from data ----

static Scalar *read_operand(Machine *machine, const Node *node, int position) {
    return tensor_read(machine, &machine->tensors[node->operands[position]->id]);
}

// Returns the node after which the run goes on.
static const Node *perform(Interpreter *interpreter, const Node *node) {
    Machine *machine = &interpreter->machine;
    const Marks *marks = interpreter->marks[node->id];
    NodeState *states = interpreter->states;
    switch (node->action) {
    case ACTION_READ:
        machine->symbols[node->number] = read_operand(machine, node, 0)->integer; // a real's bits too
        return node;
    case ACTION_IF:
        return read_operand(machine, node, 0)->integer ? node : marks->middle;
    case ACTION_WHILE:
        return read_operand(machine, node, 0)->integer ? node : marks->last;
    case ACTION_ELSE:
    case ACTION_END_IF:
        states[marks->last->id].giver = node;
        return marks->last;
    case ACTION_LOOP:
        states[node->id].giver = node;
        states[marks->last->id].rows.count = 0;
        return node;
    case ACTION_REPEAT:
        for (int i = marks->first->operand_count; i < node->operand_count; i++)
            PUSH(machine->arena, states[node->id].rows, read_operand(machine, node, i));
        states[marks->first->id].giver = node;
        return marks->first;
    case ACTION_OPERATOR:
        arena_fail(machine->arena, BRAZE_UNSUPPORTED, "the interpreter cannot call a registered operator");
    default:
        return node;
    }
}

static void take_result(Interpreter *interpreter, const Node *node) {
    Machine *machine = &interpreter->machine;
    const Node *mark = node->operands[0];
    const NodeState *state = &interpreter->states[mark->id];
    const braze_tensor *result = &machine->tensors[node->id];
    if (mark->action != ACTION_REPEAT) {
        tensor_write(machine, result, read_operand(machine, state->giver, node->number), node->dtype);
        return;
    }
    braze_tensor row = *result;
    row.sizes[0] = 1;
    for (int i = node->number; i < state->rows.count; i += mark->result_count) {
        tensor_write(machine, &row, state->rows.items[i], node->dtype);
        row.data = (char *)row.data + row.strides[0] * dtype_bytes(node->dtype);
    }
}

// ---- the run ----

static void call_host(Interpreter *interpreter, const Node *node) {
    const braze_host *host = interpreter->run->host;
    int32_t *operands = NEW_ARRAY(interpreter->machine.arena, int32_t, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = interpreter->states[node->operands[i]->id].slot;
    if (!host->call(host->context, node->number, operands, node->operand_count,
                    interpreter->states[node->id].result_slots, node->result_count,
                    interpreter->machine.symbols))
        fail_host(interpreter, node->number, "run an operator");
}

static void take_attention_result(Interpreter *interpreter, const Node *node) {
    Machine *machine = &interpreter->machine;
    const Node *attention = node->operands[0];
    int role = attention->kind == NODE_ATTENTION ? ROLE_LOGSUMEXP : node->number;
    tensor_write(machine, &machine->tensors[node->id], interpreter->states[attention->id].results[role],
                 DTYPE_F64);
}

static void interpret_node(Interpreter *interpreter, const Node *node) {
    Machine *machine = &interpreter->machine;
    machine->node = node;
    if (node->kind != NODE_EXTERN && node->dtype != DTYPE_OPAQUE)
        place(interpreter, node);

    if (node_has_loop(node))
        interpret_loop(machine);
    else if (node->kind == NODE_SORT)
        interpret_sort(machine);
    else if (node->kind == NODE_MATMUL)
        interpret_matmul(machine);
    else if (node->kind == NODE_CONVOLUTION)
        interpret_convolution(machine);
    else if (node->kind == NODE_ATTENTION || node_is_training_attention(node))
        interpreter->states[node->id].results = interpret_attention(machine);
    else if (node->kind == NODE_WEIGHT_GRADIENT)
        interpret_weight_gradient(machine);
    else if (node->kind == NODE_EXTERN)
        call_host(interpreter, node);
    else if (node->kind == NODE_RESULT && node_is_mark(node->operands[0]))
        take_result(interpreter, node);
    else if (node->kind == NODE_RESULT && !is_call_result(node))
        take_attention_result(interpreter, node);
}

// All values are read before any is written, since one may be another input that is also replaced.
static void apply_mutations(Machine *machine, const Graph *graph) {
    Scalar **values = NEW_ARRAY(machine->arena, Scalar *, graph->mutations.count);
    for (int i = 0; i < graph->mutations.count; i++)
        values[i] = tensor_read(machine, &machine->tensors[graph->mutations.items[i].value->id]);
    for (int i = 0; i < graph->mutations.count; i++) {
        const Node *input = graph->mutations.items[i].input;
        tensor_write(machine, &machine->tensors[input->id], values[i], input->dtype);
    }
}

static void hand_over(Interpreter *interpreter, int32_t index, const Output *output) {
    const braze_host *host = interpreter->run->host;
    braze_tensor view = {.dtype = (braze_dtype)output->dtype, .rank = output->sizes.rank};
    int64_t offset = 0;
    if (output->is_view) {
        evaluate_dims(&interpreter->machine, &output->sizes, view.sizes);
        evaluate_dims(&interpreter->machine, &output->strides, view.strides);
        offset = evaluate(&interpreter->machine, output->offset).integer;
    }
    if (!host->output(host->context, index, interpreter->states[output->node->id].slot,
                      output->is_view ? &view : NULL, offset))
        fail_host(interpreter, -1, "take an output");
}

void graph_interpret(const Graph *graph, const braze_run *run) {
    Arena *arena = graph->arena;
    int symbol_count = graph->pool->symbols.count;
    NodeState *states = NEW_ARRAY(arena, NodeState, graph->nodes.count);
    Interpreter interpreter = {
        .machine = {.arena = arena,
                    .symbols = arena_copy(arena, run->symbols, (size_t)symbol_count * sizeof(int64_t)),
                    .tensors = NEW_ARRAY(arena, braze_tensor, graph->nodes.count)},
        .run = run,
        .states = states,
        .marks = graph_marks(graph),
    };
    mark_uses(graph, states);
    assign_slots(graph, states);

    for (int id = 0; id < graph->nodes.count; id++) {
        const Node *node = interpreter.machine.node = graph->nodes.items[id];
        if (node->kind == NODE_EXTERN && !node_calls_host(node))
            id = perform(&interpreter, node)->id;
        else if (states[id].live)
            interpret_node(&interpreter, node);
    }
    apply_mutations(&interpreter.machine, graph);
    for (int i = 0; i < graph->outputs.count; i++)
        hand_over(&interpreter, i, &graph->outputs.items[i]);
    for (int id = 0; id < graph->nodes.count; id++)
        if (states[id].slot >= graph->inputs.count && !states[id].is_output)
            run->host->release(run->host->context, states[id].slot);
}
