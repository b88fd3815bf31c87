// A band is some rows of the last result, counted over all images. Each link makes the rows that the next
// one asks for, as a smaller job for the same routine. Lines that two bands both need are kept, so a thread
// computes them twice only where its bands do not follow each other.
#include "runtime/cpu/chain.h"

#include "runtime/cpu/tasks.h"
#include "runtime/cpu/variants.h"

#include <string.h>

enum {
    // Fewer rows would not pay for reading the weights again.
    LEAST_BAND_ROWS = 48,
    // For the lines that two threads both compute, and for uneven shares.
    MOST_EXTRA_PERCENT = 25,
    ALIGNMENT = 64,
};

typedef struct Link {
    // What the routine is called with. It is first, so that the functions that it calls back find the link.
    braze_call call;
    const braze_call *outer;
    void *buffers[MOST_CHAIN_STEP_BUFFERS];

    bool convolves;
    braze_matmul matmul;
    braze_convolution convolution;
    braze_scaling scaling;
    // The whole step's, if that has a result, and the job's in hand.
    braze_ending ending, piece_ending;
    braze_operand source;
    braze_tile_function *finish;
    int64_t element_bytes, input_rows, input_columns, rows, columns, row_work;
    // It makes whole lines of this many rows.
    int64_t line;

    // NULL in the last link.
    char *window;
    Slice held;
    // The job in hand: its input, if the link before made it, and where it starts in the whole step.
    const char *input;
    int64_t image, first_input, first_output;
} Link;

static int64_t end_of(Slice slice) {
    return slice.start + slice.count;
}

static int64_t row_bytes(const Link *link) {
    return link->columns * link->element_bytes;
}

// ---- learning what each kernel asks of its routine ----

static void note_matmul(const braze_call *call, const braze_matmul *matmul) {
    Link *link = (Link *)call;
    link->matmul = *matmul;
    if (matmul->right.scaling) {
        link->scaling = *matmul->right.scaling;
        link->matmul.right.scaling = &link->scaling;
    }
    link->source = matmul->left;
    link->finish = matmul->finish;
    link->ending = matmul->ending ? *matmul->ending : link->ending;
    link->element_bytes = matmul->real == BRAZE_REAL_F64 ? 8 : 4;
    link->input_rows = link->rows = matmul->m;
    link->input_columns = matmul->k;
    link->columns = matmul->n;
    link->row_work = matmul->n * matmul->k;
    link->line = 1;
}

static void note_convolution(const braze_call *call, const braze_convolution *c) {
    Link *link = (Link *)call;
    link->convolves = true;
    link->convolution = *c;
    link->source = c->input;
    link->finish = c->finish;
    link->ending = c->ending ? *c->ending : link->ending;
    link->element_bytes = c->real == BRAZE_REAL_F64 ? 8 : 4;
    link->input_rows = c->images * c->input_size[1] * c->input_size[2];
    link->input_columns = c->groups * c->group_inputs;
    link->rows = c->images * c->output_size[1] * c->output_size[2];
    link->columns = c->groups * c->group_outputs;
    link->row_work = link->columns * c->group_inputs * c->taps[1] * c->taps[2];
    link->line = c->output_size[2];
}

static void *outer_scratch(const braze_call *call, int64_t bytes) {
    const braze_call *outer = ((const Link *)call)->outer;
    return outer->scratch(outer, bytes);
}

static bool link_open(Link *link, const braze_call *call, const ChainStep *step) {
    static const braze_routines noting = {.matmul = note_matmul, .convolution = note_convolution};
    *link = (Link){.call = {.buffers = link->buffers,
                            .symbols = call->symbols,
                            .routines = &noting,
                            .threads = 1,
                            .fault = step->fault,
                            .scratch = outer_scratch},
                   .outer = call};
    memcpy((void *)link->buffers, (const void *)step->buffers, (size_t)step->buffer_count * sizeof(void *));
    step->kernel(&link->call);
    link->call.routines = call->routines;
    return link->rows > 0 && link->input_rows > 0 && link->row_work > 0;
}

// ---- which rows a link needs ----

static Slice whole_lines(const Link *link, Slice rows) {
    int64_t start = rows.start / link->line * link->line;
    return (Slice){start, round_up(end_of(rows), link->line) - start};
}

// The lines of an image that these of its output lines read. They may be none.
static Slice lines_read(const braze_convolution *c, Slice lines) {
    int64_t first = lines.start * c->stride[1] - c->padding[1];
    int64_t end = first + (lines.count - 1) * c->stride[1] + (c->taps[1] - 1) * c->dilation[1] + 1;
    first = smaller(larger(first, 0), c->input_size[1]);
    return (Slice){first, smaller(larger(end, 0), c->input_size[1]) - first};
}

static Slice rows_read(const Link *link, Slice rows) {
    if (!link->convolves || rows.count == 0)
        return rows;
    const braze_convolution *c = &link->convolution;
    int64_t height = c->output_size[1], first = rows.start / link->line, last = end_of(rows) / link->line - 1;
    int64_t start = first / height * c->input_size[1] + lines_read(c, (Slice){first % height, 1}).start;
    int64_t end = last / height * c->input_size[1] + end_of(lines_read(c, (Slice){last % height, 1}));
    return (Slice){start * c->input_size[2], (end - start) * c->input_size[2]};
}

// ---- running a link for some rows ----

static const void *locate_piece(const braze_call *call, int64_t batch) {
    const Link *link = (const Link *)call;
    (void)batch;
    return link->input ? link->input
                       : (const char *)link->source.locate(call, link->image) +
                             link->first_input * link->source.row_stride * link->element_bytes;
}

static void fetch_piece(const braze_call *call, const braze_tile *tile) {
    const Link *link = (const Link *)call;
    braze_tile moved = *tile;
    moved.batch = link->image;
    *(link->source.fetch_transposed ? &moved.column : &moved.row) += link->first_input;
    link->source.fetch(call, &moved);
}

static void finish_piece(const braze_call *call, const braze_tile *tile) {
    const Link *link = (const Link *)call;
    braze_tile moved = *tile;
    moved.batch = link->image;
    moved.row += link->first_output;
    link->finish(call, &moved);
}

// `row` is the job's first input row, over all images.
static braze_operand piece_operand(Link *link, const Link *before, int64_t row) {
    braze_operand operand = link->source;
    operand.locate = operand.locate ? locate_piece : NULL;
    operand.fetch = operand.fetch ? fetch_piece : NULL;
    link->input = before ? before->window + (row - before->held.start) * row_bytes(before) : NULL;
    return operand;
}

static const braze_ending *piece_ending(Link *link) {
    if (!link->ending.result)
        return NULL;
    braze_ending *piece = &link->piece_ending;
    *piece = ending_at(link->ending, link->image, link->first_output, 0);
    if (link->window)
        piece->result =
            (float *)link->window + (piece->result - link->ending.result - link->held.start * link->columns);
    return piece;
}

static void multiply_rows(Link *link, const Link *before, Slice rows) {
    braze_matmul piece = link->matmul;
    piece.m = rows.count;
    piece.left = piece_operand(link, before, rows.start);
    piece.finish = finish_piece;
    link->first_input = link->first_output = rows.start;
    piece.ending = piece_ending(link);
    link->call.routines->matmul(&link->call, &piece);
}

static void convolve_rows(Link *link, const Link *before, Slice rows) {
    const braze_convolution *c = &link->convolution;
    braze_convolution piece = *c;
    piece.images = 1;
    piece.finish = finish_piece;
    int64_t height = c->output_size[1], end = end_of(rows) / link->line;
    for (int64_t line = rows.start / link->line; line < end; line += piece.output_size[1]) {
        Slice lines = {line % height, smaller(end - line, height - line % height)},
              read = lines_read(c, lines);
        link->image = line / height;
        link->first_input = read.start * c->input_size[2];
        link->first_output = lines.start * link->line;
        piece.ending = piece_ending(link);
        piece.input_size[1] = read.count;
        piece.output_size[1] = lines.count;
        piece.padding[1] = c->padding[1] + read.start - lines.start * c->stride[1];
        piece.input =
            piece_operand(link, before, link->image * (link->input_rows / c->images) + link->first_input);
        link->call.routines->convolution(&link->call, &piece);
    }
}

// Moves the window to these rows, and returns those that it still lacks.
static Slice slide_window(Link *link, Slice rows) {
    int64_t kept = rows.start < link->held.start ? 0 : smaller(end_of(link->held), end_of(rows)) - rows.start;
    if (kept > 0)
        memmove(link->window, link->window + (rows.start - link->held.start) * row_bytes(link),
                (size_t)(kept * row_bytes(link)));
    kept = larger(kept, 0);
    link->held = rows;
    // The epilogue goes on addressing rows by their place in the whole result.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    link->buffers[0] = (void *)((uintptr_t)link->window - (uintptr_t)(rows.start * row_bytes(link)));
    return (Slice){rows.start + kept, rows.count - kept};
}

static void make_rows(Link *links, int index, Slice rows) {
    Link *link = &links[index];
    rows = whole_lines(link, rows);
    if (link->window)
        rows = slide_window(link, rows);
    if (rows.count == 0)
        return;
    if (index > 0)
        make_rows(links, index - 1, rows_read(link, rows));
    (link->convolves ? convolve_rows : multiply_rows)(link, index > 0 ? link - 1 : NULL, rows);
}

// ---- bands ----

// The work of making these rows with empty windows. Raises `most_rows` to what each link then holds.
static double work_for(const Link *links, int count, Slice rows, int64_t *most_rows) {
    double work = 0;
    for (int i = count - 1; i >= 0; i--) {
        rows = whole_lines(&links[i], rows);
        most_rows[i] = larger(most_rows[i], rows.count);
        work += (double)rows.count * (double)links[i].row_work;
        rows = rows_read(&links[i], rows);
    }
    return work;
}

static Cut cut_bands(const Link *links, int count, int threads, int64_t window_bytes) {
    int64_t rows = links[count - 1].rows, line = LEAST_BAND_ROWS / 2, bytes = 0;
    for (int i = 0; i < count; i++) {
        line = links[i].convolves ? links[i].line : line;
        bytes += i + 1 < count ? links[i].rows * row_bytes(&links[i]) : 0;
    }
    int64_t wanted = smaller(divide_up(bytes, window_bytes), divide_up(rows, LEAST_BAND_ROWS));
    return (Cut){rows, line, smaller(round_up(wanted, threads), divide_up(rows, line))};
}

// No job may be thin, or bits would depend on the threads.
static bool pays(const Link *links, int count, const Cut *bands, int threads) {
    for (int i = 0; i < count; i++)
        if (links[i].convolves &&
            smaller(links[i].line, links[i].convolution.input_size[2]) <= MOST_THIN_ROWS)
            return false;
    int64_t unused[MOST_CHAIN_STEPS] = {0};
    Slice first = cut_part(bands, 0), last = cut_part(bands, divide_up(bands->parts, threads) - 1);
    double share = work_for(links, count, (Slice){first.start, end_of(last)}, unused);
    double whole = work_for(links, count, (Slice){0, bands->size}, unused);
    return cut_part(bands, bands->parts - 1).count > MOST_THIN_ROWS &&
           100 * share * threads <= (100 + MOST_EXTRA_PERCENT) * whole;
}

static bool reserve_windows(const braze_call *call, Link *links, int count, const Cut *bands) {
    int64_t most_rows[MOST_CHAIN_STEPS] = {0}, starts[MOST_CHAIN_STEPS] = {0};
    for (int64_t band = 0; band < bands->parts; band++)
        work_for(links, count, cut_part(bands, band), most_rows);
    for (int i = 1; i < count; i++)
        starts[i] = starts[i - 1] + round_up(most_rows[i - 1] * row_bytes(&links[i - 1]), ALIGNMENT);
    char *memory = call->team_scratch(call, call->threads * starts[count - 1]);
    for (int i = 0; memory && i + 1 < count; i++)
        links[i].window = memory + call->thread * starts[count - 1] + starts[i];
    return memory != NULL;
}

bool chain_run(const braze_call *call, const ChainStep *steps, int count, int64_t window_bytes) {
    Link links[MOST_CHAIN_STEPS];
    if (count < 2)
        return false;
    for (int i = 0; i < count; i++)
        if (!link_open(&links[i], call, &steps[i]))
            return false;
    Cut bands = cut_bands(links, count, call->threads, window_bytes);
    if (!pays(links, count, &bands, call->threads))
        return false;
    if (!reserve_windows(call, links, count, &bands))
        return true;
    Tasks tasks = tasks_begin(call, bands.parts);
    for (int64_t band; tasks_claim(&tasks, &band);)
        make_rows(links, count - 1, cut_part(&bands, band));
    return true;
}
