// Small graphs for the tests of the IR.
#ifndef BRAZE_TESTS_GRAPH_HARNESS_H
#define BRAZE_TESTS_GRAPH_HARNESS_H

#include "harness.h"

#include "ir/graph.h"

#include <stdlib.h>
#include <string.h>

static const Origin test_origin = {7, "aten.test.default", "model.py:12"};

static inline int create_graph(void **state) {
    Arena *arena = calloc(1, sizeof *arena);
    ExprPool *pool = NEW(arena, ExprPool);
    pool->arena = arena;
    Graph *graph = *state = graph_create(pool);
    graph->origin = &test_origin;
    return 0;
}

static inline int destroy_graph(void **state) {
    Arena *arena = ((Graph *)*state)->arena;
    arena_free(arena);
    free(arena);
    return 0;
}

#define GRAPH_TEST(function) cmocka_unit_test_setup_teardown(function, create_graph, destroy_graph)

static inline Dims constant_dims(Graph *graph, const int64_t *values, int rank) {
    Dims dims = {0};
    for (int i = 0; i < rank; i++)
        dims_push(&dims, expr_index(graph->pool, values[i]));
    return dims;
}

#define SIZES(graph, ...) constant_dims(graph, (int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))

static inline Node *add_input(Graph *graph, Dtype dtype, Dims sizes) {
    Dims strides = dims_contiguous_strides(&sizes);
    return graph_input(graph, dtype, &sizes, &strides, false);
}

static inline Node *pin(Node *node) {
    return graph_pin_contiguous(node->graph, node);
}

static inline void add_output(Node *pinned) {
    PUSH(pinned->graph->arena, pinned->graph->outputs, (Output){.node = pinned});
}

static inline Expr *element_of(Node *node) {
    Dims axes = dims_axes(&node->sizes);
    return node_load(node, &axes);
}

#endif
