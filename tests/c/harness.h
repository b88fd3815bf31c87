// cmocka, after the headers that it needs.
#ifndef BRAZE_TESTS_HARNESS_H
#define BRAZE_TESTS_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

// A macro, so that a failure names the caller's line.
#define assert_contains(text, words)                       \
    do {                                                   \
        if (!strstr(text, words))                          \
            fail_msg("\"%s\" is not in: %s", words, text); \
    } while (0)

#endif
