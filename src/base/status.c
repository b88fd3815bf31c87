#include "base/status.h"

#include <stdio.h>

braze_code status_set_list(braze_status *status, braze_code code, const char *format, va_list arguments) {
    status->code = code;
    status->call = -1;
    (void)vsnprintf(status->message, sizeof status->message, format, arguments);
    return code;
}

braze_code status_set(braze_status *status, braze_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_list(status, code, format, arguments);
    va_end(arguments);
    return code;
}
