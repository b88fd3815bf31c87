// A matmul or a convolution on Hopper, with its epilogue. A convolution is a matmul whose rows are the pixels
// of all images, and whose depth runs through the channels of each tap.
#include "codegen/cuda/product_tile.h"

// staged_product.cuh, which the build embeds.
extern const char cuda_staged_product[];

enum { SPATIAL = 3, STEP = 64, GROUP_ROWS = 64, GROUP_THREADS = 4 * WARP };
// The most that CUDA 12 lets a kernel declare.
enum { BLOCK_SHARED_BYTES = 160 << 10 };
// An H100's.
enum { PROCESSOR_SHARED_BYTES = 220 << 10, PROCESSORS = 132 };

typedef struct Staging {
    ProductTile tile;
    int depth, steps, stages, threads;
} Staging;

static int64_t divided_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

static int stage_bytes(ProductTile tile) {
    return (tile.rows + tile.columns) * STEP * 2;
}

// The columns are shared out evenly among as few tiles as that width allows.
static ProductTile fitted_tile(const Kernel *kernel, int rows, int widest) {
    int64_t columns = kernel->domain.at[AXIS_COLUMN]->integer;
    int64_t each = divided_up(columns, divided_up(columns, widest));
    return (ProductTile){rows, (int)divided_up(each, TILE_COLUMN_UNIT) * TILE_COLUMN_UNIT, 2};
}

static Staging staging_of(ProductTile tile, int depth, int stages) {
    int steps = (int)divided_up(depth, STEP);
    return (Staging){tile, depth, steps, stages < steps ? stages : steps,
                     tile.rows / GROUP_ROWS * GROUP_THREADS};
}

// A step lasts as long as a processor takes to fetch its lines. So a small product takes the smallest tile
// that leaves each block a processor, and so much shared memory that it gets one. In a large product two or
// more blocks share each processor, and one's epilogue runs beside another's products.
static Staging choose_staging(const Kernel *kernel, int depth) {
    enum { FEW_STEPS = 4, SHARED_STAGES = 3 };
    static const int sides[][2] = {{64, 32}, {64, 64}, {64, 128}, {128, 128}, {128, 256}};
    for (int i = 0; i < COUNT_OF(sides); i++) {
        ProductTile tile = fitted_tile(kernel, sides[i][0], sides[i][1]);
        if (expr_example(tile_count(kernel, tile)) <= PROCESSORS)
            return staging_of(tile, depth, BLOCK_SHARED_BYTES / stage_bytes(tile));
    }
    // Narrow tiles keep more of a residual's loads in flight.
    bool is_bound_by_epilogue = depth <= FEW_STEPS * STEP && epilogue_matrices(kernel).count;
    return staging_of(fitted_tile(kernel, 128, is_bound_by_epilogue ? 64 : 128), depth, SHARED_STAGES);
}

// As many as the shared memory holds, if a thread then has registers for its sums and its other work.
static int resident_blocks(const Staging *staging) {
    enum { REGISTERS = 1 << 16, OTHER_REGISTERS = 48 };
    int by_memory = PROCESSOR_SHARED_BYTES / (staging->stages * stage_bytes(staging->tile));
    int by_registers = REGISTERS / staging->threads / (staging->tile.columns / 2 + OTHER_REGISTERS);
    return by_memory < by_registers ? by_memory : by_registers;
}

static const char *support_code(Emitter *emitter, int columns) {
    const char *type = dtype_name(emitter->kernel->anchor->operands[0]->dtype);
    int sums = columns / 2;
    Text text = text_create(emitter->arena);
    text_print(&text, "#define PRODUCT_TYPE \"m64n%dk16.f32.%s.%s\"\n#define SUM_NAMES \"{", columns, type,
               type);
    for (int i = 0; i < sums; i++)
        text_print(&text, "%s%%%d", i ? ", " : "", i);
    text_print(&text, "}, %%%d, %%%d\"\n#define SUM_OPERANDS ", sums, sums + 1);
    for (int i = 0; i < sums; i++)
        text_print(&text, "%s\"+f\"(sums[%d])", i ? ", " : "", i);
    text_print(&text, "\n%s", cuda_staged_product);
    return text.data;
}

// An operand as lines along the depth. Its expressions use the batch axis, LINE_AXIS and DEPTH_AXIS.
typedef struct Lines {
    const Node *node;
    // An element lies at the sum of a part for its line and a part for its depth.
    Expr *count, *start, *advance;
    // So does a convolution's pixel along each dimension, where it may be outside the image.
    Dims first_pixel, tap, image;
} Lines;

enum { LINE_AXIS = AXIS_ROW, DEPTH_AXIS = AXIS_COLUMN };

static Lines matrix_lines(const Port *port, int depth_axis) {
    int line_axis = AXIS_ROW + AXIS_COLUMN - depth_axis;
    Dims axes = dims_axes(&port->domain);
    Expr *count = port->domain.at[line_axis];
    axes.at[line_axis] = expr_axis(LINE_AXIS, count);
    axes.at[depth_axis] = expr_index(count->pool, 0);
    return (Lines){port->value->node, count, expr_substitute(port->value->args[1], &axes, NULL),
                   .advance = expr_axis(DEPTH_AXIS, port->domain.at[depth_axis])};
}

static Lines window_lines(const Kernel *kernel) {
    const Node *convolution = kernel->anchor;
    const Window *window = &convolution->window;
    const Expr *read = kernel->ports.items[0].value;
    ExprPool *pool = read->pool;
    Expr *zero = expr_index(pool, 0);
    const Dims *input = &convolution->operands[0]->sizes, *weights = &convolution->operands[1]->sizes;
    Dims pixels = dims_slice(&convolution->sizes, 1, 5), taps = dims_slice(weights, 3, 6);
    pixels.at[0] = convolution->sizes.at[0];
    dims_push(&taps, weights->at[2]);
    Lines lines = {read->node, .count = kernel->domain.at[AXIS_ROW]};
    Dims pixel = dims_unflatten(expr_axis(LINE_AXIS, lines.count), &pixels);
    Dims tap = dims_unflatten(expr_axis(DEPTH_AXIS, dims_product(pool, &taps)), &taps);
    lines.start = expr_substitute(read->args[1], &(Dims){3, {pixel.at[0], zero, zero}}, NULL);
    lines.advance = tap.at[SPATIAL];
    Expr *stride = input->at[1];
    for (int i = SPATIAL - 1; i >= 0; stride = expr_mul(stride, input->at[2 + i--])) {
        Expr *first = expr_sub(expr_mul(pixel.at[1 + i], expr_index(pool, window->stride[i])),
                               expr_index(pool, window->padding[i]));
        Expr *further = expr_mul(tap.at[i], expr_index(pool, window->dilation[i]));
        lines.start = expr_add(lines.start, expr_mul(first, stride));
        lines.advance = expr_add(lines.advance, expr_mul(further, stride));
        if (expr_is(expr_within(expr_add(first, further), input->at[2 + i]), true))
            continue;
        dims_push(&lines.first_pixel, first);
        dims_push(&lines.tap, further);
        dims_push(&lines.image, input->at[2 + i]);
    }
    return lines;
}

static Lines filter_lines(const Kernel *kernel) {
    Expr *count = kernel->domain.at[AXIS_COLUMN], *depth = node_depth(kernel->anchor);
    return (Lines){kernel->ports.items[1].value->node, count, expr_mul(expr_axis(LINE_AXIS, count), depth),
                   .advance = expr_axis(DEPTH_AXIS, depth)};
}

static int lines_per_thread(int tile_lines, int threads) {
    return tile_lines * (STEP / TILE_VECTOR) / threads;
}

// `name` is "row" or "column". Whatever does not depend on the depth is worked out once.
static void locate_lines(Emitter *emitter, const Lines *lines, const char *name, int tile_lines,
                         int threads) {
    int own = lines_per_thread(tile_lines, threads);
    LINE(emitter, "%s %s_places[%d][%d];", emitter->index_type, name, own, 1 + lines->image.rank);
    open_unrolled(emitter, "k", own, 1U << LINE_AXIS);
    const char *line = FORMAT(emitter, "first_%s + tile.%s_to_copy(k)", name, name);
    LINE(emitter, "%s i%d = %s;", emitter->index_type, LINE_AXIS,
         clamped_line(emitter, line, lines->count, tile_lines));
    for (int i = 0; i <= lines->image.rank; i++)
        LINE(emitter, "%s_places[k][%d] = %s;", name, i,
             emit_scalar(emitter, i ? lines->first_pixel.at[i - 1] : lines->start));
    close_scope(emitter);
}

static void copy_lines(Emitter *emitter, const Lines *lines, const char *name, int tile_lines,
                       const Staging *staging) {
    Text wanted = text_create(emitter->arena);
    text_print(&wanted, "%s", staging->depth % STEP ? FORMAT(emitter, "depth < %d", staging->depth) : "true");
    for (int i = 0; i < lines->image.rank; i++)
        text_print(&wanted, " && (u%s)(%s_places[k][%d] + %s) < %s", emitter->index_type, name, 1 + i,
                   emit_scalar(emitter, lines->tap.at[i]), emit_scalar(emitter, lines->image.at[i]));
    const char *advance = emit_scalar(emitter, lines->advance);
    open_unrolled(emitter, "k", lines_per_thread(tile_lines, staging->threads), 0);
    LINE(emitter, "bool wanted = %s;", wanted.data);
    LINE(emitter, "stage.copy_%s(k, %s + (wanted ? %s_places[k][0] + %s : 0), wanted);", name,
         buffer_name(emitter, lines->node), name, advance);
    close_scope(emitter);
}

// The rows of a tile run on from one image into the next.
static Kernel *with_images_joined(Arena *arena, const Kernel *kernel) {
    Kernel *joined = NEW(arena, Kernel);
    *joined = kernel_copy(arena, kernel);
    Dims pixels = dims_slice(&kernel->domain, AXIS_BATCH, AXIS_COLUMN);
    ExprPool *pool = pixels.at[0]->pool;
    Dims domain = {3, {expr_index(pool, 1), dims_product(pool, &pixels), kernel->domain.at[AXIS_COLUMN]}};
    Dims indices = dims_unflatten(expr_axis(AXIS_ROW, domain.at[AXIS_ROW]), &pixels);
    dims_push(&indices, expr_axis(AXIS_COLUMN, domain.at[AXIS_COLUMN]));
    kernel_substitute(joined, &domain, domain.rank, &indices);
    return joined;
}

void emit_staged_product(Emitter *emitter) {
    const Node *node = emitter->kernel->anchor;
    bool convolves = node->kind == NODE_CONVOLUTION;
    const Kernel *kernel = emitter->kernel =
        convolves ? with_images_joined(emitter->arena, emitter->kernel) : emitter->kernel;
    Lines rows = convolves ? window_lines(kernel) : matrix_lines(&kernel->ports.items[0], AXIS_COLUMN);
    Lines columns = convolves ? filter_lines(kernel) : matrix_lines(&kernel->ports.items[1], AXIS_ROW);
    Staging staging = choose_staging(kernel, (int)node_depth(node)->integer);
    ProductTile tile = staging.tile;

    begin_function(emitter);
    emitter->lanes = TILE_VECTOR;
    emitter->resident_blocks = resident_blocks(&staging);
    if (indices_fit_narrow(kernel, &kernel->domain) && fits_narrow(rows.start) && fits_narrow(rows.advance) &&
        fits_narrow(columns.start))
        emitter->index_type = "int32_t";
    LINE(emitter, "uint32_t task = blockIdx.x;");
    define_tile_corner(emitter, tile);
    LINE(emitter, "BlockTile<%d, %d, %d> tile = {};", tile.columns, staging.steps, staging.stages);
    locate_lines(emitter, &rows, "row", tile.rows, staging.threads);
    locate_lines(emitter, &columns, "column", tile.columns, staging.threads);
    await_earlier_kernels(emitter);
    prefetch_for_epilogue(emitter, tile);
    LINE(emitter, "tile.multiply([&](auto &stage, uint32_t depth) {");
    open_scope(emitter, 1U << DEPTH_AXIS);
    LINE(emitter, "int i%d = depth;", DEPTH_AXIS);
    copy_lines(emitter, &rows, "row", tile.rows, &staging);
    copy_lines(emitter, &columns, "column", tile.columns, &staging);
    close_scope_then(emitter, ");");
    emit_tile_epilogue(emitter, tile);
    end_gpu_kernel(emitter, (Block){staging.threads, WARP, 1}, tile_count(kernel, tile),
                   support_code(emitter, tile.columns));
}
