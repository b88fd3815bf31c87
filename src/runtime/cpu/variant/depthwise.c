// Each lane is a channel. A strip of neighbouring outputs is summed in registers, so that a vector of
// input is loaded once for all the taps of a line that read it. With so little arithmetic a window's copy
// shows, so the usual filters read a channels-last input where it lies.
//
// Narrow groups work the same way, once for each input of a group, which is spread over the group's lanes.
#include "runtime/cpu/variant/depthwise.h"

#include "runtime/cpu/variant/ending.h"
#include "runtime/cpu/variant/window.h"

enum {
    // With the weights of MOST_TAPS taps and one input, a strip fits in 16 registers.
    STRIP = 7,
    MOST_TAPS = 7,
    // Visiting a pixel costs about as much as this many of its channels.
    PIXEL_COST = 4 * LANES,
    WINDOW_CHANNELS = 256 / REAL_BYTES,
    WINDOW_ELEMENTS = 64 * 1024 / REAL_BYTES,
    IN_PLACE_CHANNELS = 512 / REAL_BYTES,
    IN_PLACE_SUMS = 32 * 1024 / REAL_BYTES,
    // Every strip of a box reads them all, so they should stay in the first-level cache.
    BOX_WEIGHTS = 20 * 1024 / REAL_BYTES,
    HAS_NARROW_GROUPS = REAL_BITS == 32 && LANES >= 8,
};

// What all strips of a box share. Pitches are in elements.
typedef struct Filter {
    const real *source;
    // Read in place of padding. A compiler that could see these zeros would branch, and spill sums.
    const real *zeros;
    int64_t size[3];
    Window window;
    Axis axes[3];
    // For each vector of channels.
    const real *weights[IN_PLACE_CHANNELS / LANES];
    int64_t weight_pitch[3], vectors, group_size;
    // From the box's first channel on.
    braze_ending ending;
} Filter;

typedef struct Strip {
    // The first output's first tap, as a position in each dimension and as an offset into the source.
    int64_t position[3], offset;
    real *sums;
    // Its row of the result.
    int64_t pixel;
} Strip;

typedef void StripFunction(const Filter *filter, const Strip *strip);

// How many lanes a group takes.
typedef enum Grouping { SINGLE, NARROW, WHOLE } Grouping;

// One of the inputs that every group has.
typedef struct Input {
    Grouping grouping;
    int64_t number;
    Bits lanes;
} Input;

INLINE Vector load_input(const real *from, Input input) {
    return input.grouping == SINGLE   ? load(from)
           : input.grouping == NARROW ? permute(load(from), input.lanes)
                                      : splat(from[input.number]);
}

// Up to taps / 2 positions at each end of the line may be padding, or else all of it.
INLINE void add_line(Vector *sums, const Filter *filter, const Strip *strip, const real *from, int64_t pitch,
                     const real *weights, Input input, const int taps, const int stride) {
    Vector line_weights[MOST_TAPS];
    FOR_UNROLLED (int x = 0; x < taps; x++)
        line_weights[x] = in_register(load(weights + x * filter->weight_pitch[2]));
    const int positions = (STRIP - 1) * stride + taps;
    FOR_UNROLLED (int at = 0; at < positions; at++, from += pitch) {
        bool outside = (at < taps / 2 && strip->position[2] < -at) ||
                       (at >= positions - taps / 2 && strip->position[2] + at >= filter->size[2]);
        Vector value = in_register(load_input(outside ? filter->zeros : from, input));
        FOR_UNROLLED (int i = 0; i < STRIP; i++)
            if (at >= i * stride && at < i * stride + taps)
                sums[i] = multiply_add(value, line_weights[at - i * stride], sums[i]);
    }
}

// For any taps, stride and dilation, from a window.
INLINE void add_any_line(Vector *sums, const Filter *filter, const real *from, const real *weights,
                         Input input, const int length) {
    for (int64_t x = 0; x < filter->axes[2].taps; x++, from += filter->window.tap_pitch[2]) {
        Vector weight = load(weights + x * filter->weight_pitch[2]);
        FOR_UNROLLED (int i = 0; i < length; i++)
            sums[i] =
                multiply_add(load_input(from + i * filter->window.output_pitch[2], input), weight, sums[i]);
    }
}

INLINE void store_strip(const Filter *filter, const Strip *strip, int64_t vector, Vector *sums,
                        const int length) {
    if (HAS_ENDINGS && filter->ending.result) {
        end_sums(&filter->ending, strip->pixel, vector * LANES, sums, 1, length, 1);
        return;
    }
    const int64_t pitch = filter->vectors * LANES;
    real *to = strip->sums + vector * LANES;
    FOR_UNROLLED (int i = 0; i < length; i++, to += pitch)
        store(to, sums[i]);
}

// `taps` and `stride` describe the last dimension, or are zero for any.
INLINE void sum_strip(const Filter *filter, const Strip *strip, const int length, const int taps,
                      const int stride, const Grouping grouping) {
    const int64_t inputs = grouping == SINGLE ? 1 : filter->group_size;
    const Bits group_starts = (Bits){EACH_LANE(PLUS_LANE, 0)} & (real_bits)-inputs;
    const Axis *axes = filter->axes;
    const int64_t *pitch = filter->window.tap_pitch, vectors = filter->vectors;
    for (int64_t v = 0; v < vectors; v++) {
        Vector sums[STRIP];
        FOR_UNROLLED (int i = 0; i < length; i++)
            sums[i] = splat(0);
        for (int64_t z = 0; z < axes[0].taps; z++) {
            const real *from = filter->source + strip->offset + v * LANES + z * pitch[0];
            const real *weights = filter->weights[v] + z * filter->weight_pitch[0];
            bool inside = (uint64_t)(strip->position[0] + z * axes[0].dilation) < (uint64_t)filter->size[0];
            uint64_t lines = inside ? filter->size[1] : 0, line = strip->position[1];
            for (int64_t y = 0; y < axes[1].taps; y++) {
                for (int64_t i = 0; i < inputs; i++) {
                    Input input = {grouping, i, group_starts + (real_bits)i};
                    if (taps == 0)
                        add_any_line(sums, filter, from, weights + i * LANES, input, length);
                    else
                        add_line(sums, filter, strip, line < lines ? from : filter->zeros,
                                 line < lines ? pitch[2] : 0, weights + i * LANES, input, taps, stride);
                }
                line += axes[1].dilation;
                from += pitch[1];
                weights += filter->weight_pitch[1];
            }
        }
        store_strip(filter, strip, v, sums, length);
    }
}

// The same sums for a flat 3x3 filter, whose few taps do not pay for loops around them.
INLINE void sum_square_strip(const Filter *filter, const Strip *strip, const int stride) {
    const int64_t *pitch = filter->window.tap_pitch, vectors = filter->vectors;
    const int64_t across = filter->weight_pitch[2], down = filter->weight_pitch[1];
    const int last = (STRIP - 1) * stride + 2;
    const real *firsts[3], *seconds[3], *lasts[3];
    int64_t pitches[3];
    FOR_UNROLLED (int y = 0; y < 3; y++) {
        bool inside =
            (uint64_t)strip->position[0] < (uint64_t)filter->size[0] &&
            (uint64_t)(strip->position[1] + y * filter->axes[1].dilation) < (uint64_t)filter->size[1];
        const real *line = inside ? filter->source + strip->offset + y * pitch[1] : filter->zeros;
        pitches[y] = inside ? pitch[2] : 0;
        firsts[y] = strip->position[2] < 0 ? filter->zeros : line;
        seconds[y] = line + pitches[y];
        lasts[y] = strip->position[2] + last >= filter->size[2] ? filter->zeros : line + last * pitches[y];
    }
    for (int64_t v = 0; v < vectors; v++) {
        Vector sums[STRIP];
        FOR_UNROLLED (int i = 0; i < STRIP; i++)
            sums[i] = splat(0);
        const real *weights = filter->weights[v];
        FOR_UNROLLED (int y = 0; y < 3; y++, weights += down) {
            Vector line_weights[3];
            FOR_UNROLLED (int x = 0; x < 3; x++)
                line_weights[x] = in_register(load(weights + x * across));
            const real *from = seconds[y] + v * LANES;
            FOR_UNROLLED (int at = 0; at <= last; at++) {
                Vector value = in_register(load(at == 0      ? firsts[y] + v * LANES
                                                : at == last ? lasts[y] + v * LANES
                                                             : from));
                from += at > 0 ? pitches[y] : 0;
                // Left alone, a compiler keeps an address for each position and runs out of registers.
                __asm__("" : "+r"(from));
                FOR_UNROLLED (int i = 0; i < STRIP; i++)
                    if (at >= i * stride && at < i * stride + 3)
                        sums[i] = multiply_add(value, line_weights[at - i * stride], sums[i]);
            }
        }
        store_strip(filter, strip, v, sums, STRIP);
    }
}

static void square_strip_1(const Filter *filter, const Strip *strip) {
    sum_square_strip(filter, strip, 1);
}

static void square_strip_2(const Filter *filter, const Strip *strip) {
    sum_square_strip(filter, strip, 2);
}

// The filters that are unrolled. Zero taps stand for any other.
#define USUAL_FILTERS(f, grouping) f(3, 1, grouping) f(3, 2, grouping)
#define WIDE_FILTERS(f) f(5, 1, SINGLE) f(5, 2, SINGLE) f(7, 1, SINGLE)
#if REAL_BITS == 64
#define RARER_FILTERS(f)
#elif LANES < 8
#define RARER_FILTERS(f) WIDE_FILTERS(f)
#else
#define RARER_FILTERS(f) WIDE_FILTERS(f) USUAL_FILTERS(f, WHOLE) USUAL_FILTERS(f, NARROW) f(0, 0, NARROW)
#endif
#define EACH_FILTER(f) USUAL_FILTERS(f, SINGLE) RARER_FILTERS(f) f(0, 0, SINGLE)

#define DEFINE_STRIP(taps, stride, grouping)                                                     \
    static void strip_##taps##_##stride##_##grouping(const Filter *filter, const Strip *strip) { \
        sum_strip(filter, strip, STRIP, taps, stride, grouping);                                 \
    }
EACH_FILTER(DEFINE_STRIP)

static void single_output(const Filter *filter, const Strip *strip) {
    if (HAS_NARROW_GROUPS && filter->group_size > 1)
        sum_strip(filter, strip, 1, 0, 0, NARROW);
    else
        sum_strip(filter, strip, 1, 0, 0, SINGLE);
}

typedef struct StripKind {
    int taps, stride;
    Grouping grouping;
    StripFunction *function;
} StripKind;

// The first that fits. The general kind for narrow groups also serves whole ones.
static const StripKind *strip_kind(int64_t taps, int64_t stride, int64_t dilation, int64_t group_size) {
#define LIST_STRIP(taps, stride, grouping) {taps, stride, grouping, strip_##taps##_##stride##_##grouping},
    static const StripKind kinds[] = {EACH_FILTER(LIST_STRIP)};
    Grouping grouping = !HAS_NARROW_GROUPS || group_size == 1 ? SINGLE : group_size < LANES ? NARROW : WHOLE;
    const StripKind *kind = kinds;
    while (kind->taps
               ? kind->grouping != grouping || kind->taps != taps || kind->stride != stride || dilation != 1
               : (kind->grouping == SINGLE) != (grouping == SINGLE))
        kind++;
    return kind;
}

static StripFunction *strip_function(const Filter *filter) {
    const Axis *axes = filter->axes;
    const StripKind *kind = strip_kind(axes[2].taps, axes[2].stride, axes[2].dilation, filter->group_size);
    if (REAL_BITS == 32 && kind->grouping == SINGLE && kind->taps == 3 && axes[1].taps == 3 &&
        axes[0].taps == 1)
        return kind->stride == 1 ? square_strip_1 : square_strip_2;
    return kind->function;
}

static bool is_unrolled(const braze_convolution *c) {
    return !c->transposed && strip_kind(c->taps[2], c->stride[2], c->dilation[2], c->group_inputs)->taps != 0;
}

// Groups as wide as a vector suit the other convolutions too, which are better at the rarer filters.
bool depthwise_suits(const braze_convolution *c) {
    if (c->group_inputs != c->group_outputs)
        return false;
    bool is_narrow = HAS_NARROW_GROUPS && c->group_inputs == c->panel;
    // Their weights lie alike whether they are kept apart or not.
    if (is_narrow && c->panel == LANES)
        return c->groups > 1 && is_unrolled(c);
    return !c->keeps_groups_apart &&
           ((is_narrow && c->panel < LANES) || (c->groups > 1 && c->group_inputs == 1));
}

static bool readable_in_place(const braze_convolution *c) {
    int64_t overhang = (c->output_size[2] - 1) * c->stride[2] + c->taps[2] - c->padding[2] - c->input_size[2];
    return c->input.locate && c->input.column_stride == 1 && c->groups * c->group_inputs % LANES == 0 &&
           is_unrolled(c) && larger(c->padding[2], overhang) <= c->taps[2] / 2;
}

static void point_at_weights(Filter *filter, const braze_convolution *convolution, int64_t first_channel) {
    int64_t panel = larger(convolution->panel, LANES), panel_size = panel * convolution->group_inputs;
    const real *weights = convolution->weights;
    for (int d = 2; d >= 0; d--) {
        filter->weight_pitch[d] = filter->axes[d].tap_step * panel_size;
        weights += filter->axes[d].first_tap * panel_size;
        panel_size *= convolution->taps[d];
    }
    weights += first_channel / panel * panel_size;
    int64_t lane = first_channel % panel;
    for (int64_t v = 0; v < filter->vectors; v++, lane += LANES) {
        if (lane == panel) {
            lane = 0;
            weights += panel_size;
        }
        filter->weights[v] = weights + lane;
    }
}

static void read_in_place(Filter *filter, const braze_convolution *convolution, const Matrix *image,
                          const Box *box, Slice channels) {
    int64_t pitch = image->row_stride;
    filter->source = image->data + channels.start;
    for (int d = 2; d >= 0; d--) {
        Axis *axis = &filter->axes[d];
        axis->origin += box->outputs[d].start * axis->stride;
        filter->source += axis->origin * pitch;
        filter->size[d] = convolution->input_size[d];
        filter->window.output_pitch[d] = axis->stride * pitch;
        filter->window.tap_pitch[d] = axis->dilation * pitch;
        pitch *= convolution->input_size[d];
    }
}

static void read_window(Filter *filter, const braze_convolution *convolution, const Matrix *image,
                        const Box *box, Slice channels, real *window) {
    Slice taps[3];
    for (int d = 0; d < 3; d++) {
        taps[d] = (Slice){0, box->axes[d].taps};
        // The window holds its padding, so no position is outside it.
        filter->axes[d].origin = 0;
        filter->size[d] = INT64_MAX;
    }
    filter->source = window;
    filter->window = window_fill(convolution, image, box, taps, channels, window, filter->vectors * LANES);
}

static void sum_box(const Filter *filter, const braze_convolution *convolution, const Box *box, real *sums) {
    const Axis *axes = filter->axes;
    const int64_t *pitch = filter->window.output_pitch, sums_pitch = filter->vectors * LANES;
    int64_t width = box->outputs[2].count, length = width < STRIP ? 1 : STRIP;
    StripFunction *function = width < STRIP ? single_output : strip_function(filter);
    for (int64_t z = 0; z < box->outputs[0].count; z++) {
        for (int64_t y = 0; y < box->outputs[1].count; y++, sums += width * sums_pitch) {
            int64_t pixel = box_result_row(convolution, box, z, y, 0);
            for (int64_t next = 0; next < width; next += length) {
                // The last strip overlaps the one before it.
                int64_t x = smaller(next, width - length);
                Strip strip = {{axes[0].origin + z * axes[0].stride, axes[1].origin + y * axes[1].stride,
                                axes[2].origin + x * axes[2].stride},
                               z * pitch[0] + y * pitch[1] + x * pitch[2],
                               sums + x * sums_pitch,
                               pixel + x};
                function(filter, &strip);
            }
        }
    }
}

void depthwise_run(const braze_call *call, const braze_convolution *convolution) {
    _Alignas(Vector) static const real zeros[IN_PLACE_CHANNELS];
    bool in_place = readable_in_place(convolution);
    int64_t group_size = convolution->group_inputs, most = in_place ? IN_PLACE_CHANNELS : WINDOW_CHANNELS;
    if (group_size > 1)
        most = smaller(most, BOX_WEIGHTS / (group_size * convolution->taps[1] * convolution->taps[2]));
    Cut channels = cut_at_most(convolution->groups * group_size, COLUMN_UNIT, most);
    int64_t pitch = round_up(cut_longest(&channels), LANES);
    Boxes boxes = in_place ? boxes_plan(convolution, convolution->taps, STRIP, IN_PLACE_SUMS / pitch,
                                        4 * WINDOW_ELEMENTS / pitch)
                           : boxes_plan(convolution, convolution->taps, STRIP, WINDOW_ELEMENTS / pitch,
                                        WINDOW_ELEMENTS / pitch);
    boxes_share(&boxes, &channels, 1, call->threads, PIXEL_COST, (double)convolution->output_size[2]);
    real *window, *sums;
    const Piece scratch[] = {PIECE(window, boxes.most_window_pixels * pitch),
                             PIECE(sums, boxes.most_pixels * pitch)};
    if (!scratch_divide(call, scratch, COUNT_OF(scratch)))
        return;
    Tasks tasks = tasks_begin(call, boxes.count * channels.parts);
    for (int64_t task; tasks_claim(&tasks, &task);) {
        Slice slice = cut_part(&channels, take_digit(&task, channels.parts));
        Box box;
        box_open(&boxes, task, &box);
        if (box.pixels == 0)
            continue;
        Filter filter = {.zeros = zeros,
                         .axes = {box.axes[0], box.axes[1], box.axes[2]},
                         .vectors = divide_up(slice.count, LANES),
                         .group_size = group_size};
        point_at_weights(&filter, convolution, slice.start);
        Matrix image = matrix_open(call, &convolution->input, box.image);
        if (in_place && box.outputs[2].count >= STRIP)
            read_in_place(&filter, convolution, &image, &box, slice);
        else
            read_window(&filter, convolution, &image, &box, slice, window);
        // Strips overlap, so they must not read what they write.
        if (!convolution->transposed && convolution->ending && !convolution->ending->addends)
            filter.ending = ending_from(convolution->ending, box.image, 0, slice);
        sum_box(&filter, convolution, &box, sums);
        if (!filter.ending.result)
            box_finish(call, convolution, &box, slice, sums, filter.vectors * LANES);
    }
}
