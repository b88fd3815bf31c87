// The function is x/2 + x t/2 with t = tanh(a x + b x^3), so it is known by two polynomials.
#include "passes/tanh_gelu.h"

#include <math.h>

enum { POWERS_OF_T = 2, POWERS_OF_X = 4, MOST_STEPS = 256 };

typedef struct Polynomial {
    double at[POWERS_OF_T][POWERS_OF_X];
} Polynomial;

static const double SLOPE = M_2_SQRTPI * M_SQRT1_2, CUBIC = 0.044715;

typedef struct Reading {
    const Node *map;
    const bool *arguments;
    Expr *x;
    // The maps that it has looked into, each once.
    NodeList maps;
    int steps;
    bool failed;
} Reading;

// To the precision of float32 constants.
static bool equals(const Polynomial *a, const Polynomial *b) {
    bool equal = true;
    for (int t = 0; t < POWERS_OF_T; t++)
        for (int x = 0; x < POWERS_OF_X; x++)
            equal &= fabs(a->at[t][x] - b->at[t][x]) <= 3e-7 * b->at[t][x];
    return equal;
}

static Polynomial sum(Polynomial a, Polynomial b) {
    for (int t = 0; t < POWERS_OF_T; t++)
        for (int x = 0; x < POWERS_OF_X; x++)
            a.at[t][x] += b.at[t][x];
    return a;
}

static Polynomial product(Reading *reading, Polynomial a, Polynomial b) {
    Polynomial result = {0};
    for (int i = 0; i < POWERS_OF_T * POWERS_OF_X; i++)
        for (int j = 0; j < POWERS_OF_T * POWERS_OF_X; j++) {
            int t = i / POWERS_OF_X + j / POWERS_OF_X, x = i % POWERS_OF_X + j % POWERS_OF_X;
            double term = a.at[i / POWERS_OF_X][i % POWERS_OF_X] * b.at[j / POWERS_OF_X][j % POWERS_OF_X];
            if (t < POWERS_OF_T && x < POWERS_OF_X)
                result.at[t][x] += term;
            else
                reading->failed |= term != 0;
        }
    return result;
}

static bool has_node(const NodeList *nodes, const Node *node) {
    FOR_EACH (each, *nodes)
        if (*each == node)
            return true;
    return false;
}

static Polynomial read_expression(Reading *reading, Expr *expr);

static Polynomial read_load(Reading *reading, Expr *load) {
    Node *node = load->node;
    bool is_argument = reading->arguments[node->id];
    reading->failed |=
        !expr_is(load->args[0], true) ||
        (is_argument ? reading->x && reading->x != load : node->kind != NODE_MAP || node->pinned);
    if (is_argument)
        reading->x = load;
    if (is_argument || reading->failed)
        return (Polynomial){{{0, 1}}};
    if (!has_node(&reading->maps, node))
        PUSH(node->graph->arena, reading->maps, node);
    return read_expression(reading, load_expand(load));
}

static Polynomial read_expression(Reading *reading, Expr *expr) {
    Dtype dtype = reading->map->dtype;
    Op op = expr->op;
    reading->failed |=
        ++reading->steps > MOST_STEPS || (expr->dtype != dtype && expr->dtype != dtype_for_arithmetic(dtype));
    if (!reading->failed && op == OP_CONSTANT)
        return (Polynomial){{{expr->value.real}}};
    if (!reading->failed && op == OP_LOAD)
        return read_load(reading, expr);
    reading->failed |= op != OP_CAST && op != OP_ADD && op != OP_MUL && op != OP_FMA && op != OP_TANH;
    Polynomial args[3] = {0};
    for (int i = 0; !reading->failed && i < expr->count; i++)
        args[i] = read_expression(reading, expr->args[i]);
    if (reading->failed || op == OP_CAST)
        return args[0];
    if (op != OP_TANH)
        return op == OP_ADD ? sum(args[0], args[1]) : sum(product(reading, args[0], args[1]), args[2]);
    reading->failed = !equals(&args[0], &(Polynomial){{{0, SLOPE, 0, SLOPE * CUBIC}}});
    return (Polynomial){{{0}, {1}}};
}

static bool reads(const Node *reader, const Node *node) {
    NodeList sources = node_sources(reader);
    return has_node(&sources, node);
}

static bool is_private(const Reading *reading, const Node *node, const int *readers) {
    int inside = reads(reading->map, node);
    FOR_EACH (map, reading->maps)
        inside += reads(*map, node);
    return inside == readers[node->id];
}

Expr *tanh_gelu_argument(const Node *map, const bool *arguments, const int *readers) {
    Reading reading = {.map = map, .arguments = arguments, .failed = !dtype_is_float(map->dtype)};
    Polynomial value = read_expression(&reading, map->loop.body);
    bool matches = !reading.failed && equals(&value, &(Polynomial){{{0, 0.5}, {0, 0.5}}}) &&
                   is_private(&reading, reading.x->node, readers);
    FOR_EACH (between, reading.maps)
        matches = matches && is_private(&reading, *between, readers);
    return matches ? reading.x : NULL;
}
