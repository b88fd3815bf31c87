// The operators of recurrent layers. The variant is the kind of cell.
#include "aten/compose.h"
#include "aten/recurrence_gradient.h"
#include "aten/shapes.h"

static Node *optional(const Call *call, const char *name) {
    return call_has(call, name) ? call_node(call, name) : NULL;
}

static Node *of_rank(const Call *call, Node *node, int rank) {
    call_require(call, node->sizes.rank == rank, "a tensor has an unexpected rank");
    return node;
}

static State given_state(const Call *call, int rank) {
    return (State){of_rank(call, call_node_in(call, "hx", 0), rank),
                   call->variant == CELL_LSTM ? of_rank(call, call_node_in(call, "hx", 1), rank) : NULL};
}

static void return_state(Call *call, int number, State state) {
    call_return(call, number, state.hidden);
    if (state.memory)
        call_return(call, number + 1, state.memory);
}

static void one_cell(Call *call) {
    Recurrence recurrence = {call, (Cell)call->variant, .weight = call_node(call, "w_hh"),
                             .bias = optional(call, "b_hh")};
    Node *inputs = compose_linear(call, call_node_of_rank(call, "input", 2, 2), call_node(call, "w_ih"),
                                  optional(call, "b_ih"));
    return_state(call, 0, recurrence_step(&recurrence, inputs, given_state(call, 2)));
}

// ---- whole stacks ----

// The first dimension of the states counts the directions of all layers.
static Node *state_of_run(Node *all, int run) {
    return shape_part(all, expr_index(all->graph->pool, run));
}

static Node *with_state_of_run(Node *all, int run, Node *state) {
    return shape_with_part(all, expr_index(all->graph->pool, run), state, NULL);
}

// Each run has a weight for its inputs and for its state, then any biases of those, then any projection.
static Recurrence run_of(const Call *call, Node *input, int run, int runs) {
    int each = call_length(call, "params") / runs, first = run * each;
    bool has_biases = call_flag(call, "has_biases", true);
    call_require(call, each >= (has_biases ? 4 : 2), "it lacks weights");
    State states = given_state(call, 3);
    call_require(call, expr_is(states.hidden->sizes.at[0], runs), "it does not have a state for each layer");
    return (Recurrence){
        .call = call,
        .cell = (Cell)call->variant,
        .inputs = compose_linear(call, input, call_node_in(call, "params", first),
                                 has_biases ? call_node_in(call, "params", first + 2) : NULL),
        .first = {state_of_run(states.hidden, run), states.memory ? state_of_run(states.memory, run) : NULL},
        .weight = call_node_in(call, "params", first + 1),
        .bias = has_biases ? call_node_in(call, "params", first + 3) : NULL,
        .projection = each % 2 ? call_node_in(call, "params", first + each - 1) : NULL,
    };
}

static Node *side_by_side(Node *left, Node *right) {
    Dims sizes = dims_insert(&left->sizes, 2, expr_index(left->graph->pool, 2)), axes = dims_axes(&sizes);
    Dims index = shape_remove(&axes, 2), joined = shape_replace(&left->sizes, 2, times(left->sizes.at[2], 2));
    Expr *element = expr_select(is_zero(axes.at[2]), node_load(left, &index), node_load(right, &index));
    return shape_reshape(graph_map(left->graph, &sizes, element), &joined);
}

static Node *between_layers(const Call *call, Node *x) {
    Operand operands[] = {{"input", .node = x},
                          {"p", .number = call_number(call, "dropout", DTYPE_F64, 0)},
                          {"train", .number = call_size(call, "train", 0)},
                          {0}};
    return compose(call, "aten.dropout.default", &x->sizes, operands);
}

static void stack(Call *call) {
    int64_t layers = call_integer(call, "num_layers", 1);
    int directions = call_flag(call, "bidirectional", false) ? 2 : 1,
        time = call_flag(call, "batch_first", false);
    call_require(call, layers > 0 && layers <= call_length(call, "params"), "it lacks weights");
    call_require(call, call->result_count > 1 && call->results[1].sizes.rank == 3,
                 "this release of PyTorch traced its last state with the wrong rank");
    Node *x = shape_transpose(call_node_of_rank(call, "input", 3, 3), 0, time), *outputs[2];
    State last = given_state(call, 3);
    last.hidden = graph_empty(call->graph, call->dtype, &last.hidden->sizes);
    last.memory = last.memory ? graph_empty(call->graph, call->dtype, &last.memory->sizes) : NULL;
    for (int layer = 0; layer < layers; layer++) {
        x = layer ? between_layers(call, x) : x;
        for (int direction = 0, run = layer * directions; direction < directions; direction++, run++) {
            Recurrence recurrence = run_of(call, x, run, (int)layers * directions);
            recurrence.reverse = direction;
            State states = recurrence_run(&recurrence), own = recurrence_last(&recurrence, states);
            outputs[direction] = states.hidden;
            last.hidden = with_state_of_run(last.hidden, run, own.hidden);
            if (last.memory)
                last.memory = with_state_of_run(last.memory, run, own.memory);
        }
        x = directions == 2 ? side_by_side(outputs[0], outputs[1]) : outputs[0];
    }
    call_return(call, 0, shape_transpose(x, 0, time));
    return_state(call, 1, last);
}

// ---- single runs ----

// What PyTorch decomposes an LSTM into on the CPU.
static void onednn_layer(Call *call) {
    call_require(call,
                 call_integer(call, "mode", CELL_LSTM) == CELL_LSTM && !call_length(call, "batch_sizes"),
                 "it is not an LSTM on a padded batch");
    call_require(call, !call_flag(call, "train", false) && !call_flag(call, "batch_first", false),
                 "it keeps a workspace for its gradient, or has the batch first");
    bool has_biases = call_flag(call, "has_biases", true);
    Node *input = call_node_of_rank(call, "input", 3, 3);
    Dims sizes = {2, {input->sizes.at[1], call_size(call, "hidden_size", 0)}};
    Recurrence recurrence = {
        .call = call,
        .cell = CELL_LSTM,
        .inputs = compose_linear(call, input, call_node(call, "weight0"),
                                 has_biases ? call_node(call, "weight2") : NULL),
        .first = {shape_reshape(call_node(call, "hx_"), &sizes),
                  shape_reshape(call_node(call, "cx_"), &sizes)},
        .weight = call_node(call, "weight1"),
        .bias = has_biases ? call_node(call, "weight3") : NULL,
        .reverse = call_flag(call, "reverse", false),
    };
    State states = recurrence_run(&recurrence);
    call_return(call, 0, states.hidden);
    return_state(call, 1, recurrence_last(&recurrence, states));
}

// The bridge takes a stack apart into these, so that autograd sees one call for each run and not many for
// each step.
static Recurrence given_recurrence(const Call *call) {
    int64_t cell = call_integer(call, "cell", CELL_LSTM);
    call_require(call, cell >= CELL_RELU && cell <= CELL_GRU, "its cell is unknown");
    return (Recurrence){call,
                        (Cell)cell,
                        call_node_of_rank(call, "inputs", 3, 3),
                        {call_node_of_rank(call, "hidden", 2, 2),
                         cell == CELL_LSTM ? call_node_of_rank(call, "memory", 2, 2) : NULL},
                        call_node_of_rank(call, "weight", 2, 2),
                        optional(call, "bias"),
                        cell == CELL_LSTM ? optional(call, "projection") : NULL,
                        call_flag(call, "reverse", false)};
}

static void recur(Call *call) {
    Recurrence recurrence = given_recurrence(call);
    return_state(call, 0, recurrence_run(&recurrence));
}

static State given_states(const Call *call, const Recurrence *recurrence, const char *name) {
    return (State){of_rank(call, call_node_in(call, name, 0), 3),
                   recurrence->first.memory ? of_rank(call, call_node_in(call, name, 1), 3) : NULL};
}

// Gives a gradient for each of the tensors that `recur` had.
static void recur_backward(Call *call) {
    Recurrence recurrence = given_recurrence(call);
    Recurrence gradient = recurrence_gradient(&recurrence, given_states(call, &recurrence, "states"),
                                              given_states(call, &recurrence, "slopes"));
    Node *results[] = {gradient.inputs, gradient.first.hidden, gradient.first.memory,
                       gradient.weight, gradient.bias,         gradient.projection};
    for (int i = 0, number = 0; i < COUNT_OF(results); i++)
        if (results[i])
            call_return(call, number++, results[i]);
}

const Lowering recurrent_lowerings[] = {
    {"rnn_relu_cell", .lower = one_cell, .variant = CELL_RELU},
    {"rnn_tanh_cell", .lower = one_cell, .variant = CELL_TANH},
    {"lstm_cell", .lower = one_cell, .variant = CELL_LSTM},
    {"gru_cell", .lower = one_cell, .variant = CELL_GRU},
    {"rnn_relu.input", .lower = stack, .variant = CELL_RELU, .is_random = true},
    {"rnn_tanh.input", .lower = stack, .variant = CELL_TANH, .is_random = true},
    {"lstm.input", .lower = stack, .variant = CELL_LSTM, .is_random = true},
    {"gru.input", .lower = stack, .variant = CELL_GRU, .is_random = true},
    {"mkldnn_rnn_layer", .lower = onednn_layer},
    {"recur", .lower = recur},
    {"recur_backward", .lower = recur_backward},
    {0},
};
