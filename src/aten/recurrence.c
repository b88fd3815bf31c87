#include "aten/recurrence.h"

#include "aten/compose.h"
#include "aten/shapes.h"

// ---- time ----

Clock clock_start(const Recurrence *recurrence, bool reverse) {
    enum { MAX_STEPS = 4096 };
    Expr *length = recurrence->inputs->sizes.at[0];
    call_require(recurrence->call, length->high > 0 && length->high <= MAX_STEPS,
                 "its length is not known to be at most 4096");
    Node *count = graph_map(recurrence->call->graph, &(Dims){0}, expr_integer(length->pool, DTYPE_I64, -1));
    return (Clock){length, reverse, length->high, .count = count};
}

bool clock_tick(Clock *clock) {
    if (!clock->remaining--)
        return false;
    Graph *graph = clock->count->graph;
    clock->count =
        graph_pin_contiguous(graph, graph_map(graph, &(Dims){0}, plus(node_element(clock->count), 1)));
    Expr *count = node_element(clock->count), *length = expr_cast(clock->length, DTYPE_I64);
    clock->position =
        expr_position(clock->reverse ? subtract(plus(length, -1), count) : count, clock->length);
    clock->is_real = clock->length->op == OP_CONSTANT ? expr_bool(graph->pool, true) : less(count, length);
    return true;
}

Node *clock_read(const Clock *clock, Node *all) {
    return shape_part(all, clock->position);
}

Node *clock_write(const Clock *clock, Node *all, Node *part) {
    return shape_with_part(all, clock->position, part, clock->is_real);
}

// ---- cells ----

Gates gates_of(Cell cell, Node *inputs, Node *recalled) {
    int last = inputs->sizes.rank - 1;
    Gates gates = {cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 3 : 1, .sizes = inputs->sizes};
    Expr *units = floor_divide(inputs->sizes.at[last], expr_index(inputs->graph->pool, gates.count));
    gates.sizes.at[last] = units;
    for (int i = 0; i < gates.count; i++) {
        Dims index = dims_axes(&gates.sizes);
        index.at[last] = add(index.at[last], times(units, i));
        bool is_candidate = i == (cell == CELL_LSTM ? LSTM_CANDIDATE : gates.count - 1);
        Expr *own = gates.recalled = widen(node_load(recalled, &index));
        if (cell == CELL_GRU && is_candidate)
            own = multiply(own, gates.at[GRU_RESET]);
        Expr *sum = add(widen(node_load(inputs, &index)), own);
        gates.at[i] = cell == CELL_RELU ? maximum(sum, like(sum, 0))
                      : is_candidate    ? expr_unary(OP_TANH, sum)
                                        : logistic(sum);
    }
    return gates;
}

// Pinned, so that nothing of one step is fused into the next and all steps stay alike.
static Node *state_node(const Call *call, const Dims *sizes, Expr *element) {
    return graph_pin_contiguous(call->graph, graph_map(call->graph, sizes, expr_cast(element, call->dtype)));
}

State recurrence_step(const Recurrence *recurrence, Node *inputs, State state) {
    const Call *call = recurrence->call;
    call_require(call, dtype_is_float(call->dtype), "its result is not a float");
    Gates gates = gates_of(recurrence->cell, inputs,
                           compose_linear(call, state.hidden, recurrence->weight, recurrence->bias));
    Expr *hidden = gates.at[0];
    if (recurrence->cell == CELL_GRU) {
        Expr *change = subtract(round_to(node_element(state.hidden), call->dtype), gates.at[GRU_CANDIDATE]);
        hidden = add(multiply(change, gates.at[GRU_UPDATE]), gates.at[GRU_CANDIDATE]);
    } else if (recurrence->cell == CELL_LSTM) {
        Expr *kept = multiply(gates.at[LSTM_FORGET], expr_cast(node_element(state.memory), call->math));
        state.memory = state_node(call, &gates.sizes,
                                  add(kept, multiply(gates.at[LSTM_INPUT], gates.at[LSTM_CANDIDATE])));
        hidden = multiply(gates.at[LSTM_OUTPUT], expr_unary(OP_TANH, widen(node_element(state.memory))));
    }
    state.hidden = state_node(call, &gates.sizes, hidden);
    if (recurrence->projection)
        state.hidden = compose_linear(call, state.hidden, recurrence->projection, NULL);
    return state;
}

static Node *room_for(const Call *call, const Node *model, Dtype dtype, Expr *count) {
    Dims sizes = dims_insert(&model->sizes, 0, count);
    return graph_empty(call->graph, dtype, &sizes);
}

State state_room(const Call *call, const State *model, Dtype dtype, Expr *count) {
    return (State){room_for(call, model->hidden, dtype, count),
                   model->memory ? room_for(call, model->memory, dtype, count) : NULL};
}

State recurrence_run(const Recurrence *recurrence) {
    State state = recurrence->first;
    State states =
        state_room(recurrence->call, &state, recurrence->call->dtype, recurrence->inputs->sizes.at[0]);
    for (Clock clock = clock_start(recurrence, recurrence->reverse); clock_tick(&clock);) {
        state = recurrence_step(recurrence, clock_read(&clock, recurrence->inputs), state);
        states.hidden = clock_write(&clock, states.hidden, state.hidden);
        if (states.memory)
            states.memory = clock_write(&clock, states.memory, state.memory);
    }
    return states;
}

State recurrence_last(const Recurrence *recurrence, State states) {
    Expr *length = states.hidden->sizes.at[0], *first = like(length, 0);
    Expr *position = recurrence->reverse ? first : maximum(plus(length, -1), first);
    return (State){shape_part(states.hidden, position),
                   states.memory ? shape_part(states.memory, position) : NULL};
}
