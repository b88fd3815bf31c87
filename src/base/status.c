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

braze_code check_reserved(const int64_t *reserved, int count, braze_status *status) {
    for (int i = 0; i < count; i++)
        if (reserved[i])
            return status_set(status, BRAZE_UNSUPPORTED,
                              "an option is set that Braze %s does not know. Start options from all zeros",
                              BRAZE_VERSION);
    return BRAZE_OK;
}
