// Whatever reads as IR and passes the checker must print as text that does so again.
#include "fuzz.h"

#include "ir/check.h"
#include "ir/print.h"
#include "ir/read.h"

typedef struct Trip {
    Arena arena;
    Text text;
} Trip;

static void read_check_and_print(void *context) {
    Trip *trip = context;
    Graph *graph = graph_read(&trip->arena, trip->text.data, trip->text.length);
    graph_check(graph);
    trip->text = text_create(&trip->arena);
    graph_print(&trip->text, graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Trip trip = {.text = {.data = (char *)data, .length = size}};
    braze_status status;
    if (arena_try(&trip.arena, &status, read_check_and_print, &trip) == BRAZE_OK)
        fuzz_require(arena_try(&trip.arena, &status, read_check_and_print, &trip) == BRAZE_OK,
                     status.message);
    arena_free(&trip.arena);
    return 0;
}
