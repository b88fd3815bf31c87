#include "base/forks.h"

#include <omp.h>
#include <pthread.h>

// A child would wait for ever for the idle threads that GCC's OpenMP keeps, which it does not have. Once they
// have been let go, each process starts its own when it next needs them.
static void let_threads_go(void) {
    (void)omp_pause_resource_all(omp_pause_soft);
}

static void watch_forks(void) {
    (void)pthread_atfork(let_threads_go, NULL, NULL);
}

void prepare_for_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
}
