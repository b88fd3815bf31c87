#include "routines_harness.h"

static void run_convolution(const braze_call *call, const void *description) {
    call->routines->convolution(call, description);
}

static int64_t volume(const int64_t *size) {
    return size[0] * size[1] * size[2];
}

static bool is_depthwise(const braze_convolution *c) {
    return c->groups > 1 && c->group_inputs == 1 && c->group_outputs == 1;
}

static bool shares_vectors(const braze_convolution *c) {
    return c->groups > 1 && c->group_inputs == c->group_outputs &&
           target_shares_vectors(current.target, element_bytes(), c->group_inputs);
}

// How many output channels are cut into panels together.
static int64_t panel_columns(const braze_convolution *c) {
    return is_depthwise(c) || shares_vectors(c) ? c->groups * c->group_outputs : c->group_outputs;
}

// `weights` is [output channel][tap][input channel of the group].
static void *pack(const braze_convolution *c, const Array *weights) {
    int64_t columns = panel_columns(c), panels = divide_up(columns, c->panel);
    int64_t depth = weights->rows * weights->columns;
    void *packed = allocate(weights->batch / columns * panels * depth * c->panel, element_bytes());
    for (int64_t output = 0; output < weights->batch; output++) {
        int64_t column = output % columns, panel = output / columns * panels + column / c->panel;
        for (int64_t k = 0; k < depth; k++)
            write_element(packed, (panel * depth + k) * c->panel + column % c->panel,
                          get(weights, output, k / weights->columns, k % weights->columns));
    }
    return packed;
}

// The input pixel that a tap brings to an output pixel, or -1.
static int64_t source_pixel(const braze_convolution *c, int64_t pixel, int64_t tap) {
    int64_t source = 0, scale = 1;
    for (int d = 2; d >= 0; d--) {
        int64_t output = take_digit(&pixel, c->output_size[d]);
        int64_t shift = take_digit(&tap, c->taps[d]) * c->dilation[d] - c->padding[d];
        int64_t position = c->transposed ? (output - shift) / c->stride[d] : output * c->stride[d] + shift;
        if (position < 0 || position >= c->input_size[d] ||
            (c->transposed && position * c->stride[d] + shift != output))
            return -1;
        source += position * scale;
        scale *= c->input_size[d];
    }
    return source;
}

static void check_pixel(const braze_convolution *c, const Array *input, const Array *weights, int64_t image,
                        int64_t pixel) {
    int64_t *sources = allocate(weights->rows, sizeof *sources);
    for (int64_t tap = 0; tap < weights->rows; tap++)
        sources[tap] = source_pixel(c, pixel, tap);
    for (int64_t output = 0; output < weights->batch; output++) {
        double sum = 0, scale = 0;
        int64_t first = output / c->group_outputs * c->group_inputs;
        for (int64_t tap = 0; tap < weights->rows; tap++) {
            for (int64_t i = 0; sources[tap] >= 0 && i < c->group_inputs; i++) {
                double term = get(input, image, sources[tap], first + i) * get(weights, output, tap, i);
                sum += term;
                scale += fabs(term);
            }
        }
        require_close(get(&current.result, image, pixel, output), sum, scale);
    }
    free(sources);
}

#define TRIPLE(a) (a)[0], (a)[1], (a)[2]

static void check(braze_convolution c, Form form) {
    DESCRIBE("%ld images, %ld groups of %ld to %ld, %ldx%ldx%ld to %ldx%ldx%ld, taps %ldx%ldx%ld, stride "
             "%ld,%ld,%ld, "
             "padding %ld,%ld,%ld, dilation %ld,%ld,%ld, transposed %d, form %d",
             c.images, c.groups, c.group_inputs, c.group_outputs, TRIPLE(c.input_size), TRIPLE(c.output_size),
             TRIPLE(c.taps), TRIPLE(c.stride), TRIPLE(c.padding), TRIPLE(c.dilation), c.transposed, form);
    int64_t outputs = c.groups * c.group_outputs, columns = panel_columns(&c);
    Array input = random_array(c.images, volume(c.input_size), c.groups * c.group_inputs, form);
    Array weights = random_array(outputs, volume(c.taps), c.group_inputs, BY_ROWS);
    if (input.rows > 50 && form != SAME_ROWS)
        set_somewhere(&input, random_below(2) ? INFINITY : NAN);
    c.real = current.real;
    c.input = install(0, input, form);
    c.panel =
        target_panel_width(current.target, element_bytes(), columns, is_depthwise(&c) || shares_vectors(&c));
    c.finish = finish;
    c.keeps_groups_apart = !is_depthwise(&c) && !shares_vectors(&c);
    void *packed = pack(&c, &weights);
    c.weights = packed;
    c.panel = shares_vectors(&c) ? c.group_outputs : c.panel;
    // A group that fills a vector may be finished together with its neighbours.
    columns = c.group_outputs * element_bytes() == current.target->vector_bytes && element_bytes() == 4
                  ? outputs
                  : columns;
    run_teams(run_convolution, &c, c.images, volume(c.output_size), outputs, columns);
    check_ending(run_convolution, &c, &c.ending);
    for (int64_t image = 0; image < c.images; image++)
        for (int64_t pixel = 0; pixel < volume(c.output_size); pixel++)
            check_pixel(&c, &input, &weights, image, pixel);
    free(packed);
    free(weights.data);
}

static void randomize_dimension(braze_convolution *c, int d) {
    c->input_size[d] = PICK(1, 2, 5, 7, 9, 14, 23, 300);
    c->taps[d] = PICK(1, 1, 2, 3, 3, 3, 4, 5, 7);
    c->stride[d] = PICK(1, 1, 1, 2, 2, 3, 4);
    c->dilation[d] = PICK(1, 1, 1, 1, 2, 3, 6);
    c->padding[d] = PICK(0, 0, 1, 2, 3, 8);
    int64_t reach = (c->taps[d] - 1) * c->dilation[d],
            both = c->padding[d] + PICK(0, 1, c->padding[d], c->padding[d]);
    c->output_size[d] = larger(c->transposed ? (c->input_size[d] - 1) * c->stride[d] + reach + 1 - both
                                             : (c->input_size[d] + both - reach - 1) / c->stride[d] + 1,
                               0);
}

static braze_convolution square(int64_t groups, int64_t inputs, int64_t outputs, int64_t size, int64_t taps,
                                int64_t stride, int64_t padding) {
    int64_t result = (size + 2 * padding - taps) / stride + 1;
    return (braze_convolution){.images = 1,
                               .groups = groups,
                               .group_inputs = inputs,
                               .group_outputs = outputs,
                               .input_size = {1, size, size},
                               .output_size = {1, result, result},
                               .taps = {1, taps, taps},
                               .stride = {1, stride, stride},
                               .padding = {0, padding, padding},
                               .dilation = {1, 1, 1}};
}

static void test_random_geometry(void) {
    for (int done = 0; done < 300;) {
        braze_convolution c = square(PICK(2, 16, 19, 150), 1, 1, 1, 1, 1, 0);
        if (done % 6 == 0) {
            c.groups = PICK(2, 3, 8, 21);
            c.group_inputs = c.group_outputs = PICK(2, 4, 8, 16);
        } else if (done % 3 != 0) {
            c.groups = PICK(1, 1, 1, 2, 5);
            c.group_inputs = PICK(0, 1, 1, 2, 3, 3, 8, 16, 37, 70, 300);
            c.group_outputs = PICK(1, 2, 5, 16, 24, 70, 150);
        }
        c.images = PICK(0, 1, 1, 1, 1, 1, 1, 2, 3);
        c.transposed = random_below(3) == 0;
        for (int d = (int)PICK(0, 1, 1, 2); d < 3; d++)
            randomize_dimension(&c, d);
        int64_t results = (c.images * volume(c.output_size) + 4) * c.groups * c.group_outputs;
        if (results * (volume(c.taps) * (c.group_inputs + 1) + 8) > 600000 ||
            volume(c.input_size) * c.groups * c.group_inputs > 100000)
            continue;
        check(c, (Form)random_below(FORM_COUNT));
        done++;
    }
}

static void test_usual_layers(void) {
    check(square(1, 3, 20, 50, 7, 2, 3), BY_COLUMNS);
    check(square(1, 3, 40, 48, 16, 16, 0), FETCHED_TRANSPOSED);
    check(square(1, 80, 144, 7, 3, 1, 1), BY_ROWS);
    check(square(1, 300, 24, 9, 1, 1, 0), BY_ROWS);
    check(square(1, 20, 96, 14, 1, 1, 0), FETCHED);
    check(square(1, 300, 24, 9, 1, 2, 0), BY_ROWS);
    check(square(1, 2, 3, 34, 31, 1, 1), BY_ROWS);
    for (int64_t taps = 3; taps <= 7; taps += 2)
        for (int64_t stride = 1; stride <= 2; stride++)
            check(square(PICK(24, 72), 1, 1, PICK(14, 30), taps, stride, taps / 2), BY_ROWS);
    // Whole vectors of channels are read in place, with padding at both ends of a line, one or neither.
    for (int64_t stride = 1; stride <= 2; stride++)
        for (int64_t side = 15; side <= 16; side++)
            check(square(48, 1, 1, side, 3, stride, random_below(3) > 0), BY_ROWS);
    check(square(1, 3, 32, 40, 3, 2, 1), BY_COLUMNS);
    require_endings();
}

static void test_narrow_groups(void) {
    for (int64_t size = 2; size <= 16; size *= 2)
        for (int64_t stride = 1; stride <= 2; stride++) {
            check(square(48 / size, size, size, 14 + stride, 3, stride, 1), BY_ROWS);
            check(square(3, size, size, 16, 3, stride, random_below(2)), FETCHED);
        }
}

static void test_winograd_tiles(void) {
    check(square(1, 150, 35, 9, 3, 1, 1), FETCHED);
    check(square(2, 33, 32, 10, 3, 1, 0), BY_COLUMNS);
    braze_convolution wide = square(1, 32, 32, 7, 3, 1, 1);
    wide.input_size[2] = wide.output_size[2] = 67;
    check(wide, BY_ROWS);
    braze_convolution gradient = square(1, 32, 40, 17, 3, 1, 1);
    gradient.transposed = true;
    check(gradient, BY_ROWS);
}

int main(void) {
    for_each_variant(test_winograd_tiles);
    for_each_variant(test_random_geometry);
    for_each_variant(test_narrow_groups);
    for_each_variant(test_usual_layers);
}
