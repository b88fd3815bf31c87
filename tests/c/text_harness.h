// Graphs written as IR text.
#ifndef BRAZE_TESTS_TEXT_HARNESS_H
#define BRAZE_TESTS_TEXT_HARNESS_H

#include "harness.h"

#include "ir/check.h"
#include "ir/print.h"
#include "ir/read.h"

#include <string.h>

typedef Graph *Pass(const Graph *graph);

typedef struct Trip {
    Arena arena;
    const char *given, *printed;
    Pass *pass;
    braze_status status;
} Trip;

static inline void read_and_print(void *context) {
    Trip *trip = context;
    Graph *graph = graph_read(&trip->arena, trip->given, strlen(trip->given));
    graph_check(graph);
    if (trip->pass)
        graph_check(graph = trip->pass(graph));
    Text text = text_create(&trip->arena);
    graph_print(&text, graph);
    trip->printed = text.data;
}

// `pass` may be NULL.
static inline void assert_becomes(const char *given, Pass *pass, const char *expected) {
    Trip trip = {.given = given, .pass = pass};
    if (arena_try(&trip.arena, &trip.status, read_and_print, &trip) != BRAZE_OK)
        fail_msg("%s", trip.status.message);
    assert_string_equal(trip.printed, expected);
    arena_free(&trip.arena);
}

#endif
