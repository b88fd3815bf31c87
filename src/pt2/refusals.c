// Tells the user of all that cannot be compiled, at once.
#include "pt2/reader.h"

#include <string.h>

// Of a branch or a loop, which cannot be lowered without the calls in it.
static bool is_mark(const Refusal *refusal) {
    return has_prefix(refusal->origin->name, "braze.");
}

static bool lacks_custom_operator(const Reader *reader) {
    FOR_EACH (refusal, reader->refusals) {
        const char *name = refusal->origin->name;
        bool is_operator = strchr(name, '.') != strrchr(name, '.');
        bool is_pytorchs =
            has_prefix(name, "aten.") || has_prefix(name, "prims.") || has_prefix(name, "torch.");
        if (!refusal->reason && is_operator && !is_pytorchs)
            return true;
    }
    return false;
}

// Each operator once, with where it is first refused.
static Text list_refusals(const Reader *reader, bool with_details) {
    Text text = text_create(reader->arena);
    Map listed = {0};
    bool has_cause = false;
    FOR_EACH (refusal, reader->refusals)
        has_cause |= !is_mark(refusal);
    FOR_EACH (refusal, reader->refusals) {
        const Origin *origin = refusal->origin;
        if (has_cause && is_mark(refusal))
            continue;
        void **seen = map_intern(reader->arena, &listed, origin->name, strlen(origin->name) + 1);
        if (*seen)
            continue;
        *seen = refusal;
        bool has_reason = with_details && refusal->reason;
        if (has_reason && has_prefix(refusal->reason, origin->name))
            text_print(&text, "\n  %s", refusal->reason);
        else
            text_print(&text, "\n  %s%s%s", origin->name, has_reason ? ": " : "",
                       has_reason ? refusal->reason : "");
        if (with_details && origin->source)
            text_print(&text, "%s at %s", has_reason ? "," : "", origin->source);
    }
    return text;
}

typedef struct Inspection {
    Arena arena;
    Reader *reader;
    Survey survey;
} Inspection;

static void inspect(void *context) {
    Inspection *inspection = context;
    inspection->survey = aten_survey(inspection->reader->graph, &inspection->arena);
}

// Copies what was found, so that the memory of the lowering can go.
static void keep_findings(void *context) {
    Inspection *inspection = context;
    Reader *reader = inspection->reader;
    Survey *survey = &inspection->survey;
    FOR_EACH (refusal, survey->refusals)
        PUSH(reader->arena, reader->refusals,
             (Refusal){refusal->origin,
                       refusal->reason ? arena_format(reader->arena, "%s", refusal->reason) : NULL});
    survey->written =
        arena_copy(reader->arena, survey->written, (size_t)reader->input_storages.count * sizeof(bool));
}

const bool *reader_finish(Reader *reader) {
    enum { ROOM_FOR_LIST = sizeof(braze_status) * 3 / 4 };
    Inspection inspection = {.reader = reader};
    braze_status status;
    braze_code code = aten_status(reader->graph, &status);
    if (code == BRAZE_OK)
        code = arena_try(&inspection.arena, &status, inspect, &inspection);
    if (code == BRAZE_OK)
        code = arena_try(reader->arena, &status, keep_findings, &inspection);
    arena_free(&inspection.arena);
    if (code == BRAZE_INTERNAL_ERROR || code == BRAZE_INVALID_ARGUMENT)
        reader_damaged(reader, "its graph is not consistent: %s", status.message);
    if (code != BRAZE_OK)
        arena_rethrow(reader->arena, &status);
    if (!reader->refusals.count)
        return inspection.survey.written;
    Text list = list_refusals(reader, true);
    reader_unsupported(
        reader,
        "Braze cannot compile these operators. In Python, braze.package has PyTorch decompose those "
        "that it can%s:%s",
        lacks_custom_operator(reader) ? ". To supply one of your own as a C function, name it in "
                                        "`operators` or --operator"
                                      : "",
        (list.length < ROOM_FOR_LIST ? list : list_refusals(reader, false)).data);
}
