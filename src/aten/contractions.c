// Products of tensors of any rank, each brought to the matrix products that eager makes of it.
#include "aten/products.h"
#include "aten/shapes.h"

#include <string.h>

// All but the last dimension become one.
static Node *as_rows(Node *node) {
    Dims leading = dims_slice(&node->sizes, 0, node->sizes.rank - 1);
    return shape_reshape(
        node, &(Dims){2, {dims_product(node->graph->pool, &leading), node->sizes.at[node->sizes.rank - 1]}});
}

static void linear(Call *call) {
    Node *input = as_rows(call_node_of_rank(call, "input", 1, BRAZE_MAX_RANK));
    Node *weight = shape_transpose(as_rows(call_node_of_rank(call, "weight", 1, 2)), 0, 1);
    Node *product = product_of(call, input, weight);
    Expr *element = expr_cast(node_element(product), call->math);
    if (call_has(call, "bias")) {
        Node *bias = call_node(call, "bias");
        bias = bias->sizes.rank > 1 ? shape_reshape(shape_broadcast(bias, &call->sizes), &product->sizes)
                                    : shape_broadcast(bias, &product->sizes);
        element = add(element, round_to(node_element(bias), call->dtype));
    }
    call_return(call, 0, graph_map(call->graph, &product->sizes, expr_cast(element, call->dtype)));
}

// [batches, rows, columns], from matrices whose leading dimensions broadcast to `batch`.
static Node *as_batch(Node *node, const Dims *batch) {
    Dims sizes = *batch;
    Expr *rows = node->sizes.at[node->sizes.rank - 2], *columns = node->sizes.at[node->sizes.rank - 1];
    dims_push(&sizes, rows);
    dims_push(&sizes, columns);
    return shape_reshape(shape_broadcast(node, &sizes),
                         &(Dims){3, {dims_product(node->graph->pool, batch), rows, columns}});
}

static void matmul(Call *call) {
    Node *left = call_node_of_rank(call, "self", 1, BRAZE_MAX_RANK);
    Node *right = call_node_of_rank(call, "other", 1, BRAZE_MAX_RANK);
    if (right->sizes.rank <= 2) {
        right = right->sizes.rank == 1 ? shape_transpose(as_rows(right), 0, 1) : right;
        call_return(call, 0, product_of(call, as_rows(left), right));
        return;
    }
    Dims batch = dims_slice(&call->sizes, 0, call->sizes.rank - (left->sizes.rank == 1 ? 1 : 2));
    left = left->sizes.rank == 1 ? as_rows(left) : left;
    call_return(call, 0, product_of(call, as_batch(left, &batch), as_batch(right, &batch)));
}

static Expr *outer(Call *call) {
    call_require(call, call->sizes.rank == 2, "it should give a matrix");
    Node *column = shape_spread(call_node(call, "self"), &call->sizes, 0);
    return multiply(round_to(node_element(column), call->dtype), call_operand(call, "vec2"));
}

// For a mixture of experts: runs of rows, which end at "offs", each times a matrix of its own. Each row reads
// its matrix anew, which suits a few rows. Rows past the last run are zero.
static Expr *grouped_product(Call *call) {
    bool is_aten = call_has(call, "self");
    Node *rows = call_node_of_rank(call, is_aten ? "self" : "input", 2, 2);
    Node *matrices = call_node_of_rank(call, is_aten ? "mat2" : "weight", 3, 3);
    Node *ends = call_node_of_rank(call, "offs", 1, 1);
    call_require(call, call->sizes.rank == 2 && !call_has(call, "bias") && matrices->sizes.at[0]->low > 0,
                 "it has a bias, or no matrices");
    Dims search = {2, {rows->sizes.at[0], ends->sizes.at[0]}}, at = dims_axes(&search);
    Expr *end = expr_cast(node_load(ends, &(Dims){1, {at.at[1]}}), DTYPE_I64);
    Expr *is_past = at_most(end, expr_cast(at.at[0], DTYPE_I64));
    Expr *group = node_element(graph_reduce(call->graph, OP_ADD, &search, 1, expr_cast(is_past, DTYPE_I64)));

    Dims domain = dims_insert(&call->sizes, 2, rows->sizes.at[1]), axes = dims_axes(&domain);
    Dims left = {2, {axes.at[0], axes.at[2]}};
    Dims right = {3, {expr_position(group, matrices->sizes.at[0]), axes.at[2], axes.at[1]}};
    Expr *term = multiply(expr_cast(node_load(rows, &left), call->math),
                          expr_cast(node_load(matrices, &right), call->math));
    Expr *sum = node_element(graph_reduce(call->graph, OP_ADD, &domain, 2, term));
    return expr_select(less(group, expr_cast(matrices->sizes.at[0], DTYPE_I64)), sum, like(sum, 0));
}

// ---- Einstein notation ----

// A label is a letter, or a dimension under the ellipsis.
enum { LETTERS = 52, LABELS = LETTERS + BRAZE_MAX_RANK };

typedef struct Labels {
    int count;
    int at[BRAZE_MAX_RANK];
} Labels;

// A tensor whose dimensions have labels. One that occurs twice picks a diagonal.
typedef struct Term {
    Node *node;
    Labels labels;
} Term;

typedef struct Einsum {
    const Call *call;
    Expr *sizes[LABELS];
    // In how many dimensions of the result and of the terms not yet multiplied each label occurs.
    int pending[LABELS];
} Einsum;

static bool has_label(const Labels *labels, int label) {
    for (int i = 0; i < labels->count; i++)
        if (labels->at[i] == label)
            return true;
    return false;
}

static void add_label(const Call *call, Labels *labels, int label) {
    call_require(call, labels->count < BRAZE_MAX_RANK, "it has too many dimensions");
    labels->at[labels->count++] = label;
}

static Labels joined(const Call *call, Labels first, const Labels *second) {
    for (int i = 0; i < second->count; i++)
        if (!has_label(&first, second->at[i]))
            add_label(call, &first, second->at[i]);
    return first;
}

// Reads the subscripts of a tensor of that rank, and stops at the ',' or '-' after them.
static Labels read_labels(const Call *call, const char **text, int rank) {
    const char *end = *text + strcspn(*text, ",-");
    int unnamed = rank;
    for (const char *at = *text; at < end; at++)
        unnamed -= *at != '.' && *at != ' ';
    Labels labels = {0};
    for (; *text < end; ++*text) {
        char letter = **text;
        if (letter >= 'A' && letter <= 'Z')
            add_label(call, &labels, letter - 'A');
        else if (letter >= 'a' && letter <= 'z')
            add_label(call, &labels, letter - 'a' + LETTERS / 2);
        for (; letter == '.' && unnamed > 0; unnamed--)
            add_label(call, &labels, LABELS - unnamed);
    }
    call_require(call, labels.count == rank, "its equation does not fit its tensors");
    return labels;
}

// The ellipsis, then the letters that occur once.
static Labels implied_result(const Einsum *einsum) {
    Labels labels = {0};
    for (int i = 0; i < LABELS; i++) {
        int label = (i + LETTERS) % LABELS;
        if (label >= LETTERS ? einsum->pending[label] > 0 : einsum->pending[label] == 1)
            add_label(einsum->call, &labels, label);
    }
    return labels;
}

static Dims sizes_of(const Einsum *einsum, const Labels *labels) {
    Dims sizes = {0};
    for (int i = 0; i < labels->count; i++) {
        call_require(einsum->call, einsum->sizes[labels->at[i]], "its equation does not fit its tensors");
        dims_push(&sizes, einsum->sizes[labels->at[i]]);
    }
    return sizes;
}

// The term's element in a loop with an axis for each of `axes`.
static Expr *element_in(const Einsum *einsum, const Term *term, const Labels *axes) {
    Dims sizes = sizes_of(einsum, &term->labels), index = sizes;
    for (int i = 0; i < sizes.rank; i++)
        for (int axis = 0; axis < axes->count; axis++)
            if (axes->at[axis] == term->labels.at[i])
                index.at[i] = expr_axis(axis, sizes.at[i]);
    return shape_broadcast_load(term->node, &sizes, &index);
}

// The term with its dimensions in the order of `kept`, summed over all others.
static Node *arrange(const Einsum *einsum, const Term *term, const Labels *kept) {
    const Call *call = einsum->call;
    Labels axes = joined(call, *kept, &term->labels);
    Dims domain = sizes_of(einsum, &axes);
    Expr *element = element_in(einsum, term, &axes);
    if (axes.count == kept->count)
        return graph_map(call->graph, &domain, element);
    return shape_cast(graph_reduce(call->graph, OP_ADD, &domain, kept->count, round_to(element, call->dtype)),
                      call->dtype);
}

// [first, second, third], each of which is a run of labels.
static Node *arrange_in_three(const Einsum *einsum, const Term *term, const Labels *const runs[3]) {
    Labels all = {0};
    Dims sizes = {0};
    for (int i = 0; i < 3; i++) {
        Dims run = sizes_of(einsum, runs[i]);
        all = joined(einsum->call, all, runs[i]);
        dims_push(&sizes, dims_product(einsum->call->pool, &run));
    }
    return shape_reshape(arrange(einsum, term, &all), &sizes);
}

static Term contract(const Einsum *einsum, const Term *left, const Term *right) {
    const Call *call = einsum->call;
    Labels all = joined(call, joined(call, (Labels){0}, &left->labels), &right->labels);
    Labels batch = {0}, rows = {0}, columns = {0}, summed = {0};
    for (int i = 0; i < all.count; i++) {
        bool in_left = has_label(&left->labels, all.at[i]), in_right = has_label(&right->labels, all.at[i]);
        if (einsum->pending[all.at[i]])
            add_label(call, in_left && in_right ? &batch : in_left ? &rows : &columns, all.at[i]);
        else if (in_left && in_right)
            add_label(call, &summed, all.at[i]);
    }
    Node *a = arrange_in_three(einsum, left, (const Labels *[]){&batch, &rows, &summed});
    Node *b = arrange_in_three(einsum, right, (const Labels *[]){&batch, &summed, &columns});
    Term result = {.labels = joined(call, joined(call, batch, &rows), &columns)};
    if (summed.count) {
        result.node = batch.count ? product_of(call, a, b) : product_of(call, as_rows(a), as_rows(b));
    } else {
        Dims sizes = shape_replace(&a->sizes, 2, b->sizes.at[2]);
        result.node = graph_map(call->graph, &sizes,
                                multiply(round_to(node_element(shape_broadcast(a, &sizes)), call->dtype),
                                         round_to(node_element(shape_broadcast(b, &sizes)), call->dtype)));
    }
    Dims sizes = sizes_of(einsum, &result.labels);
    result.node = shape_reshape(shape_cast(result.node, call->dtype), &sizes);
    return result;
}

static void count_labels(Einsum *einsum, const Labels *labels, int change) {
    for (int i = 0; i < labels->count; i++)
        einsum->pending[labels->at[i]] += change;
}

static void add_term(Einsum *einsum, const Term *term) {
    count_labels(einsum, &term->labels, 1);
    for (int i = 0; i < term->labels.count; i++) {
        Expr **size = &einsum->sizes[term->labels.at[i]];
        *size = *size && !expr_is(*size, 1) ? *size : term->node->sizes.at[i];
    }
}

// Multiplies from left to right, unless "path" lists the pairs to take, whose products go last.
static Node *evaluate(Einsum *einsum, Term *terms, int count, const Labels *result) {
    const Call *call = einsum->call;
    bool has_path = call_length(call, "path") > 0;
    count_labels(einsum, result, 1);
    for (int step = 0; count > 1; step++, count--) {
        int64_t a = call_integer_at(call, "path", 2 * step, 0),
                b = call_integer_at(call, "path", 2 * step + 1, 1);
        int64_t first = a < b ? a : b, second = a < b ? b : a;
        call_require(call, first >= 0 && first < second && second < count,
                     "its path does not fit its tensors");
        count_labels(einsum, &terms[first].labels, -1);
        count_labels(einsum, &terms[second].labels, -1);
        Term product = contract(einsum, &terms[first], &terms[second]);
        count_labels(einsum, &product.labels, 1);
        memmove(&terms[second], &terms[second + 1], (size_t)(count - second - 1) * sizeof *terms);
        if (has_path)
            memmove(&terms[first], &terms[first + 1], (size_t)(count - first - 2) * sizeof *terms);
        terms[has_path ? count - 2 : 0] = product;
    }
    return arrange(einsum, terms, result);
}

static void einstein_sum(Call *call) {
    const char *text = call_string(call, "equation", "");
    int count = call_length(call, "tensors");
    call_require(call, count > 0, "it has no tensors");
    Einsum einsum = {.call = call};
    Term *terms = NEW_ARRAY(call->graph->arena, Term, count);
    for (int i = 0; i < count; i++) {
        terms[i].node = call_node_in(call, "tensors", i);
        terms[i].labels = read_labels(call, &text, terms[i].node->sizes.rank);
        add_term(&einsum, &terms[i]);
        text += *text == ',';
    }
    bool is_explicit = strncmp(text, "->", 2) == 0;
    text += is_explicit ? 2 : 0;
    Labels result = is_explicit ? read_labels(call, &text, call->sizes.rank) : implied_result(&einsum);
    // A lone tensor with nothing to sum is only permuted, or has a diagonal taken.
    call->gives_view = count == 1 && joined(call, result, &terms->labels).count == result.count;
    call_return(call, 0, evaluate(&einsum, terms, count, &result));
}

// The dimensions that are summed are listed in pairs, or are the last of each.
static void tensor_product(Call *call) {
    Term terms[] = {{.node = call_node(call, "self")}, {.node = call_node(call, "other")}};
    const char *const lists[] = {"dims_self", "dims_other"};
    bool is_inner = !call_has(call, lists[0]) && terms[0].node->sizes.rank && terms[1].node->sizes.rank;
    Einsum einsum = {.call = call};
    Labels result = {0};
    for (int side = 0; side < 2; side++) {
        Labels *labels = &terms[side].labels;
        labels->count = terms[side].node->sizes.rank;
        for (int i = 0; i < labels->count; i++)
            labels->at[i] = is_inner && i == labels->count - 1 ? 0 : (side + 1) * BRAZE_MAX_RANK + i;
        for (int i = 0; i < labels->count && i < call_length(call, lists[side]); i++)
            labels->at[call_dimension_at(call, lists[side], i, labels->count)] = i;
        for (int i = 0; i < labels->count; i++)
            if (labels->at[i] >= BRAZE_MAX_RANK)
                add_label(call, &result, labels->at[i]);
        add_term(&einsum, &terms[side]);
    }
    call_return(call, 0, evaluate(&einsum, terms, 2, &result));
}

// Of `rank` dimensions, those that the list leaves out.
static Labels unlisted(const Call *call, const char *list, int rank) {
    uint32_t listed = call_dimension_set(call, list, rank);
    Labels labels = {0};
    for (int i = 0; i < rank; i++)
        if (!(listed >> i & 1))
            add_label(call, &labels, i);
    return labels;
}

// What nn.Bilinear and its gradients come to. Each tensor lacks some of the dimensions of the product.
static void triple_product(Call *call) {
    static const char *const names[] = {"i1", "i2", "i3"}, *const lists[] = {"expand1", "expand2", "expand3"};
    int rank = call_node(call, names[0])->sizes.rank + call_length(call, lists[0]);
    call_require(call, rank <= BRAZE_MAX_RANK, "it has too many dimensions");
    Einsum einsum = {.call = call};
    Term terms[3];
    for (int i = 0; i < 3; i++) {
        terms[i].labels = unlisted(call, lists[i], rank);
        terms[i].node = call_node_of_rank(call, names[i], terms[i].labels.count, terms[i].labels.count);
        add_term(&einsum, &terms[i]);
    }
    Labels result = unlisted(call, "sumdim", rank);
    call_return(call, 0, evaluate(&einsum, terms, 3, &result));
}

const Lowering contraction_lowerings[] = {
    {"linear", .lower = linear},
    {"matmul", .lower = matmul},
    {"linalg_matmul", .lower = matmul},
    {"outer", .element = outer},
    {"ger", .element = outer},
    // No overload of PyTorch's: under torch.compile its own kernel is faster for many rows.
    {"_grouped_mm.by_rows", .element = grouped_product},
    {"einsum", .lower = einstein_sum},
    {"tensordot", .lower = tensor_product},
    {"_trilinear", .lower = triple_product},
    {"inner", .lower = tensor_product},
    {0},
};
