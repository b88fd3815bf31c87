// The gates are worked out again for all steps at once, and so are the parameters' gradients. Only the
// gradients of the states go step by step.
#include "aten/recurrence_gradient.h"

#include "aten/compose.h"
#include "aten/products.h"
#include "aten/shapes.h"
#include "aten/taps.h"

// The derivatives within each step.
typedef struct Derivatives {
    // [steps, batch, gates, units]: by the inputs' and the hidden state's share of each gate. They are those
    // of the unprojected hidden state, but for an LSTM's first three gates those of the memory.
    Node *by_input, *by_recalled;
    // [steps, batch, units], or NULL: by the previous hidden state (GRU) or memory (LSTM), past the gates.
    Node *by_previous;
    // For an LSTM: its unprojected hidden state, and the derivative of that by the memory.
    Node *unprojected, *by_memory;
} Derivatives;

static Expr *value_of(Node *node) {
    return widen(node_element(node));
}

// The state before each step.
static Node *earlier(const Recurrence *recurrence, Node *first, Node *later) {
    Dims index = dims_axes(&later->sizes), inner = shape_remove(&index, 0);
    index.at[0] = plus(index.at[0], recurrence->reverse ? 1 : -1);
    Expr *exists = expr_within(index.at[0], later->sizes.at[0]);
    return graph_map(later->graph, &later->sizes,
                     expr_select(exists, node_load_if(later, &index, exists),
                                 expr_cast(node_load(first, &inner), later->dtype)));
}

static Expr *complement(Expr *x) {
    return subtract(like(x, 1), x);
}

static Expr *through_sigmoid(Expr *slope, Expr *value) {
    return multiply(slope, multiply(value, complement(value)));
}

static Expr *through_tanh(Expr *slope, Expr *value) {
    return multiply(slope, complement(square(value)));
}

static Node *for_each_gate(Graph *graph, const Gates *gates, Expr *const *values) {
    Dims sizes = dims_insert(&gates->sizes, 2, expr_index(graph->pool, gates->count)),
         axes = dims_axes(&sizes);
    Dims index = shape_remove(&axes, 2);
    Expr *elements[MAX_GATES];
    for (int i = 0; i < gates->count; i++)
        elements[i] = node_load(graph_map(graph, &gates->sizes, values[i]), &index);
    return graph_pin_contiguous(graph,
                                graph_map(graph, &sizes, taps_choose(elements, gates->count, axes.at[2])));
}

static Derivatives derivatives_of(const Recurrence *recurrence, State before, State after) {
    Graph *graph = recurrence->call->graph;
    Node *recalled = compose_linear(recurrence->call, before.hidden, recurrence->weight, recurrence->bias);
    Gates gates = gates_of(recurrence->cell, recurrence->inputs, recalled);
    Expr *const *gate = gates.at, *slopes[MAX_GATES] = {0};
    Derivatives result = {0};
    if (recurrence->cell == CELL_LSTM) {
        Expr *squashed = expr_unary(OP_TANH, value_of(after.memory));
        slopes[LSTM_INPUT] = through_sigmoid(gate[LSTM_CANDIDATE], gate[LSTM_INPUT]);
        slopes[LSTM_FORGET] = through_sigmoid(value_of(before.memory), gate[LSTM_FORGET]);
        slopes[LSTM_CANDIDATE] = through_tanh(gate[LSTM_INPUT], gate[LSTM_CANDIDATE]);
        slopes[LSTM_OUTPUT] = through_sigmoid(squashed, gate[LSTM_OUTPUT]);
        result.by_previous = graph_map(graph, &gates.sizes, gate[LSTM_FORGET]);
        result.by_memory = graph_map(graph, &gates.sizes, through_tanh(gate[LSTM_OUTPUT], squashed));
        result.unprojected = graph_map(graph, &gates.sizes, multiply(gate[LSTM_OUTPUT], squashed));
    } else if (recurrence->cell == CELL_GRU) {
        slopes[GRU_CANDIDATE] = through_tanh(complement(gate[GRU_UPDATE]), gate[GRU_CANDIDATE]);
        slopes[GRU_UPDATE] =
            through_sigmoid(subtract(value_of(before.hidden), gate[GRU_CANDIDATE]), gate[GRU_UPDATE]);
        slopes[GRU_RESET] = through_sigmoid(multiply(slopes[GRU_CANDIDATE], gates.recalled), gate[GRU_RESET]);
        result.by_previous = graph_map(graph, &gates.sizes, gate[GRU_UPDATE]);
    } else {
        Expr *hidden = value_of(after.hidden);
        slopes[0] = recurrence->cell == CELL_TANH ? complement(square(hidden))
                                                  : expr_cast(is_positive(hidden), hidden->dtype);
    }
    result.by_input = result.by_recalled = for_each_gate(graph, &gates, slopes);
    if (recurrence->cell == CELL_GRU) {
        slopes[GRU_CANDIDATE] = multiply(slopes[GRU_CANDIDATE], gate[GRU_RESET]);
        result.by_recalled = for_each_gate(graph, &gates, slopes);
    }
    return result;
}

// [..., gates * units], for one step or for all.
static Node *gate_slopes(const Call *call, Node *derivatives, State slopes) {
    int gates = derivatives->sizes.rank - 2;
    Dims axes = dims_axes(&derivatives->sizes), index = shape_remove(&axes, gates);
    Expr *slope = widen(node_load(slopes.hidden, &index));
    if (slopes.memory)
        slope = expr_select(less(axes.at[gates], like(axes.at[gates], LSTM_OUTPUT)),
                            widen(node_load(slopes.memory, &index)), slope);
    Dims sizes = shape_remove(&derivatives->sizes, gates);
    sizes.at[gates] = multiply(sizes.at[gates], derivatives->sizes.at[gates]);
    Expr *element = expr_cast(multiply(slope, node_element(derivatives)), call->dtype);
    return shape_reshape(graph_map(call->graph, &derivatives->sizes, element), &sizes);
}

// `base` + `left` * `right`.
static Node *add_product(Node *base, Node *left, Node *right) {
    return graph_map(base->graph, &base->sizes, expr_fma(value_of(left), value_of(right), value_of(base)));
}

static Node *settled(Node *model, Expr *element) {
    return graph_pin_contiguous(model->graph, graph_map(model->graph, &model->sizes, element));
}

static State unproject(const Recurrence *recurrence, State slopes) {
    if (recurrence->projection)
        slopes.hidden = compose_linear(recurrence->call, slopes.hidden,
                                       shape_transpose(recurrence->projection, 0, 1), NULL);
    return slopes;
}

// Takes the gradient that later steps have `carried` back past one more step, and gives the whole gradient of
// that step's states.
static State step_back(const Recurrence *recurrence, const Derivatives *derivatives, const Clock *clock,
                       State given, State *carried) {
    const Call *call = recurrence->call;
    State own = {
        settled(carried->hidden, add(value_of(clock_read(clock, given.hidden)), value_of(carried->hidden))),
        NULL};
    State inner = unproject(recurrence, own);
    if (carried->memory) {
        Node *sum = add_product(clock_read(clock, given.memory), inner.hidden,
                                clock_read(clock, derivatives->by_memory));
        inner.memory = own.memory = settled(sum, add(value_of(sum), value_of(carried->memory)));
        Expr *kept = multiply(value_of(own.memory), value_of(clock_read(clock, derivatives->by_previous)));
        carried->memory = settled(sum, expr_select(clock->is_real, kept, value_of(carried->memory)));
    }
    Node *gates = gate_slopes(call, clock_read(clock, derivatives->by_recalled), inner);
    Node *hidden = product_of(call, gates, shape_cast(recurrence->weight, call->dtype));
    if (recurrence->cell == CELL_GRU)
        hidden = add_product(hidden, own.hidden, clock_read(clock, derivatives->by_previous));
    carried->hidden =
        settled(hidden, expr_select(clock->is_real, value_of(hidden), value_of(carried->hidden)));
    return own;
}

// With a row for each step and sample.
static Node *as_matrix(const Call *call, Node *node) {
    Expr *const *sizes = node->sizes.at;
    return shape_reshape(shape_cast(node, call->dtype), &(Dims){2, {multiply(sizes[0], sizes[1]), sizes[2]}});
}

static Node *weight_gradient(const Call *call, Node *slopes, Node *inputs) {
    return product_of(call, shape_transpose(as_matrix(call, slopes), 0, 1), as_matrix(call, inputs));
}

Recurrence recurrence_gradient(const Recurrence *recurrence, State states, State slopes) {
    const Call *call = recurrence->call;
    State before = {earlier(recurrence, recurrence->first.hidden, states.hidden),
                    states.memory ? earlier(recurrence, recurrence->first.memory, states.memory) : NULL};
    Derivatives derivatives = derivatives_of(recurrence, before, states);
    Recurrence result = *recurrence;
    result.first.hidden = graph_zeros(call->graph, call->math, &result.first.hidden->sizes);
    if (result.first.memory)
        result.first.memory = graph_zeros(call->graph, call->math, &result.first.memory->sizes);
    State whole = state_room(call, &recurrence->first, call->math, states.hidden->sizes.at[0]);
    for (Clock clock = clock_start(recurrence, !recurrence->reverse); clock_tick(&clock);) {
        State own = step_back(recurrence, &derivatives, &clock, slopes, &result.first);
        whole.hidden = clock_write(&clock, whole.hidden, own.hidden);
        if (whole.memory)
            whole.memory = clock_write(&clock, whole.memory, own.memory);
    }

    State inner = unproject(recurrence, whole);
    Node *recalled = gate_slopes(call, derivatives.by_recalled, inner);
    result.inputs = gate_slopes(call, derivatives.by_input, inner);
    result.weight = weight_gradient(call, recalled, before.hidden);
    if (result.bias)
        result.bias = shape_sum(recalled, 1U << 0 | 1U << 1);
    if (result.projection && derivatives.unprojected)
        result.projection = weight_gradient(call, whole.hidden, derivatives.unprojected);
    return result;
}
