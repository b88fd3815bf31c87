// The minimum cut, against trying every cut.
#include "harness.h"

#include "training/network.h"

enum { VERTICES = 9, NETWORKS = 300 };

static int64_t cut_cost(int64_t capacity[VERTICES][VERTICES], unsigned sink_side) {
    int64_t cost = 0;
    for (int from = 0; from < VERTICES; from++)
        for (int to = 0; to < VERTICES; to++)
            cost += !(sink_side >> from & 1) && sink_side >> to & 1 ? capacity[from][to] : 0;
    return cost;
}

static void finds_the_cheapest_cut_nearest_the_sink(void **state) {
    (void)state;
    uint32_t random = 1;
    for (int trial = 0; trial < NETWORKS; trial++) {
        Arena arena = {0};
        Network network = network_create(&arena, VERTICES);
        int64_t capacity[VERTICES][VERTICES] = {0};
        for (int i = 0; i < VERTICES * VERTICES; i++) {
            random = random * 1664525 + 1013904223;
            if (random >> 30 == 0)
                network_connect(&network, i / VERTICES, i % VERTICES,
                                capacity[i / VERTICES][i % VERTICES] = random >> 16 & 7);
        }
        const bool *on_sink_side = network_cut(&network);
        unsigned found = 0;
        for (int vertex = 0; vertex < VERTICES; vertex++)
            found |= (unsigned)on_sink_side[vertex] << vertex;
        assert_int_equal(found % 4, 1U << NETWORK_SINK);
        for (unsigned other = 1U << NETWORK_SINK; other < 1U << VERTICES; other += 4) {
            int64_t excess = cut_cost(capacity, other) - cut_cost(capacity, found);
            assert_true(excess > 0 || (excess == 0 && (other & found) == found));
        }
        arena_free(&arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(finds_the_cheapest_cut_nearest_the_sink)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
