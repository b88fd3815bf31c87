// Routines have the layout that suits them, such as channels-last for a convolution. Every other node
// lies the way its main source does, so that a layout carries through a whole chain without a copy.
#include "ir/gradients.h"
#include "schedule/steps.h"

// How far an offset moves for the first step along an axis, at the example sizes. Never negative.
static int64_t example_stride(Expr *offset, const Dims *domain, int axis) {
    if (!(offset->axes & 1U << axis))
        return 0;
    Expr *step = expr_stride(offset, axis);
    if (!step) {
        // Several steps, in case the axis is divided (upsampling) or clamped at its start (padding).
        enum { STEPS = 4 };
        Dims point = {0};
        for (int i = 0; i < domain->rank; i++)
            dims_push(&point, expr_index(offset->pool, i == axis ? STEPS : 0));
        int64_t distance = expr_example(expr_substitute(offset, &point, NULL)) - expr_example(offset);
        // An axis that picks its elements by looking them up is best kept outside.
        return distance ? (distance < 0 ? -distance : distance) / STEPS : INT64_MAX;
    }
    return expr_example(step) < 0 ? -expr_example(step) : expr_example(step);
}

void sort_by_stride(int *axes, int count, Expr *offset, const Dims *domain) {
    int64_t strides[BRAZE_MAX_RANK];
    for (int i = 0; i < count; i++) {
        int axis = axes[i];
        int64_t stride = example_stride(offset, domain, axis);
        int place = i;
        for (; place > 0 && strides[place - 1] < stride; place--) {
            axes[place] = axes[place - 1];
            strides[place] = strides[place - 1];
        }
        axes[place] = axis;
        strides[place] = stride;
    }
}

// The offset of the read that uses the most axes, preferring one that we laid out ourselves.
static Expr *main_read(const Schedule *schedule, const Node *node) {
    ExprList expressions = expr_parts(lower_loads(schedule, node->loop.body));
    Expr *best = NULL;
    int best_score = 0;
    FOR_EACH (at, expressions) {
        const Expr *read = *at;
        if (read->op != OP_READ)
            continue;
        int score = 4 * __builtin_popcount(read->args[1]->axes) + 2 * !(read->args[1]->uses & USES_MEMORY) +
                    !read->node->pinned;
        if (score > best_score) {
            best = read->args[1];
            best_score = score;
        }
    }
    return best;
}

static void move_dimension(int *order, int from, int to) {
    for (int step = from < to ? 1 : -1; from != to; from += step) {
        int moved = order[from];
        order[from] = order[from + step];
        order[from + step] = moved;
    }
}

static void move_lines_inside(int *axes, int count, Expr *offset) {
    for (int i = 0; i < count - 1; i++)
        if (offset_steps_by_one(offset, axes[i])) {
            move_dimension(axes, i, count - 1);
            return;
        }
}

// Reorders the dimensions that the main read moves along. The others keep their places. A read that looks its
// elements up counts only if it takes whole lines, as when a channels-last image is resampled.
static void follow_main_read(const Schedule *schedule, const Node *node, int *order) {
    Expr *offset = main_read(schedule, node);
    if (!offset)
        return;
    int axes[BRAZE_MAX_RANK];
    int places[BRAZE_MAX_RANK];
    int dimension_of[BRAZE_MAX_RANK];
    int count = 0;
    uint32_t left = offset->axes;
    for (int i = 0; i < node->sizes.rank; i++) {
        uint32_t used = node->loop.index.at[i]->axes;
        if (__builtin_popcount(used) != 1 || !(used & left))
            continue;
        left &= ~used;
        axes[count] = __builtin_ctz(used);
        dimension_of[axes[count]] = places[count] = i;
        count++;
    }
    if (offset->uses & USES_MEMORY)
        move_lines_inside(axes, count, offset);
    else
        sort_by_stride(axes, count, offset, &node->loop.domain);
    for (int i = 0; i < count; i++)
        order[places[i]] = dimension_of[axes[i]];
}

// The heads of one position are to lie side by side, as the next matmul wants them.
static bool is_made_of_heads(const Node *node) {
    if (node->kind == NODE_RESULT)
        return node->number == ROLE_KEY_GRADIENT || node->number == ROLE_VALUE_GRADIENT;
    return node->kind == NODE_ATTENTION || node_is_training_attention(node);
}

// A matmul reads a matrix either way round, so making one need not transpose its source. A library wants its
// lines aligned, and a generated one wants them along the depth.
static bool is_best_transposed(const Schedule *schedule, const Node *node, const Node *reader) {
    enum { LINE_BYTES = 16 };
    if (reader->kind != NODE_MATMUL || node->kind != NODE_MAP)
        return false;
    if (reader->generated)
        return node == reader->operands[1];
    int rows = node->sizes.rank - 2;
    Expr *offset = main_read(schedule, node);
    Expr *unit = expr_index(node->graph->pool, LINE_BYTES / dtype_bytes(node->dtype));
    return offset && example_stride(offset, &node->loop.domain, rows) == 1 &&
           example_stride(offset, &node->loop.domain, rows + 1) > 1 &&
           (!reader->library || expr_exact_quotient(node->sizes.at[rows], unit));
}

// `reader` is the routine that has the node as an operand, or NULL.
static Dims choose_strides(const Schedule *schedule, const Node *node, const Node *reader) {
    int rank = node->sizes.rank;
    int order[BRAZE_MAX_RANK];
    for (int i = 0; i < BRAZE_MAX_RANK; i++)
        order[i] = i;
    if (node_has_window(reader ? reader : node))
        move_dimension(order, 1, rank - 1);
    else if (is_made_of_heads(node) && rank > 3)
        move_dimension(order, rank - 2, 1);
    else if (node_has_loop(node) && !reader)
        follow_main_read(schedule, node, order);
    else if (reader && is_best_transposed(schedule, node, reader))
        move_dimension(order, rank - 2, rank - 1);
    return dims_strides_in_order(&node->sizes, order);
}

static bool has_stride(const Port *port, int axis, Expr *stride) {
    return expr_is(port->domain.at[axis], 1) || expr_stride(port->value->args[1], axis) == stride;
}

// Whether the matrices run along `inner`, with lines that do not overlap.
static bool lies_along(const Port *port, int inner, int outer) {
    Expr *between = expr_stride(port->value->args[1], outer);
    return has_stride(port, inner, expr_index(between->pool, 1)) &&
           (expr_is(port->domain.at[outer], 1) || expr_known_at_most(port->domain.at[inner], between));
}

// The layouts of package/gpu_steps.h.
static bool suits_library(const Node *routine, const Port *port) {
    if (!port_direct_read(port) || port->value->args[1]->uses & USES_MEMORY)
        return false;
    Expr *const *extents = port->domain.at;
    Expr *one = expr_index(port->value->pool, 1);
    if (routine->kind == NODE_ATTENTION || node_is_training_attention(routine))
        return has_stride(port, AXIS_COLUMN, one);
    if (node_has_window(routine))
        return has_stride(port, AXIS_COLUMN, one) && has_stride(port, AXIS_ROW, extents[AXIS_COLUMN]) &&
               has_stride(port, AXIS_BATCH, expr_mul(extents[AXIS_ROW], extents[AXIS_COLUMN]));
    const Expr *between = expr_stride(port->value->args[1], AXIS_BATCH);
    return between && !between->axes && between->low >= 0 &&
           (lies_along(port, AXIS_COLUMN, AXIS_ROW) || lies_along(port, AXIS_ROW, AXIS_COLUMN));
}

// Both operands lie along the depth. In a shallow one each warp computes the prologue of its rows, which only
// a narrow result can afford.
static bool suits_generated_matmul(const Node *routine, const Port *port, int operand) {
    enum { FEW_COLUMNS = 64 };
    if (operand == 1)
        return port_vector_read(port, AXIS_ROW);
    return port_vector_read(port, AXIS_COLUMN) ||
           (!routine->staged && routine->sizes.at[routine->sizes.rank - 1]->high <= FEW_COLUMNS);
}

static bool suits_routine(const Node *routine, const Port *port, int operand) {
    if (routine->generated && routine->kind == NODE_MATMUL)
        return suits_generated_matmul(routine, port, operand);
    if (routine->reads_int8 && operand == 0 && !port_vector_read(port, AXIS_COLUMN))
        return false;
    if (routine->generated)
        return suits_library(routine, port) && port_vector_read(port, AXIS_COLUMN);
    if (routine->library)
        return port->compact.read || suits_library(routine, port);
    return port_direct_read(port) || port->compact.read || reads_are_contiguous(port->value, AXIS_COLUMN) ||
           reads_are_contiguous(port->value, AXIS_ROW) ||
           (routine->kind == NODE_MATMUL && port_in_runs(port).value);
}

// A prologue that the routine cannot take, or only by gathering, becomes a tensor in memory instead. A
// generated one takes only one layout, so it overrules an earlier reader's choice.
static void settle_prologues(Schedule *schedule, const Node *routine) {
    for (int i = 0; i < routine->operand_count; i++) {
        const Node *operand = routine->operands[i];
        Value *value = &schedule->values[operand->id];
        Port port = port_create(schedule, routine, i);
        if ((!value->is_virtual && !routine->generated) || suits_routine(routine, &port, i))
            continue;
        value->is_virtual = false;
        value->strides = choose_strides(schedule, operand, routine);
    }
}

void choose_layouts(Schedule *schedule) {
    const Graph *graph = schedule->graph;
    Value *values = schedule->values;
    // A scatter lies in its base's memory, so a fixed layout passes back along the chain.
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        values[id].is_virtual = node->prologue;
        if (node->pinned)
            values[id].strides = node->strides;
        if (node->kind == NODE_SCATTER)
            values[node->operands[0]->id].strides = values[id].strides;
    }
    FOR_EACH (at, graph->nodes) {
        const Node *node = *at;
        Value *value = &values[node->id];
        if (node_is_routine(node))
            settle_prologues(schedule, node);
        if (value->strides.rank || value->is_virtual)
            continue;
        const Node *base = node->kind == NODE_SCATTER ? node->operands[0] : NULL;
        value->strides = base && base->kind != NODE_EMPTY ? values[base->id].strides
                                                          : choose_strides(schedule, node, NULL);
        if (base)
            values[base->id].strides = value->strides;
    }
}
