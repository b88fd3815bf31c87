#include "ir/check.h"

#include "ir/flow.h"
#include "ir/gradients.h"
#include "ir/print.h"

typedef struct Checker {
    const Graph *graph;
    const Node *node;
    bool late_symbols_defined;
    const Marks **marks;
} Checker;

static _Noreturn void fail(const Checker *checker, const char *problem) {
    const Node *node = checker->node;
    const Origin *origin = node->origin;
    braze_status status;
    status_set(&status, BRAZE_INTERNAL_ERROR, "internal error: %s %%%d, from %s at %s: %s",
               node_kind_name(node->kind), node->id, origin && origin->name ? origin->name : "no operator",
               origin && origin->source ? origin->source : "an unknown line", problem);
    status.call = origin ? origin->call : -1;
    arena_rethrow(checker->graph->arena, &status);
}

#define REQUIRE(condition, problem) ((condition) ? (void)0 : fail(checker, problem))

// Different symbols may stand for one size, so only a certain difference counts.
static bool may_be_equal(const Expr *a, const Expr *b) {
    return a->low <= b->high && b->low <= a->high;
}

static bool leading_sizes_agree(const Dims *a, const Dims *b, int count) {
    for (int i = 0; i < count; i++)
        if (!may_be_equal(a->at[i], b->at[i]))
            return false;
    return true;
}

static bool sizes_agree(const Dims *a, const Dims *b) {
    return a->rank == b->rank && leading_sizes_agree(a, b, a->rank);
}

// `back` is 1 for the last dimension.
static const Expr *trailing_size(const Node *node, int back) {
    return node->sizes.at[node->sizes.rank - back];
}

static bool belongs(const Graph *graph, const Node *node) {
    return node && node->id >= 0 && node->id < graph->nodes.count && graph->nodes.items[node->id] == node;
}

static void check_source(const Checker *checker, const Node *source) {
    REQUIRE(belongs(checker->graph, source), "it reads a node of another graph");
    REQUIRE(source->id < checker->node->id, "it reads a node that comes after it");
}

static void check_symbols(const Checker *checker, const Expr *expr) {
    REQUIRE(checker->late_symbols_defined || !(expr->uses & USES_LATE_SYMBOL),
            "it uses a late symbol before any call defines one");
}

static void check_invariant(const Checker *checker, const Expr *expr, Dtype dtype) {
    REQUIRE(expr && expr->dtype == dtype, "a size, stride or scale has the wrong type");
    REQUIRE(!expr->axes && !(expr->uses & (USES_MEMORY | USES_CHECK)),
            "a size, stride or scale depends on an axis or on memory");
    check_symbols(checker, expr);
}

static void check_sizes(const Checker *checker, const Dims *sizes) {
    REQUIRE(sizes->rank >= 0 && sizes->rank <= BRAZE_MAX_RANK, "a rank is out of range");
    for (int i = 0; i < sizes->rank; i++) {
        check_invariant(checker, sizes->at[i], DTYPE_INDEX);
        REQUIRE(sizes->at[i]->high >= 0, "a size or stride is negative");
    }
}

static void check_layout(const Checker *checker, const Dims *sizes, const Dims *strides) {
    check_sizes(checker, sizes);
    check_sizes(checker, strides);
    REQUIRE(sizes->rank == strides->rank, "its sizes and strides differ in rank");
}

static void check_expression(const Checker *checker, const Expr *expr) {
    const Dims *domain = &checker->node->loop.domain;
    check_symbols(checker, expr);
    if (op_is_scalar(expr->op)) {
        Dtype operand = expr->args[0]->dtype;
        REQUIRE(op_accepts(expr->op, operand), "an operation does not take its operands' type");
        for (int i = 0; i < expr->count; i++)
            REQUIRE(expr->args[i]->dtype == operand, "an operation's operands differ in type");
    } else if (expr->op == OP_AXIS) {
        REQUIRE(expr->integer < domain->rank, "it uses an axis that its domain lacks");
        REQUIRE(may_be_equal(expr->args[0], domain->at[expr->integer]),
                "it uses an axis whose extent is not its domain's");
    } else if (expr->op == OP_LOAD) {
        const Node *source = expr->node;
        check_source(checker, source);
        REQUIRE(source->kind != NODE_EXTERN && source->dtype != DTYPE_OPAQUE,
                "it loads from a node that has no elements");
        REQUIRE(expr->dtype == source->dtype, "a load's type is not its source's");
        REQUIRE(expr->count == 1 + source->sizes.rank, "a load's rank is not its source's");
        for (int i = 0; i < expr->count; i++)
            REQUIRE(expr->args[i]->dtype == (i ? DTYPE_INDEX : DTYPE_BOOL),
                    "a load's guard or index has the wrong type");
    }
    REQUIRE(expr->op != OP_READ, "it reads memory before there is a schedule");
}

static void check_loop(const Checker *checker) {
    const Node *node = checker->node;
    const Loop *loop = &node->loop;
    bool is_scatter = node->kind == NODE_SCATTER;
    check_sizes(checker, &loop->domain);
    REQUIRE(loop->parallel >= 0 && loop->parallel <= loop->domain.rank, "its domain lacks a parallel axis");
    REQUIRE(loop->body && loop->body->dtype == node->dtype, "its body's type is not its own");
    REQUIRE(loop->index.rank == node->sizes.rank, "its index's rank is not its own");
    for (int i = 0; i < loop->index.rank; i++)
        REQUIRE(loop->index.at[i] && loop->index.at[i]->dtype == DTYPE_INDEX, "its index has the wrong type");
    REQUIRE(!loop->guard || loop->guard->dtype == DTYPE_BOOL, "its guard is not a bool");
    REQUIRE(is_scatter || (!loop->overwrite && (!loop->guard || expr_is(loop->guard, true))),
            "only a scatter may have a guard or overwrite");
    REQUIRE(node->operand_count == is_scatter, "it has the wrong number of operands");

    if (node->kind != NODE_MAP && !loop->overwrite) {
        Op op = loop->combine;
        bool is_allowed = op == OP_ADD || op == OP_MUL || op == OP_MIN || op == OP_MAX ||
                          (op == OP_LOGADDEXP && node->kind == NODE_SCAN);
        REQUIRE(is_allowed && op_accepts(op, node->dtype), "it cannot combine values of its type that way");
    }
    if (is_scatter)
        REQUIRE(node->operands[0]->dtype == node->dtype &&
                    sizes_agree(&node->operands[0]->sizes, &node->sizes),
                "its type or sizes are not its base's");
    else if (node->kind == NODE_SCAN)
        REQUIRE(loop->domain.rank == node->sizes.rank && loop->parallel == loop->domain.rank - 1,
                "it does not run along one axis");
    else
        REQUIRE(loop->parallel == node->sizes.rank &&
                    leading_sizes_agree(&loop->domain, &node->sizes, loop->parallel) &&
                    (node->kind == NODE_REDUCE || loop->parallel == loop->domain.rank),
                "its sizes are not those of its parallel axes");

    ExprList expressions = node_expressions(node);
    FOR_EACH (expr, expressions)
        check_expression(checker, *expr);
}

static void check_sort(const Checker *checker) {
    const Node *node = checker->node;
    REQUIRE(node->operand_count == 1, "it has the wrong number of operands");
    const Node *keys = node->operands[0];
    REQUIRE(node->dtype == DTYPE_I64 && keys->dtype == DTYPE_I64, "its keys or positions are not int64");
    REQUIRE(node->sizes.rank >= 1 && node->sizes.rank == keys->sizes.rank &&
                leading_sizes_agree(&node->sizes, &keys->sizes, node->sizes.rank - 1) &&
                trailing_size(node, 1)->low <= trailing_size(keys, 1)->high,
            "its sizes do not fit its keys'");
}

static void check_float_operands(const Checker *checker, int count, int optional) {
    Dtype arithmetic =
        checker->node->library ? dtype_for_arithmetic(checker->node->dtype) : checker->node->dtype;
    const Node *node = checker->node;
    REQUIRE(node->operand_count >= count && node->operand_count <= count + optional,
            "it has the wrong number of operands");
    for (int i = 0; i < node->operand_count; i++)
        REQUIRE(dtype_is_float(node->operands[i]->dtype) &&
                    (i >= count || dtype_for_arithmetic(node->operands[i]->dtype) == arithmetic),
                "an operand has the wrong type");
}

// The first `count` operands are matrices with the node's batch sizes.
static void check_batches(const Checker *checker, int count) {
    const Dims *sizes = &checker->node->sizes;
    REQUIRE(sizes->rank >= 2, "it is not a batch of matrices");
    for (int i = 0; i < count; i++) {
        const Dims *operand = &checker->node->operands[i]->sizes;
        REQUIRE(operand->rank == sizes->rank && leading_sizes_agree(operand, sizes, sizes->rank - 2),
                "its operands' batch sizes differ");
    }
}

static void check_matmul(const Checker *checker) {
    const Node *node = checker->node;
    check_float_operands(checker, 2, node->library);
    check_batches(checker, 2);
    const Node *left = node->operands[0], *right = node->operands[1];
    REQUIRE(may_be_equal(trailing_size(node, 2), trailing_size(left, 2)) &&
                may_be_equal(trailing_size(left, 1), trailing_size(right, 2)) &&
                may_be_equal(trailing_size(node, 1), trailing_size(right, 1)),
            "its matrices' sizes do not fit together");
}

static void check_convolution(const Checker *checker) {
    const Node *node = checker->node;
    check_float_operands(checker, 2, 0);
    const Dims *input = &node->operands[0]->sizes, *weights = &node->operands[1]->sizes;
    REQUIRE(node->sizes.rank == 5 && input->rank == 5 && leading_sizes_agree(input, &node->sizes, 1),
            "its input or result is not [images, channels, d, h, w]");
    for (int i = 0; i < 3; i++)
        REQUIRE(node->window.stride[i] > 0 && node->window.dilation[i] > 0,
                "a stride or dilation is not positive");
    REQUIRE(weights->rank == 6 && may_be_equal(expr_mul(weights->at[0], weights->at[1]), node->sizes.at[1]) &&
                may_be_equal(expr_mul(weights->at[0], weights->at[2]), input->at[1]),
            "its weights do not fit its channels");
}

static void check_attention(const Checker *checker) {
    const Node *node = checker->node;
    check_float_operands(checker, 3, 1);
    check_batches(checker, node->operand_count);
    check_invariant(checker, node->scale, DTYPE_F64);
    const Node *query = node->operands[0], *key = node->operands[1], *value = node->operands[2];
    REQUIRE(may_be_equal(trailing_size(query, 1), trailing_size(key, 1)) &&
                may_be_equal(trailing_size(key, 2), trailing_size(value, 2)) &&
                may_be_equal(trailing_size(node, 2), trailing_size(query, 2)) &&
                may_be_equal(trailing_size(node, 1), trailing_size(value, 1)),
            "its matrices' sizes do not fit together");
    if (node->operand_count == 4)
        REQUIRE(may_be_equal(trailing_size(node->operands[3], 2), trailing_size(query, 2)) &&
                    may_be_equal(trailing_size(node->operands[3], 1), trailing_size(key, 2)),
                "its mask is not [queries, keys]");
}

static void check_training_attention(const Checker *checker) {
    const Node *node = checker->node;
    REQUIRE(node->operand_count == __builtin_popcount((unsigned)node->number) && node->operand_count >= 4,
            "its operands are not those of its roles");
    check_batches(checker, 3);
    check_invariant(checker, node->scale, DTYPE_F64);
    Attention attention = attention_of(node);
    REQUIRE(!node->dropout == !attention.operands[ROLE_SEED], "its dropout and its seed do not go together");
    for (int role = 0; role < ROLE_COUNT; role++) {
        Dtype dtype = role == ROLE_SEED        ? DTYPE_I64
                      : role == ROLE_LOGSUMEXP ? dtype_for_arithmetic(node->dtype)
                                               : node->dtype;
        REQUIRE(!attention.operands[role] || role == ROLE_MASK || attention.operands[role]->dtype == dtype,
                "an operand has the wrong type");
    }
}

static void check_weight_gradient(const Checker *checker) {
    const Node *node = checker->node;
    check_float_operands(checker, 2, 0);
    const Dims *input = &node->operands[0]->sizes, *gradient = &node->operands[1]->sizes;
    REQUIRE(node->sizes.rank == 5 && input->rank == 5 && gradient->rank == 5 &&
                leading_sizes_agree(input, gradient, 1) && may_be_equal(gradient->at[1], node->sizes.at[0]),
            "its images do not fit its weights");
}

static void check_result(const Checker *checker) {
    const Node *node = checker->node;
    REQUIRE(node->operand_count == 1, "it has the wrong number of operands");
    const Node *source = node->operands[0];
    if (source->kind == NODE_EXTERN)
        REQUIRE(node->pinned && node->number >= 0 && node->number < source->result_count,
                "it is not a pinned result of its call");
    else if (node_is_training_attention(source))
        REQUIRE(node->number > (int)attention_own_role(source) && node->number < ROLE_COUNT,
                "it is not a result of its attention");
    else
        REQUIRE(source->kind == NODE_ATTENTION && node->dtype == dtype_for_arithmetic(source->dtype) &&
                    node->sizes.rank == source->sizes.rank - 1 &&
                    leading_sizes_agree(&node->sizes, &source->sizes, node->sizes.rank),
                "it is neither a call's result nor an attention's logsumexp");
}

static void check_action(const Checker *checker) {
    const Node *node = checker->node;
    const Marks *marks = checker->marks[node->id];
    Action action = node->action;
    if (action == ACTION_READ || action == ACTION_IF || action == ACTION_WHILE)
        REQUIRE(node->operand_count == 1 && !node->operands[0]->sizes.rank &&
                    dtype_bytes(node->operands[0]->dtype) == (action == ACTION_READ ? 8 : 1),
                "it does not read one number");
    if (action == ACTION_READ)
        REQUIRE(node->number >= 0 && node->number < checker->graph->pool->symbols.count &&
                    checker->graph->pool->symbols.items[node->number].late,
                "it does not set a late symbol");
    int values = action == ACTION_ELSE || action == ACTION_END_IF ? marks->last->result_count
                 : action == ACTION_REPEAT ? marks->first->result_count + node->result_count
                 : action == ACTION_LOOP   ? node->result_count
                                           : -1;
    REQUIRE(values < 0 || node->operand_count == values, "it has the wrong number of operands");
    REQUIRE(!node->result_count || action <= ACTION_OPERATOR || (values >= 0 && action != ACTION_ELSE),
            "it cannot have results");
}

static void check_node(Checker *checker) {
    const Node *node = checker->node;
    const NodeList *inputs = &checker->graph->inputs;
    for (int i = 0; i < node->operand_count; i++) {
        check_source(checker, node->operands[i]);
        REQUIRE(node->kind == NODE_RESULT || node->operands[i]->kind != NODE_EXTERN, "it reads a call");
        REQUIRE(node->kind != NODE_EXTERN || node->operands[i]->pinned, "an operand is not pinned");
    }
    if (node->kind == NODE_EXTERN) {
        check_action(checker);
        checker->late_symbols_defined |= node->defines_symbols;
        return;
    }
    REQUIRE(node->dtype != DTYPE_INDEX, "no tensor holds indices");
    REQUIRE(node->dtype != DTYPE_OPAQUE || node->kind == NODE_INPUT || node->kind == NODE_RESULT,
            "only the host makes opaque tensors");
    check_layout(checker, &node->sizes, node->pinned ? &node->strides : &node->sizes);

    if (node->kind == NODE_INPUT)
        REQUIRE(node->pinned && node->number >= 0 && node->number < inputs->count &&
                    inputs->items[node->number] == node,
                "it is not the graph's pinned input of that number");
    else if (node_has_loop(node))
        check_loop(checker);
    else if (node->kind == NODE_SORT)
        check_sort(checker);
    else if (node->kind == NODE_MATMUL)
        check_matmul(checker);
    else if (node->kind == NODE_CONVOLUTION)
        check_convolution(checker);
    else if (node->kind == NODE_ATTENTION)
        check_attention(checker);
    else if (node_is_training_attention(node))
        check_training_attention(checker);
    else if (node->kind == NODE_WEIGHT_GRADIENT)
        check_weight_gradient(checker);
    else if (node->kind == NODE_RESULT)
        check_result(checker);
}

static void check_leaves_graph(Checker *checker, const Node *node) {
    checker->node = node;
    REQUIRE(belongs(checker->graph, node), "it leaves a graph that it is not part of");
    REQUIRE(node->pinned && node->kind != NODE_EXTERN, "it leaves the graph without being pinned");
}

void graph_check(const Graph *graph) {
    Checker *checker = &(Checker){.graph = graph, .marks = graph_marks(graph)};
    for (int i = 0; i < graph->nodes.count; i++) {
        checker->node = graph->nodes.items[i];
        REQUIRE(checker->node->id == i && checker->node->graph == graph, "it is out of place");
        check_node(checker);
    }
    FOR_EACH (output, graph->outputs) {
        check_leaves_graph(checker, output->node);
        if (output->is_view) {
            check_layout(checker, &output->sizes, &output->strides);
            check_invariant(checker, output->offset, DTYPE_INDEX);
        }
    }
    bool *mutated = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
    FOR_EACH (mutation, graph->mutations) {
        const Node *input = mutation->input, *value = mutation->value;
        check_leaves_graph(checker, value);
        REQUIRE(belongs(graph, input) && input->kind == NODE_INPUT, "it replaces a node that is no input");
        REQUIRE(!mutated[input->id], "it replaces an input that is already replaced");
        REQUIRE(value->dtype == input->dtype && sizes_agree(&value->sizes, &input->sizes) &&
                    sizes_agree(&value->strides, &input->strides),
                "it replaces an input of another type or layout");
        mutated[input->id] = true;
    }
}
