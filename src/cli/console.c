// What the command says to a person: failures, quantities and progress.
#include "cli/cli.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

void *allocate(size_t count, size_t size) {
    // Chained, so that a leak checker sees them in use.
    static void *last;
    size_t bytes;
    bool fits = !__builtin_mul_overflow(count, size, &bytes) && bytes < PTRDIFF_MAX;
    max_align_t *block = fits ? calloc(1, sizeof *block + bytes) : NULL;
    if (!block) {
        (void)fputs("braze: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    memcpy(block, (void *)&last, sizeof last);
    last = block;
    return block + 1;
}

static char *format_list(const char *format, va_list list) {
    va_list again;
    va_copy(again, list);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = allocate(bytes, 1);
    (void)vsnprintf(text, bytes, format, list);
    return text;
}

char *format_text(const char *format, ...) {
    va_list list;
    va_start(list, format);
    char *text = format_list(format, list);
    va_end(list);
    return text;
}

static const char *escape(const char *text, bool keep_lines) {
    char *escaped = allocate(strlen(text) + 1, sizeof "\\x00"), *end = escaped;
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        // UTF-8 has control characters of two bytes too.
        bool wide = byte[0] == 0xc2 && byte[1] >= 0x80 && byte[1] < 0xa0;
        byte += wide;
        if (wide || *byte == 0x7f || (*byte < ' ' && !(keep_lines && *byte == '\n')))
            end += sprintf(end, "\\x%02x", *byte);
        else
            *end++ = (char)*byte;
    }
    return escaped;
}

const char *printable(const char *text) {
    return escape(text, false);
}

void fail(const char *format, ...) {
    va_list list;
    va_start(list, format);
    const char *message = format_list(format, list);
    va_end(list);
    progress_clear();
    (void)fprintf(stderr, "braze: %s\n", escape(message, true));
    exit(EXIT_FAILURE);
}

void check(braze_code code, const braze_status *status) {
    if (code != BRAZE_OK)
        fail("%s", status->message);
}

const char *format_bytes(int64_t bytes) {
    static const char prefixes[] = "KMGTPE";
    if (bytes < 1024)
        return format_text("%" PRId64 " B", bytes);
    const char *prefix = prefixes;
    double amount = (double)bytes / 1024;
    for (; amount >= 1024; prefix++)
        amount /= 1024;
    return format_text("%.1f %ciB", amount, *prefix);
}

const char *format_seconds(double seconds) {
    if (seconds >= 1)
        return format_text("%.2f s", seconds);
    return seconds >= 1e-3 ? format_text("%.2f ms", seconds * 1e3) : format_text("%.2f us", seconds * 1e6);
}

const char *format_tensor(const braze_tensor *tensor) {
    const char *sizes = "";
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        sizes = format_text("%s%s%" PRId64, sizes, axis ? ", " : "", tensor->sizes[axis]);
    return format_text("%s[%s]", braze_dtype_name(tensor->dtype), sizes);
}

void print_json(json_t *value) {
    if (json_dumpf(value, stdout, JSON_INDENT(2)) != 0)
        fail("could not write JSON to standard output");
    putchar('\n');
    json_decref(value);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// ---- progress ----

enum { LINE_BYTES = 256, TICK_MICROSECONDS = 200 * 1000 };

// A thread redraws the line, so that the clock moves during one long step and short work shows nothing.
static struct {
    pthread_mutex_t lock;
    bool ticking, drawn;
    char activity[LINE_BYTES];
    double fraction, start;
} progress = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void draw(void) {
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    char line[2 * LINE_BYTES];
    int length =
        snprintf(line, sizeof line, "[%.1f s] %s", seconds_now() - progress.start, progress.activity);
    if (progress.fraction >= 0)
        length += sprintf(line + length, " %.0f%%", 100 * progress.fraction);
    (void)fprintf(stderr, "\r%.*s\33[K", window.ws_col ? window.ws_col - 1 : length, line);
    progress.drawn = true;
}

static void *tick(void *unused) {
    while (usleep(TICK_MICROSECONDS), pthread_mutex_lock(&progress.lock) == 0) {
        if (progress.activity[0])
            draw();
        pthread_mutex_unlock(&progress.lock);
    }
    return unused;
}

void progress_show(const char *activity, double fraction) {
    const char *terminal = getenv("TERM");
    if (!isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return;
    pthread_mutex_lock(&progress.lock);
    (void)snprintf(progress.activity, sizeof progress.activity, "%s", printable(activity));
    progress.fraction = fraction;
    if (!progress.ticking) {
        pthread_t thread;
        progress.start = seconds_now();
        progress.ticking = pthread_create(&thread, NULL, tick, NULL) == 0 && pthread_detach(thread) == 0;
    }
    pthread_mutex_unlock(&progress.lock);
}

void progress_clear(void) {
    pthread_mutex_lock(&progress.lock);
    if (progress.drawn)
        (void)fputs("\r\33[K", stderr);
    progress.drawn = false;
    progress.activity[0] = '\0';
    pthread_mutex_unlock(&progress.lock);
}
