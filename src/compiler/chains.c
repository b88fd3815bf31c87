// A chain pays where a large result is made and read with little arithmetic, as between the pointwise and the
// depthwise convolutions of a mobile network.
#include "compiler/chains.h"

#include "package/chains.h"
#include "package/winograd.h"
#include "runtime/plan.h"

// A smaller result stays in cache anyway.
enum { LEAST_HANDED_BYTES = 256 * 1024 };

static int64_t example_bytes(const Node *node, Dtype dtype) {
    return dims_example_product(node->graph->pool, &node->sizes) * dtype_bytes(dtype);
}

static int64_t weight_bytes(const Kernel *kernel) {
    return example_bytes(kernel->anchor->operands[1], kernel->anchor->dtype);
}

// Bands of a convolution are lines of a flat image, which must not cut Winograd's tiles.
static bool has_bands(const Node *routine) {
    if (routine->kind == NODE_MATMUL)
        return routine->sizes.rank == 2;
    if (routine->kind != NODE_CONVOLUTION)
        return false;
    Expr *const *filter = routine->operands[1]->sizes.at;
    return !routine->window.transposed && expr_is(routine->sizes.at[2], 1) &&
           expr_is(routine->operands[0]->sizes.at[2], 1) && expr_is(filter[3], 1) &&
           !routine->window.padding[0] && filter[2]->high < WINOGRAD_CHANNELS;
}

// The steps of a chain run all at once, so none may overwrite what was there before.
static bool can_be_link(const Program *program, const Kernel *kernel, int index) {
    const ProgramStep *step = &program->steps.items[index];
    if (!kernel->anchor || kernel->constant || !has_bands(kernel->anchor) ||
        step->writes.count + step->reads.count > MOST_CHAIN_STEP_BUFFERS)
        return false;
    for (int i = 0; i < step->writes.count; i++) {
        const ProgramBuffer *buffer = &program->buffers.items[program->words.items[step->writes.first + i]];
        if (buffer->storage == STORAGE_INPUT || buffer->first_step != index)
            return false;
    }
    return true;
}

static Expr *dense_offset(const Dims *domain) {
    Dims axes = dims_axes(domain);
    return dims_flatten(domain->at[0]->pool, &axes, domain);
}

static int count_reads(const Schedule *schedule, const Kernel *kernel, const Buffer *buffer) {
    int reads = 0;
    NodeList sources = kernel_sources(kernel);
    FOR_EACH (source, sources)
        reads += schedule->values[(*source)->id].buffer == buffer;
    return reads;
}

// Whether all that `maker` stores is dense rows, which are the first operand of `reader` and nothing else.
static bool hands_on(const Program *program, const Schedule *schedule, int index, const Kernel *maker,
                     const Kernel *reader) {
    const Port *port = &reader->ports.items[0];
    const Expr *read = port_direct_read(port);
    const Stage *stage = read ? kernel_stage(maker, read->node) : NULL;
    const ProgramStep *step = &program->steps.items[index];
    if (!stage || !stage->stored || step->writes.count != 1)
        return false;
    const ProgramBuffer *buffer = &program->buffers.items[program->words.items[step->writes.first]];
    ExprPool *pool = schedule->graph->pool;
    return buffer->storage == STORAGE_SCRATCH && buffer->last_step == index + 1 &&
           count_reads(schedule, reader, schedule->values[read->node->id].buffer) == 1 &&
           read->dtype == maker->anchor->dtype && stage->offset == dense_offset(&maker->domain) &&
           read->args[1] == dense_offset(&port->domain) &&
           port->domain.at[AXIS_COLUMN] == maker->domain.at[AXIS_COLUMN] &&
           dims_product(pool, &port->domain) == dims_product(pool, &maker->domain) &&
           example_bytes(read->node, read->dtype) >= LEAST_HANDED_BYTES;
}

// Whatever else the steps touch must outlast the chain. What they hand on is in memory only if they run
// apart.
static void keep_buffers(Program *program, int first, int last) {
    int32_t handed = NO_BUFFER;
    for (int index = first; index < last; index++) {
        const ProgramStep *step = &program->steps.items[index];
        const int32_t *words = program->words.items + step->reads.first;
        for (int i = 0; i < step->reads.count; i++) {
            ProgramBuffer *buffer = &program->buffers.items[words[i]];
            if (words[i] != handed && buffer->last_step < last)
                buffer->last_step = last;
        }
        handed = program->words.items[step->writes.first];
    }
}

void mark_chains(Program *program, const Schedule *schedule, const int *step_kernels) {
    for (int first = 0, last = 0; first < program->steps.count; first = ++last) {
        const Kernel *maker = schedule->kernels.items[step_kernels[first]];
        if (!can_be_link(program, maker, first))
            continue;
        int64_t weights = weight_bytes(maker);
        for (; last + 1 < program->steps.count && last + 1 - first < MOST_CHAIN_STEPS; last++) {
            const Kernel *reader = schedule->kernels.items[step_kernels[last + 1]];
            if (!can_be_link(program, reader, last + 1) || !hands_on(program, schedule, last, maker, reader))
                break;
            weights += weight_bytes(reader);
            if (weights > MOST_CHAIN_WEIGHT_BYTES)
                break;
            maker = reader;
        }
        program->steps.items[first].chained = last - first;
        keep_buffers(program, first, last);
    }
}
