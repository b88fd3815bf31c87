#ifndef BRAZE_BASE_STATUS_H
#define BRAZE_BASE_STATUS_H

#include "braze/runtime.h"

#include <stdarg.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

// Both return `code`. A message that is too long is cut.
braze_code status_set(braze_status *status, braze_code code, const char *format, ...) PRINTF_LIKE(3);
braze_code status_set_list(braze_status *status, braze_code code, const char *format, va_list arguments);

// Refuses options from a later release.
braze_code check_reserved(const int64_t *reserved, int count, braze_status *status);

#endif
