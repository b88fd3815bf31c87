// Bags of embeddings, and what changes or differentiates a table of them.
#include "aten/compose.h"
#include "aten/indexing.h"
#include "aten/shapes.h"

#include <math.h>

enum { PLAIN, COMPOSITE };

// The tokens, in a loop over [features, tokens].
typedef struct Tokens {
    Dims domain;
    Expr *feature, *place;
    // The token's row of the table, and the feature.
    Lookup entry;
    // False for padding.
    Expr *counts;
} Tokens;

// The element for the token at hand, from a tensor with one for each token.
static Expr *of_token(const Tokens *tokens, Node *node) {
    return node_load(shape_flatten(node), &(Dims){1, {tokens->place}});
}

static Tokens tokens_of(const Call *call, const Dims *table) {
    call_require(call, table->rank == 2 && dtype_is_float(call->dtype), "its table is not a float matrix");
    Node *indices = call_node(call, "indices");
    Tokens tokens = {.domain = {2, {table->at[1], dims_product(call->pool, &indices->sizes)}}};
    tokens.feature = expr_axis(0, tokens.domain.at[0]);
    tokens.place = expr_axis(1, tokens.domain.at[1]);
    Expr *token = expr_cast(of_token(&tokens, indices), DTYPE_I64);
    tokens.entry.index = (Dims){2, {NULL, tokens.feature}};
    lookup_set(&tokens.entry, 0, token, table->at[0], false);
    Expr *padding = call_number(call, "padding_idx", DTYPE_I64, -1);
    // Only the composite operator takes one that counts from the end.
    if (call->variant == COMPOSITE && call_has(call, "padding_idx"))
        padding = shape_from_front(padding, expr_cast(table->at[0], DTYPE_I64));
    tokens.counts = either(is_negative(padding), unequal(token, padding));
    return tokens;
}

// Combines each token's `value` into the row `row` of `base`, where `guard` holds.
static Node *collect(const Tokens *tokens, Node *base, Op combine, Expr *row, Expr *guard, Expr *value) {
    Loop loop = {tokens->domain, 1, value, {2, {row, tokens->feature}}, guard, .combine = combine};
    return graph_scatter(base->graph, base, &loop);
}

// [rows, 1]: how many tokens for which `guard` holds have each `row`.
static Node *tally(const Call *call, const Tokens *tokens, Expr *rows, Expr *row, Expr *guard) {
    Expr *one = expr_index(call->pool, 1);
    Tokens column = {.domain = {2, {one, tokens->domain.at[1]}}, .feature = like(one, 0)};
    return collect(&column, graph_zeros(call->graph, DTYPE_I64, &(Dims){2, {rows, one}}), OP_ADD, row, guard,
                   expr_cast(one, DTYPE_I64));
}

static Expr *tally_at(Node *tallies, Expr *row) {
    return node_load(tallies, &(Dims){2, {row, like(row, 0)}});
}

static void return_table_gradient(Call *call, const Tokens *tokens, Expr *guard, Expr *slope) {
    Expr *row = tokens->entry.index.at[0], *valid = tokens->entry.valid;
    if (call_flag(call, "scale_grad_by_freq", false)) {
        Node *frequencies = tally(call, tokens, call->sizes.at[0], row, valid);
        slope = divide(slope, expr_cast(tally_at(frequencies, row), call->math));
    }
    call_return(call, 0,
                collect(tokens, graph_zeros(call->graph, call->math, &call->sizes), OP_ADD, row,
                        both(valid, guard), slope));
}

static void embedding_backward(Call *call) {
    Tokens tokens = tokens_of(call, &call->sizes);
    Dims sizes = {2, {tokens.domain.at[1], tokens.domain.at[0]}}, index = {2, {tokens.place, tokens.feature}};
    Expr *slope = node_load(shape_reshape(call_node(call, "grad_output"), &sizes), &index);
    return_table_gradient(call, &tokens, tokens.counts, round_to(slope, call->dtype));
}

// Shortens the rows that are used to "max_norm". A row that is named twice gets the same values twice.
static void limit_norms(Call *call) {
    Node *table = call_node(call, "self"), *indices = shape_flatten(call_node(call, "indices"));
    call_require(call, table->sizes.rank == 2 && dtype_is_float(call->dtype),
                 "its table is not a float matrix");
    Dims sizes = {2, {indices->sizes.at[0], table->sizes.at[1]}};
    Lookup lookup = {.index = dims_axes(&sizes)};
    lookup_set(&lookup, 0, node_element(indices), table->sizes.at[0], true);
    Node *used = graph_map(call->graph, &sizes, lookup_load(call, &lookup, table));
    Expr *norm = widen(node_element(compose_norm(call, used, call_number(call, "norm_type", DTYPE_F64, 2))));
    Expr *limit = call_number(call, "max_norm", call->math, 1);
    Expr *shortened = multiply(widen(node_element(used)), divide(limit, plus(norm, 1e-7)));
    Loop loop = {sizes,
                 0,
                 expr_cast(shortened, call->dtype),
                 lookup.index,
                 both(lookup.valid, less(limit, norm)),
                 .overwrite = true};
    call_return(call, 0, graph_scatter(call->graph, table, &loop));
}

// ---- bags: runs of tokens that start at "offsets" ----

enum { BAG_SUM, BAG_MEAN, BAG_MAX };

typedef struct Bags {
    Tokens tokens;
    // For each token, as int64.
    Node *numbers;
    // The bag of the token at hand, and whether the token counts in one.
    Expr *bag, *holds;
} Bags;

// A token's bag is the last that starts at or before it.
static Node *bag_numbers(const Call *call, Expr *tokens) {
    if (!call_has(call, "offsets"))
        return shape_cast(call_node(call, "offset2bag"), DTYPE_I64);
    Node *offsets = call_node_of_rank(call, "offsets", 1, 1);
    Expr *start = expr_cast(node_element(offsets), DTYPE_I64), *end = expr_cast(tokens, DTYPE_I64);
    Expr *place = expr_axis(0, offsets->sizes.at[0]);
    Expr *previous =
        expr_cast(node_load(offsets, &(Dims){1, {maximum(plus(place, -1), like(place, 0))}}), DTYPE_I64);
    Expr *is_wrong =
        either(either(less(start, previous), less(end, start)), both(is_zero(place), is_positive(start)));
    Expr *guard =
        call_check(call, expr_within(start, end), either(is_wrong, is_negative(start)),
                   BRAZE_ASSERTION_FAILED, "offsets must rise from 0 to at most the number of indices");
    Dims sizes = {1, {tokens}};
    Loop loop = {offsets->sizes,   0, like(start, 1), {1, {expr_position(start, tokens)}}, guard,
                 .combine = OP_ADD};
    Node *starts = graph_scatter(call->graph, graph_zeros(call->graph, DTYPE_I64, &sizes), &loop);
    Node *started = graph_scan(call->graph, OP_ADD, &sizes, 0, node_element(starts));
    return graph_map(call->graph, &sizes, plus(node_element(started), -1));
}

static Bags bags_of(const Call *call, const Dims *table, Expr *count) {
    Bags bags = {.tokens = tokens_of(call, table)};
    bags.numbers = bag_numbers(call, bags.tokens.domain.at[1]);
    Expr *number = of_token(&bags.tokens, bags.numbers);
    bags.bag = expr_position(number, count);
    bags.holds = both(bags.tokens.counts, expr_within(number, expr_cast(count, DTYPE_I64)));
    return bags;
}

static Expr *weighted(const Call *call, const Bags *bags, Expr *x) {
    if (!call_has(call, "per_sample_weights"))
        return x;
    return multiply(x, expr_cast(of_token(&bags->tokens, call_node(call, "per_sample_weights")), call->math));
}

// The bag's element for the feature at hand.
static Expr *of_bag(const Bags *bags, Node *node) {
    return node_load_if(node, &(Dims){2, {bags->bag, bags->tokens.feature}}, is_positive(node->sizes.at[0]));
}

// For each bag and feature, the place of the first token for which `guard` holds, or else a later one.
static Node *first_places(const Call *call, const Bags *bags, Expr *guard) {
    Node *none = graph_map(call->graph, &call->sizes, expr_cast(bags->tokens.domain.at[1], DTYPE_I64));
    return collect(&bags->tokens, none, OP_MIN, bags->bag, both(bags->holds, guard),
                   expr_cast(bags->tokens.place, DTYPE_I64));
}

// The first of the largest wins. A NaN does so only as the first of its bag.
static void return_bag_maxima(Call *call, const Bags *bags, Expr *x) {
    Node *table = call_node(call, "weight"), *indices = shape_flatten(call_node(call, "indices"));
    Expr *is_first = equal(expr_cast(bags->tokens.place, DTYPE_I64),
                           of_bag(bags, first_places(call, bags, expr_bool(call->pool, true))));
    x = expr_select(is_nan(x), expr_select(is_first, like(x, INFINITY), like(x, -INFINITY)), x);
    Node *lowest = graph_map(call->graph, &call->sizes, expr_real(call->pool, call->math, -INFINITY));
    Node *maxima = collect(&bags->tokens, lowest, OP_MAX, bags->bag, bags->holds, x);
    Expr *place = node_element(first_places(call, bags, equal(x, of_bag(bags, maxima))));
    Expr *count = indices->sizes.at[0], *exists = less(place, expr_cast(count, DTYPE_I64));
    Expr *token =
        expr_cast(node_load_if(indices, &(Dims){1, {expr_position(place, count)}}, exists), DTYPE_I64);
    Dims entry = {2, {expr_position(token, table->sizes.at[0]), call->index.at[1]}};
    Expr *largest = node_load_if(table, &entry, both(exists, is_positive(table->sizes.at[0])));
    call_return_element(call, 0, expr_select(exists, largest, like(largest, 0)));
    call_return_element(call, 3, expr_select(exists, token, like(token, call->operation->on_gpu ? -1 : 0)));
}

// A vector may have room for one more than there are bags.
static void return_bag_sizes(Call *call, int number, Node *tallies) {
    const Dims *sizes = &call->results[number].sizes;
    call_require(call, sizes->rank == 1, "its results are not as expected");
    Expr *bag = expr_axis(0, sizes->at[0]), *exists = less(bag, tallies->sizes.at[0]);
    Expr *size = node_load_if(tallies, &(Dims){2, {bag, like(bag, 0)}}, exists);
    call_return(call, number, graph_map(call->graph, sizes, expr_select(exists, size, like(size, 0))));
}

// Also gives each token's bag, each bag's size and the tokens that are its maxima.
static void embedding_bag(Call *call) {
    Node *table = call_node(call, "weight");
    call_require(call, call->result_count == 4 && call->sizes.rank == 2, "its results are not as expected");
    int64_t mode = call_integer(call, "mode", BAG_SUM);
    Bags bags = bags_of(call, &table->sizes, call->sizes.at[0]);
    // Eager ignores tokens past the last offset only in the kernel that needs no bag numbers.
    if (call_flag(call, "include_last_offset", false) && !dims_have_zero(&call->results[1].sizes))
        bags.holds = call_check(call, bags.holds, both(bags.tokens.counts, invert(bags.holds)),
                                BRAZE_ASSERTION_FAILED, "the last offset must be the number of indices");
    Expr *x = weighted(call, &bags, widen(lookup_load(call, &bags.tokens.entry, table)));
    Node *sizes = tally(call, &bags.tokens, call->sizes.at[0], bags.bag, bags.holds);
    call_return(call, 1, bags.numbers);
    return_bag_sizes(call, 2, sizes);
    if (mode == BAG_MAX) {
        return_bag_maxima(call, &bags, x);
        return;
    }
    Expr *sum = node_element(collect(&bags.tokens, graph_zeros(call->graph, call->math, &call->sizes), OP_ADD,
                                     bags.bag, bags.holds, x));
    Expr *size = expr_cast(tally_at(sizes, call->index.at[0]), call->math);
    call_return_element(call, 0, mode == BAG_MEAN ? divide(sum, maximum(size, like(size, 1))) : sum);
    return_bag_sizes(call, 3, sizes);
}

static void bag_maxima_backward(Call *call, Node *gradient) {
    Tokens bags = {.domain = {2, {gradient->sizes.at[1], gradient->sizes.at[0]}}};
    bags.feature = expr_axis(0, bags.domain.at[0]);
    bags.place = expr_axis(1, bags.domain.at[1]);
    Dims index = {2, {bags.place, bags.feature}};
    Lookup entry = {.index = index};
    lookup_set(&entry, 0, node_load(call_node_of_rank(call, "maximum_indices", 2, 2), &index),
               call->sizes.at[0], false);
    Expr *guard = both(entry.valid, is_positive(of_token(&bags, call_node(call, "bag_size"))));
    call_return(call, 0,
                collect(&bags, graph_zeros(call->graph, call->math, &call->sizes), OP_ADD, entry.index.at[0],
                        guard, round_to(node_load(gradient, &index), call->dtype)));
}

static void embedding_bag_backward(Call *call) {
    Node *gradient = call_node_of_rank(call, "grad", 2, 2);
    int64_t mode = call_integer(call, "mode", BAG_SUM);
    Bags bags = bags_of(call, &call->sizes, gradient->sizes.at[0]);
    if (mode == BAG_MAX) {
        bag_maxima_backward(call, gradient);
        return;
    }
    Expr *slope = weighted(call, &bags, round_to(of_bag(&bags, gradient), call->dtype));
    if (mode == BAG_MEAN) {
        Node *sizes = call_node_of_rank(call, "bag_size", 1, 1);
        slope = divide(slope, expr_cast(node_load_if(sizes, &(Dims){1, {bags.bag}}, bags.holds), call->math));
    }
    return_table_gradient(call, &bags.tokens, bags.holds, slope);
}

static void sample_weights_backward(Call *call) {
    Node *gradient = call_node_of_rank(call, "grad", 2, 2), *table = call_node(call, "weight");
    Bags bags = bags_of(call, &table->sizes, gradient->sizes.at[0]);
    Expr *term = multiply(round_to(of_bag(&bags, gradient), call->dtype),
                          round_to(lookup_load(call, &bags.tokens.entry, table), call->dtype));
    Node *terms = graph_map(call->graph, &bags.tokens.domain, expr_select(bags.holds, term, like(term, 0)));
    call_return(call, 0, shape_sum(terms, 1U << 0));
}

const Lowering embedding_lowerings[] = {
    {"embedding_dense_backward", .lower = embedding_backward},
    {"embedding_renorm", .lower = limit_norms},
    {"embedding_bag.default,padding_idx", .lower = embedding_bag, .variant = COMPOSITE},
    {"_embedding_bag", .lower = embedding_bag},
    {"_embedding_bag_forward_only", .lower = embedding_bag},
    {"_embedding_bag_backward", .lower = embedding_bag_backward},
    {"_embedding_bag_dense_backward", .lower = embedding_bag_backward},
    {"_embedding_bag_per_sample_weights_backward", .lower = sample_weights_backward},
    {0},
};
