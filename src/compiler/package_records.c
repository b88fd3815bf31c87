// The records of a package's programs, with the names that Python's braze.Metrics has. Together they cover
// all the time from the first byte read to the last written. Without memory, a record lacks some members.
#include "aten/capture.h"
#include "base/clock.h"
#include "compiler/packaging.h"
#include "package/json.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static json_t *latest(const Packaging *packaging) {
    return json_array_get(packaging->records, json_array_size(packaging->records) - 1);
}

// A path need not be UTF-8, and so neither need a message.
static json_t *lenient_string(const char *text) {
    json_t *string = json_string(text);
    char *ascii = string || !text ? NULL : strdup(text);
    for (char *at = ascii; at && *at; at++)
        if ((unsigned char)*at > SCHAR_MAX)
            *at = '?';
    string = ascii ? json_string(ascii) : string;
    free(ascii);
    return string ? string : json_null();
}

static void add_record(Packaging *packaging) {
    const braze_package_options *options = &packaging->options;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double start =
        (double)now.tv_sec + 1e-9 * (double)now.tv_nsec - (clock_seconds() - packaging->phase_start);
    const char *settings =
        arena_format(&packaging->arena, "{\"deterministic\": %s, \"weights\": %s}",
                     options->deterministic ? "true" : "false", options->omit_weights ? "false" : "true");
    json_array_append_new(packaging->records,
                          json_pack("{sb ss ss sf sf s{} s[] sn sn}", "is_forward", true, "braze_version",
                                    braze_version(), "options", settings, "start_time", start,
                                    "total_seconds", 0.0, "phase_seconds", "fallback_ops", "fail_type",
                                    "fail_reason"));
}

void records_start(Packaging *packaging) {
    if (!packaging->options.record)
        return;
    packaging->records = json_keep(&packaging->arena, json_array());
    packaging->phase_start = clock_seconds();
    add_record(packaging);
}

static void add_seconds(json_t *object, const char *key, double seconds) {
    json_object_set_new(object, key, json_real(json_real_value(json_object_get(object, key)) + seconds));
}

void records_end_phase(void *context, const char *name) {
    Packaging *packaging = context;
    double now = clock_seconds();
    add_seconds(json_object_get(latest(packaging), "phase_seconds"), name, now - packaging->phase_start);
    add_seconds(latest(packaging), "total_seconds", now - packaging->phase_start);
    packaging->phase_start = now;
}

// Tied weights count once.
static json_t *count_parameters(Arena *arena, const Method *method) {
    Map seen = {0};
    json_int_t count = 0, elements = 0, bytes = 0;
    FOR_EACH (weight, method->weights) {
        int64_t size = 1;
        for (int i = 0; i < weight->view.rank; i++)
            size *= weight->view.sizes[i];
        const int64_t key[] = {weight->storage, weight->offset, size};
        void **known = weight->kind == WEIGHT_PARAMETER ? map_intern(arena, &seen, key, sizeof key) : NULL;
        if (!known || *known)
            continue;
        *known = weight;
        count++;
        elements += size;
        bytes += size * braze_dtype_bytes(weight->view.dtype);
    }
    return json_pack("{sI sI sI}", "param_count", count, "param_numel", elements, "param_bytes", bytes);
}

void records_begin_program(Packaging *packaging, const Draft *draft, const Target *target) {
    if (!packaging->records)
        return;
    // The first program's record already holds the reading.
    if (json_object_get(latest(packaging), "target"))
        add_record(packaging);
    const Method *method = &draft->method.signature;
    json_object_update_new(latest(packaging), count_parameters(&packaging->arena, method));
    json_object_update_new(latest(packaging),
                           json_pack("{so so ss si si}", "co_name", lenient_string(method->name),
                                     "co_filename", lenient_string(draft->source->path), "target",
                                     target->name, "graph_input_count", draft->graph->inputs.count,
                                     "graph_op_count", draft->graph->calls.count));
}

void records_end_program(Packaging *packaging, const braze_metrics *metrics) {
    json_object_update_new(
        latest(packaging),
        json_pack("{si si si sI sI sI sb ss?}", "kernels", metrics->kernels, "library_calls",
                  metrics->library_calls, "prepare_kernels", metrics->prepare_kernels, "scratch_bytes",
                  (json_int_t)metrics->scratch_bytes, "peak_bytes", (json_int_t)metrics->peak_bytes,
                  "prepared_bytes", (json_int_t)metrics->prepared_bytes, "cache_hit", metrics->cache_hit,
                  "cache_miss_reason", metrics->cache_miss_reason));
}

void records_deliver(Packaging *packaging, const braze_status *failure) {
    static const char *const codes[] = {[BRAZE_INVALID_ARGUMENT] = "BRAZE_INVALID_ARGUMENT",
                                        [BRAZE_UNSUPPORTED] = "BRAZE_UNSUPPORTED",
                                        [BRAZE_OUT_OF_MEMORY] = "BRAZE_OUT_OF_MEMORY",
                                        [BRAZE_TOOLCHAIN_FAILED] = "BRAZE_TOOLCHAIN_FAILED",
                                        [BRAZE_IO_FAILED] = "BRAZE_IO_FAILED",
                                        [BRAZE_HOST_FAILED] = "BRAZE_HOST_FAILED"};
    records_end_phase(packaging, failure ? "failed" : "write");
    if (failure) {
        const char *type = (int)failure->code < COUNT_OF(codes) ? codes[failure->code] : NULL;
        json_object_update_new(latest(packaging),
                               json_pack("{ss so}", "fail_type", type ? type : "BRAZE_INTERNAL_ERROR",
                                         "fail_reason", lenient_string(failure->message)));
    }
    size_t index;
    const json_t *record;
    json_array_foreach (packaging->records, index, record) {
        char *line = json_dumps(record, 0);
        if (line)
            packaging->options.record(packaging->options.context, line);
        free(line);
    }
}
