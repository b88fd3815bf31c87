// Random numbers, each a pure function of the graph's seed, the draw's number and the element's position.
#include "aten/call.h"
#include "aten/shapes.h"

#include <float.h>
#include <math.h>

// ---- bits ----

enum { BLOCK_WORDS = 4, PHILOX_ROUNDS = 10 };

// Of uint32.
typedef struct Words {
    Expr *at[BLOCK_WORDS];
} Words;

static Expr *shift_right(Expr *x, int count) {
    return expr_binary(OP_SHR, x, like(x, count));
}

static Expr *low_word(Expr *x) {
    return expr_cast(x, DTYPE_U32);
}

static Expr *high_word(Expr *x) {
    return low_word(shift_right(x, 32));
}

static Expr *join_words(Expr *low, Expr *high) {
    high = expr_cast(high, DTYPE_U64);
    return either(expr_cast(low, DTYPE_U64), expr_binary(OP_SHL, high, like(high, 32)));
}

static Expr *mix(Expr *a, Expr *b, Expr *key) {
    return expr_binary(OP_XOR, expr_binary(OP_XOR, a, b), key);
}

// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
static Words philox(Words counter, Expr *seed) {
    static const uint32_t multipliers[] = {0xD2511F53, 0xCD9E8D57}, key_steps[] = {0x9E3779B9, 0xBB67AE85};
    Expr *key[] = {low_word(seed), high_word(seed)};
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        Expr *first = times(expr_cast(counter.at[0], DTYPE_U64), multipliers[0]);
        Expr *second = times(expr_cast(counter.at[2], DTYPE_U64), multipliers[1]);
        counter = (Words){{mix(high_word(second), counter.at[1], key[0]), low_word(second),
                           mix(high_word(first), counter.at[3], key[1]), low_word(first)}};
        for (int i = 0; i < 2; i++)
            key[i] = plus(key[i], key_steps[i]);
    }
    return counter;
}

// Two int64: the seed, and the number of the draw.
static Node *next_draw(const Call *call) {
    call_require(call, call->randomness->seed, "it draws random numbers, and the graph has no seed");
    Expr *two = expr_index(call->pool, 2), *seed = node_element(call->randomness->seed);
    return graph_map(call->graph, &(Dims){1, {two}},
                     expr_select(is_zero(expr_axis(0, two)), seed, like(seed, call->randomness->draws++)));
}

// A draw of this graph is seen through, so that its number is a constant.
static Expr *draw_part(Node *state, int position) {
    Dims index = {1, {expr_index(state->graph->pool, position)}};
    return expr_cast(state->kind == NODE_MAP ? expr_substitute(state->loop.body, &index, NULL)
                                             : node_load(state, &index),
                     DTYPE_U64);
}

// The next draw: `count` words (1, 2 or 4) for the element at call->index. Neighbours share a block, which
// a kernel that handles several of them need compute only once.
static Words draw(const Call *call, int count) {
    Node *state = call->randomness->repeated ? call->randomness->repeated : next_draw(call);
    Expr *position = dims_flatten(call->pool, &call->index, &call->sizes);
    Expr *sharers = expr_index(call->pool, BLOCK_WORDS / count), *share = modulo(position, sharers);
    Expr *block = expr_cast(floor_divide(position, sharers), DTYPE_U64), *low = low_word(block);
    Words counter = {{low, high_word(block), low_word(draw_part(state, 1)), like(low, 0)}};
    Words all = philox(counter, draw_part(state, 0)), own = all;
    for (int i = count; i < BLOCK_WORDS; i++)
        own.at[i % count] =
            expr_select(equal(share, expr_index(call->pool, i / count)), all.at[i], own.at[i % count]);
    return own;
}

static Expr *draw_64_bits(const Call *call) {
    Words words = draw(call, 2);
    return join_words(words.at[0], words.at[1]);
}

Node *call_random_bits(const Call *call, const Dims *sizes) {
    Call shaped = call_with_sizes(call, sizes);
    return graph_map(call->graph, sizes, expr_bitcast(draw_64_bits(&shaped), DTYPE_I64));
}

// ---- distributions ----

// The words that a float of the call's precision takes.
static int words_per_float(const Call *call) {
    call_require(call, dtype_is_float(call->dtype), "its result is not a float");
    return call->math == DTYPE_F64 ? 2 : 1;
}

// In [0, 1).
static Expr *unit_float(const Call *call, Expr *const *words) {
    bool wide = call->math == DTYPE_F64;
    int digits = wide ? DBL_MANT_DIG : FLT_MANT_DIG;
    Expr *bits =
        wide ? shift_right(join_words(words[0], words[1]), 64 - digits) : shift_right(words[0], 32 - digits);
    return times(expr_cast(bits, call->math), ldexp(1, -digits));
}

// With a mean of 1, and never zero or infinite. All the bits count near zero, where the tail comes from.
static Expr *unit_exponential(const Call *call, Expr *const *words) {
    bool wide = call->math == DTYPE_F64;
    Expr *bits = expr_cast(wide ? join_words(words[0], words[1]) : words[0], call->math);
    Expr *x = times(plus(bits, 0.5), ldexp(1, wide ? -64 : -32));
    return negate(expr_unary(OP_LOG, minimum(x, like(x, 1 - (wide ? DBL_EPSILON : FLT_EPSILON) / 2))));
}

static Expr *with_probability(const Call *call, Expr *probability) {
    Expr *threshold = expr_cast(times(probability, ldexp(1, 32)), DTYPE_I64);
    return less(expr_cast(draw(call, 1).at[0], DTYPE_I64), threshold);
}

static Expr *insist(const Call *call, Expr *value, Expr *condition, const char *message) {
    return call_check(call, value, invert(condition), BRAZE_ASSERTION_FAILED, message);
}

// A number or a tensor's element.
static Expr *parameter(const Call *call, const char *name, Dtype dtype, double absent) {
    return call_has(call, name) ? expr_cast(call_element(call, name), dtype)
                                : expr_real(call->pool, dtype, absent);
}

static Expr *uniform(Call *call) {
    Words words = draw(call, words_per_float(call));
    Expr *from = round_to(parameter(call, "from", call->math, 0), call->dtype);
    Expr *to = round_to(parameter(call, "to", call->math, 1), call->dtype);
    Expr *x = round_to(expr_fma(unit_float(call, words.at), subtract(to, from), from), call->dtype);
    // Rounding can reach the upper bound, which is excluded.
    return insist(call, expr_select(less(x, to), x, from), at_most(from, to), "uniform needs from <= to");
}

// By Box and Muller's transform.
static Expr *normal(Call *call) {
    int count = words_per_float(call);
    Words words = draw(call, 2 * count);
    Expr *radius = expr_unary(OP_SQRT, times(unit_exponential(call, words.at), 2));
    Expr *x = multiply(radius, expr_unary(OP_COS, times(unit_float(call, words.at + count), 2 * M_PI)));
    Expr *deviation = parameter(call, "std", call->math, 1);
    return insist(call, expr_fma(x, deviation, parameter(call, "mean", call->math, 0)),
                  at_most(like(x, 0), deviation), "normal needs std >= 0");
}

static Expr *exponential(Call *call) {
    Words words = draw(call, words_per_float(call));
    Expr *rate = parameter(call, "lambd", call->math, 1);
    return insist(call, divide(unit_exponential(call, words.at), rate), is_positive(rate),
                  "exponential needs lambd > 0");
}

static Expr *random_integer(Call *call) {
    Expr *low = parameter(call, "low", DTYPE_I64, 0), *high = parameter(call, "high", DTYPE_I64, 0);
    Expr *offset = modulo(draw_64_bits(call), expr_cast(subtract(high, low), DTYPE_U64));
    Expr *x =
        insist(call, add(low, expr_cast(offset, DTYPE_I64)), less(low, high), "randint needs low < high");
    if (dtype_is_float(call->dtype))
        return x;
    Expr *last = plus(high, -1);
    Expr *fits = both(equal(expr_cast(expr_cast(low, call->dtype), DTYPE_I64), low),
                      equal(expr_cast(expr_cast(last, call->dtype), DTYPE_I64), last));
    return insist(call, x, fits, "the bounds of randint do not fit its dtype");
}

static Expr *is_probability(Expr *x) {
    return both(at_most(like(x, 0), x), at_most(x, like(x, 1)));
}

enum { ODDS_IN_SELF = 1 };

static Expr *bernoulli(Call *call) {
    const char *name = call->variant == ODDS_IN_SELF ? "self" : "p";
    Expr *probability =
        call_has(call, name) ? call_element(call, name) : expr_real(call->pool, DTYPE_F64, 0.5);
    probability = dtype_is_float(probability->dtype) ? widen(probability) : expr_cast(probability, DTYPE_F64);
    return insist(call, with_probability(call, probability), is_probability(probability),
                  "bernoulli needs 0 <= p <= 1");
}

static void dropout(Call *call) {
    const char *input = call_has(call, "input") ? "input" : "self";
    Expr *dropped = call_number(call, "p", DTYPE_F64, 0), *kept = subtract(like(dropped, 1), dropped);
    // Dropout that keeps everything needs no seed.
    if (!call_flag(call, "train", true) || is_real_constant(dropped, 0)) {
        call_return(call, 0, call_node(call, input));
        call_return_element(call, 1, expr_bool(call->pool, true));
        return;
    }
    call_require(call, dtype_is_float(call->dtype), "its input is not a float");
    Node *mask = graph_map(
        call->graph, &call->sizes,
        insist(call, with_probability(call, kept), is_probability(dropped), "dropout needs 0 <= p <= 1"));
    Expr *x = multiply(call_operand(call, input), expr_cast(node_element(mask), call->math));
    x = multiply(x, expr_cast(reciprocal(kept), call->math));
    call_return_element(call, 0, expr_select(is_zero(kept), like(x, 0), x));
    call_return(call, 1, mask);
}

// Two of the keys are equal once in 2^64 pairs, which is too seldom to bias the order.
static void permutation(Call *call) {
    call_require(call, call->sizes.rank == 1, "it should give a vector");
    call_return(call, 0, graph_sort(call->graph, call_random_bits(call, &call->sizes), call->sizes.at[0]));
}

// ---- draws that a backward graph repeats ----

static void take_draw(Call *call) {
    call_return(call, 0, next_draw(call));
}

static void with_draw(Call *call) {
    call_return(call, 0, call_node(call, "self"));
    call->results->draw = call_node_of_rank(call, "draw", 1, 1);
}

// A generator that is not None is opaque, and so leaves the call to the host.
const Lowering random_lowerings[] = {
    {"rand.default,generator", .element = uniform, .is_random = true},
    {"rand_like.default,generator", .element = uniform, .is_random = true},
    {"uniform", .element = uniform, .is_random = true},
    {"randn.default,generator", .element = normal, .is_random = true},
    {"randn_like.default,generator", .element = normal, .is_random = true},
    {"normal.Tensor_float,float_Tensor,Tensor_Tensor,float_float", .element = normal, .is_random = true},
    {"normal_functional", .element = normal, .is_random = true},
    {"normal_", .element = normal, .is_random = true},
    {"exponential", .element = exponential, .is_random = true},
    {"randint.default,low,generator,low_generator", .element = random_integer, .is_random = true},
    {"randint_like.default,Tensor,low_dtype,generator,Tensor_generator,low_generator_dtype",
     .element = random_integer, .is_random = true},
    {"bernoulli.p,Tensor,float", .element = bernoulli, .is_random = true},
    {"bernoulli.default", .element = bernoulli, .variant = ODDS_IN_SELF, .is_random = true},
    {"native_dropout", .lower = dropout, .is_random = true},
    {"dropout", .lower = dropout, .shares = SHARES_UNLESS_RANDOM, .is_random = true},
    {"randperm.default,generator", .lower = permutation, .is_random = true},
    {"take_draw", .lower = take_draw, .is_random = true},
    {"with_draw", .lower = with_draw},
    {0},
};
