// Attention and its gradient, by their definitions.
#include "base/dropout.h"
#include "ir/gradients.h"
#include "ir/interpret_whole.h"

#include <math.h>

typedef struct Problem {
    // By role, in row-major order.
    Scalar *at[ROLE_COUNT];
    int64_t queries, keys, depth, width;
    double scale, dropout;
    bool causal;
    // Room for a row of them.
    double *scores;
} Problem;

// One query against its batch's keys.
typedef struct Row {
    int64_t number, batch, query, visible;
} Row;

static double dot(const Scalar *a, const Scalar *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i].real * b[i].real;
    return sum;
}

static void add_multiple(Scalar *sums, double factor, const Scalar *terms, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i].real += factor * terms[i].real;
}

static double score(const Problem *p, const Row *row, int64_t key) {
    double product = dot(p->at[ROLE_QUERY] + row->number * p->depth,
                         p->at[ROLE_KEY] + (row->batch * p->keys + key) * p->depth, p->depth);
    return p->scale * product + (p->at[ROLE_MASK] ? p->at[ROLE_MASK][row->number * p->keys + key].real : 0);
}

static double kept(const Problem *p, const Row *row, int64_t key) {
    if (!p->at[ROLE_SEED])
        return 1;
    uint16_t fields[DROPOUT_BLOCK];
    dropout_block((uint64_t)p->at[ROLE_SEED]->integer, row->batch, row->query & ~DROPOUT_QUERY_BITS,
                  key & ~DROPOUT_KEY_BITS, fields);
    int field = 0;
    while (dropout_query_step(field) != (row->query & DROPOUT_QUERY_BITS) ||
           dropout_key_step(field) != (key & DROPOUT_KEY_BITS))
        field++;
    return fields[field] >= dropout_threshold(p->dropout) ? dropout_gain(p->dropout) : 0;
}

// A row that sees no key gives zeros, and a logsumexp of zero.
static void attend(const Problem *p, const Row *row) {
    double largest = -INFINITY, total = 0, *scores = p->scores;
    for (int64_t key = 0; key < row->visible; key++) {
        scores[key] = score(p, row, key);
        largest = scores[key] > largest || isnan(scores[key]) ? scores[key] : largest;
    }
    bool is_blind = largest == -INFINITY;
    for (int64_t key = 0; key < row->visible; key++)
        total += exp(scores[key] - largest);
    p->at[ROLE_LOGSUMEXP][row->number].real = is_blind ? 0 : largest + log(total);
    for (int64_t key = 0; key < row->visible; key++)
        add_multiple(p->at[ROLE_OUTPUT] + row->number * p->width,
                     is_blind ? 0 : exp(scores[key] - largest) / total * kept(p, row, key),
                     p->at[ROLE_VALUE] + (row->batch * p->keys + key) * p->width, p->width);
}

static void differentiate(const Problem *p, const Row *row) {
    const Scalar *gradient = p->at[ROLE_OUTPUT_GRADIENT] + row->number * p->width;
    double expected = dot(gradient, p->at[ROLE_OUTPUT] + row->number * p->width, p->width);
    for (int64_t key = 0; key < row->visible; key++) {
        int64_t other = row->batch * p->keys + key;
        double weight = exp(score(p, row, key) - p->at[ROLE_LOGSUMEXP][row->number].real);
        double gain = kept(p, row, key);
        double slope =
            weight * (gain * dot(gradient, p->at[ROLE_VALUE] + other * p->width, p->width) - expected);
        p->at[ROLE_MASK_GRADIENT][row->number * p->keys + key].real = slope;
        add_multiple(p->at[ROLE_VALUE_GRADIENT] + other * p->width, weight * gain, gradient, p->width);
        add_multiple(p->at[ROLE_KEY_GRADIENT] + other * p->depth, slope * p->scale,
                     p->at[ROLE_QUERY] + row->number * p->depth, p->depth);
        add_multiple(p->at[ROLE_QUERY_GRADIENT] + row->number * p->depth, slope * p->scale,
                     p->at[ROLE_KEY] + other * p->depth, p->depth);
    }
}

Scalar **interpret_attention(Machine *machine) {
    const Node *node = machine->node;
    Attention attention = attention_of(node);
    const braze_tensor *query = &machine->tensors[attention.operands[ROLE_QUERY]->id];
    const braze_tensor *value = &machine->tensors[attention.operands[ROLE_VALUE]->id];
    int last = query->rank - 1;
    Problem *p = NEW(machine->arena, Problem);
    *p = (Problem){.queries = query->sizes[last - 1],
                   .keys = value->sizes[last - 1],
                   .depth = query->sizes[last],
                   .width = value->sizes[last],
                   .scale = evaluate(machine, node->scale).real,
                   .dropout = node->dropout ? evaluate(machine, node->dropout).real : 0,
                   .causal = node->causal,
                   .scores = NEW_ARRAY(machine->arena, double, value->sizes[last - 1])};
    int64_t batches = count_points(query->sizes, last - 1);
    const int64_t elements[ROLE_COUNT] = {
        [ROLE_OUTPUT] = p->queries * p->width,         [ROLE_LOGSUMEXP] = p->queries,
        [ROLE_QUERY_GRADIENT] = p->queries * p->depth, [ROLE_KEY_GRADIENT] = p->keys * p->depth,
        [ROLE_VALUE_GRADIENT] = p->keys * p->width,    [ROLE_MASK_GRADIENT] = p->queries * p->keys};
    for (int role = 0; role < ROLE_COUNT; role++)
        if (attention.operands[role])
            p->at[role] = tensor_read(machine, &machine->tensors[attention.operands[role]->id]);
        else if (role > ROLE_SEED && (role <= ROLE_LOGSUMEXP || node->kind == NODE_ATTENTION_GRADIENT))
            p->at[role] = NEW_ARRAY(machine->arena, Scalar, batches * elements[role]);

    for (int64_t number = 0; number < batches * p->queries; number++) {
        Row row = {number, number / p->queries, number % p->queries, p->keys};
        if (p->causal && row.query < p->keys)
            row.visible = row.query + 1;
        (node->kind == NODE_ATTENTION_GRADIENT ? differentiate : attend)(p, &row);
    }
    tensor_write(machine, &machine->tensors[node->id], p->at[attention_own_role(node)], DTYPE_F64);
    return p->at;
}
