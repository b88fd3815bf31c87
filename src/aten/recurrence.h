// One direction of one recurrent layer. The product with the inputs is made for all steps beforehand, so only
// that with the hidden state remains.
#ifndef BRAZE_ATEN_RECURRENCE_H
#define BRAZE_ATEN_RECURRENCE_H

#include "aten/call.h"

// In oneDNN's order.
typedef enum Cell { CELL_RELU, CELL_TANH, CELL_LSTM, CELL_GRU } Cell;

// Each is [batch, features], or [steps, batch, features] for the states after every step. Only an LSTM has a
// memory.
typedef struct State {
    Node *hidden, *memory;
} State;

typedef struct Recurrence {
    const Call *call;
    Cell cell;
    // [steps, batch, gates * units], the inputs' share of the gates.
    Node *inputs;
    State first;
    // The last two may be NULL.
    Node *weight, *bias, *projection;
    bool reverse;
} Recurrence;

// Room for `count` states like `model`.
State state_room(const Call *call, const State *model, Dtype dtype, Expr *count);
// `inputs` stands for one step of the recurrence's own.
State recurrence_step(const Recurrence *recurrence, Node *inputs, State state);
State recurrence_run(const Recurrence *recurrence);
// From the states after every step.
State recurrence_last(const Recurrence *recurrence, State states);

// ---- for the gradient ----

enum { MAX_GATES = 4 };
enum { LSTM_INPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_OUTPUT };
enum { GRU_RESET, GRU_UPDATE, GRU_CANDIDATE };

// The activated gates, at the axes of `sizes`: [..., units].
typedef struct Gates {
    int count;
    Dims sizes;
    Expr *at[MAX_GATES];
    // What a GRU's reset gate multiplies.
    Expr *recalled;
} Gates;

// From the shares of the inputs and of the hidden states.
Gates gates_of(Cell cell, Node *inputs, Node *recalled);

// Goes through the steps. The loop is unrolled, but each step reads its number from memory, so all share
// their kernels. With a dynamic length, the steps up to its bound run and the extra ones leave no trace.
typedef struct Clock {
    Expr *length;
    bool reverse;
    int64_t remaining;
    Node *count;
    // Of the current step.
    Expr *position, *is_real;
} Clock;

Clock clock_start(const Recurrence *recurrence, bool reverse);
// False after the last step.
bool clock_tick(Clock *clock);
// The current step's part of a tensor that has one for each.
Node *clock_read(const Clock *clock, Node *all);
// `all` with that part set.
Node *clock_write(const Clock *clock, Node *all, Node *part);

#endif
