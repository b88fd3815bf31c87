// What the process holds, to tell a leak by.
#ifndef BRAZE_TESTS_RESOURCES_HARNESS_H
#define BRAZE_TESTS_RESOURCES_HARNESS_H

#include "files_harness.h"

#include <malloc.h>
#include <stdio.h>
#include <sys/wait.h>

typedef struct Resources {
    int64_t heap_bytes, mapped_bytes, descriptors;
} Resources;

// ASan maps memory of its own as it goes, and itself reports what leaks from the heap.
static inline Resources resources_held(void) {
    Resources held = {0};
    for (int file = 0; file < 256; file++)
        held.descriptors += fcntl(file, F_GETFD) >= 0;
#ifndef __SANITIZE_ADDRESS__
    char pages[32] = "";
    int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    assert_true(read(file, pages, sizeof pages - 1) > 0);
    close(file);
    struct mallinfo2 heap = mallinfo2();
    held.heap_bytes = (int64_t)(heap.uordblks + heap.hblkhd);
    held.mapped_bytes =
        strtoll(pages, NULL, 10) * sysconf(_SC_PAGESIZE) - (int64_t)(heap.arena + heap.hblkhd);
#endif
    return held;
}

// The chunks that malloc keeps at hand count as used, so the heap has some slack.
static inline void assert_no_growth(Resources before, int64_t heap_slack) {
    Resources now = resources_held();
    assert_int_equal(now.descriptors, before.descriptors);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    if (now.mapped_bytes > before.mapped_bytes || now.heap_bytes > before.heap_bytes + heap_slack)
        fail_msg("mappings grew by %lld bytes, and the heap by %lld",
                 (long long)(now.mapped_bytes - before.mapped_bytes),
                 (long long)(now.heap_bytes - before.heap_bytes));
}

#endif
