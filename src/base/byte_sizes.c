#include "base/status.h"
#include "braze/offload.h"

#include <string.h>
#include <strings.h>

// Zero if it is none.
static int64_t read_unit(const char *text, size_t length) {
    static const char prefixes[] = "kmgtKMGT";
    if (!length || (length == 1 && strchr("bB", *text)))
        return 1;
    const char *prefix = strchr(prefixes, *text);
    bool is_decimal = length == 2 && strchr("bB", text[1]);
    if (!prefix || !(length == 1 || is_decimal || (length == 3 && strncasecmp(text + 1, "ib", 2) == 0)))
        return 0;
    int64_t unit = 1;
    for (ptrdiff_t i = 0; i <= (prefix - prefixes) % 4; i++)
        unit *= is_decimal ? 1000 : 1024;
    return unit;
}

// By hand, as strtod's decimal point follows the locale.
braze_code braze_parse_bytes(const char *text, int64_t *bytes, braze_status *status) {
    enum { MOST_DIGITS = 19 };
    const char *at = text + strspn(text, " ");
    unsigned __int128 number = 0, divisor = 0;
    int digits = 0;
    for (; digits < MOST_DIGITS && ((*at >= '0' && *at <= '9') || (*at == '.' && !divisor)); at++) {
        divisor = *at == '.' ? 1 : divisor * 10;
        number = *at == '.' ? number : number * 10 + (unsigned)(*at - '0');
        digits += *at != '.';
    }
    at += strspn(at, " ");
    size_t length = strcspn(at, " ");
    int64_t unit = digits && !at[length + strspn(at + length, " ")] ? read_unit(at, length) : 0;
    number = number * (uint64_t)unit / (divisor ? divisor : 1);
    if (!unit || number > INT64_MAX)
        return status_set(status, BRAZE_INVALID_ARGUMENT,
                          "'%s' is not a number of bytes, such as 4096, 512MiB or 1.5GB", text);
    *bytes = (int64_t)number;
    return BRAZE_OK;
}
