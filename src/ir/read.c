// The lines of the text form.
#include "ir/flow.h"
#include "ir/gradients.h"
#include "ir/print.h"
#include "ir/read_internal.h"

#include <limits.h>
#include <string.h>

static void read_symbol(Scanner *scanner) {
    ExprPool *pool = scanner->graph->pool;
    if (read_numbered(scanner, 's') != pool->symbols.count)
        scanner_expected(scanner, arena_format(pool->arena, "s%d", pool->symbols.count));
    braze_symbol symbol = {.real = scanner_accept(scanner, "real")};
    if (!symbol.real) {
        scanner_expect(scanner, "from");
        symbol.minimum = read_integer(scanner, INT64_MIN, INT64_MAX);
        scanner_expect(scanner, "to");
        symbol.maximum = read_integer(scanner, symbol.minimum, INT64_MAX);
        scanner_expect(scanner, "example");
        symbol.example = read_integer(scanner, INT64_MIN, INT64_MAX);
    }
    symbol.late = scanner_accept(scanner, "late");
    PUSH(pool->arena, pool->symbols, symbol);
}

// Sizes and strides, in which nothing varies.
static Dims read_extents(Scanner *scanner) {
    Dims extents = read_dims(scanner);
    for (int i = 0; i < extents.rank; i++)
        if (extents.at[i]->uses & (USES_MEMORY | USES_CHECK))
            scanner_expected(scanner, "sizes that depend on symbols alone");
    return extents;
}

static void read_loop(Scanner *scanner, Node *node) {
    Loop *loop = &node->loop;
    *loop = (Loop){.domain = node->sizes, .parallel = node->sizes.rank, .index = dims_axes(&node->sizes)};
    if (node->kind != NODE_MAP) {
        loop->overwrite = scanner_accept(scanner, "overwrite");
        if (!loop->overwrite)
            loop->combine = read_scalar_op(scanner);
        scanner_expect(scanner, "over");
        loop->domain = read_extents(scanner);
        scanner_expect(scanner, "parallel");
        loop->parallel = (int)read_integer(scanner, 0, loop->domain.rank);
    }
    scanner->domain = loop->domain;
    if (node->kind == NODE_SCAN || node->kind == NODE_SCATTER) {
        scanner_expect(scanner, "at");
        loop->index = read_dims(scanner);
    }
    if (node->kind == NODE_SCATTER)
        loop->guard =
            scanner_accept(scanner, "if") ? read_expr(scanner) : expr_bool(scanner->graph->pool, true);
    scanner_expect(scanner, "of");
    loop->body = read_expr(scanner);
    if (loop->body->dtype != node->dtype)
        scanner_expected(scanner,
                         arena_format(scanner->graph->arena, "a value of type %s", dtype_name(node->dtype)));
    scanner->domain.rank = 0;
}

static void read_triple(Scanner *scanner, const char *label, int64_t *values) {
    scanner_expect(scanner, label);
    for (int i = 0; i < 3; i++) {
        scanner_expect(scanner, i ? "," : "[");
        values[i] = read_integer(scanner, INT64_MIN, INT64_MAX);
    }
    scanner_expect(scanner, "]");
}

static void read_operands(Scanner *scanner, Node *node) {
    NodeList operands = {0};
    if (!scanner_accept(scanner, "("))
        return;
    do {
        if (node->kind != NODE_EXTERN && operands.count == ROLE_COUNT)
            scanner_expected(scanner, "fewer operands");
        PUSH(scanner->graph->arena, operands, read_node_name(scanner));
    } while (scanner_accept(scanner, ","));
    scanner_expect(scanner, ")");
    node->operands = operands.items;
    node->operand_count = operands.count;
}

static NodeKind read_kind(Scanner *scanner) {
    for (NodeKind kind = 0; kind <= NODE_RESULT; kind++)
        if (scanner_accept(scanner, node_kind_name(kind)))
            return kind;
    scanner_expected(scanner, "a kind of node");
}

static void read_attributes(Scanner *scanner, Node *node) {
    if (node_has_window(node)) {
        read_triple(scanner, "stride", node->window.stride);
        read_triple(scanner, "padding", node->window.padding);
        read_triple(scanner, "dilation", node->window.dilation);
    }
    node->panel = scanner_accept(scanner, "panel") ? read_integer(scanner, 1, INT_MAX) : 0;
    node->scale = scanner_accept(scanner, "scale") ? read_expr(scanner) : NULL;
    node->dropout = scanner_accept(scanner, "dropout") ? read_expr(scanner) : NULL;
    for (Action action = ACTION_READ; node->kind == NODE_EXTERN && !node->action && action <= ACTION_REPEAT;
         action++)
        node->action = scanner_accept(scanner, action_name(action)) ? action : ACTION_HOST;
    node->result_count = scanner_accept(scanner, "results") ? (int)read_integer(scanner, 0, INT_MAX) : 0;
#define X(word, member) node->member = scanner_accept(scanner, word);
    NODE_FLAGS(X)
#undef X
}

static void read_node(Scanner *scanner) {
    Graph *graph = scanner->graph;
    int name = read_numbered(scanner, '%');
    if (name < 0 || map_find(&scanner->nodes, &name, sizeof name))
        scanner_expected(scanner, "a new node, or symbol, update, assert or output");
    Node node = {.dtype = DTYPE_OPAQUE};
    bool has_type = scanner_accept(scanner, ":");
    if (has_type) {
        node.dtype = read_dtype(scanner);
        node.sizes = read_extents(scanner);
        node.pinned = scanner_accept(scanner, "strides");
        node.strides = node.pinned ? read_extents(scanner) : (Dims){0};
    }
    scanner_expect(scanner, "=");
    node.kind = read_kind(scanner);
    if (has_type == (node.kind == NODE_EXTERN))
        scanner_expected(scanner, "a type for every node but an extern");
    if (node.kind == NODE_INPUT || node.kind == NODE_EXTERN || node.kind == NODE_RESULT ||
        node_is_training_attention(&node))
        node.number = (int)read_integer(scanner, 0, INT_MAX);
    read_operands(scanner, &node);
    if (node_has_loop(&node))
        read_loop(scanner, &node);
    read_attributes(scanner, &node);
    *map_intern(graph->arena, &scanner->nodes, &name, sizeof name) = graph_add(graph, &node);
}

static Output read_output(Scanner *scanner) {
    Output output = {.node = read_node_name(scanner)};
    output.is_view = scanner_accept(scanner, "as");
    if (!output.is_view)
        return output;
    output.dtype = read_dtype(scanner);
    output.sizes = read_extents(scanner);
    scanner_expect(scanner, "strides");
    output.strides = read_extents(scanner);
    scanner_expect(scanner, "offset");
    output.offset = read_expr(scanner);
    return output;
}

static void read_line(void *context) {
    Scanner *scanner = context;
    Graph *graph = scanner->graph;
    if (scanner_accept(scanner, "symbol")) {
        read_symbol(scanner);
    } else if (scanner_accept(scanner, "update")) {
        Node *input = read_node_name(scanner);
        scanner_expect(scanner, "with");
        PUSH(graph->arena, graph->mutations, (Mutation){input, read_node_name(scanner)});
    } else if (scanner_accept(scanner, "assert")) {
        PUSH(graph->arena, graph->assertions, read_node_name(scanner));
    } else if (scanner_accept(scanner, "output")) {
        PUSH(graph->arena, graph->outputs, read_output(scanner));
    } else if (*scanner->next) {
        read_node(scanner);
    }
    if (scanner->next[strspn(scanner->next, " \t\r")])
        scanner_expected(scanner, "the end of the line");
}

// Cuts off the comment. The line's number stands for the call.
static void begin_line(Scanner *scanner, char *line, int number) {
    Arena *arena = scanner->graph->arena;
    char *comment = line;
    strsep(&comment, "#");
    Origin *origin = NEW(arena, Origin);
    *origin = (Origin){number, comment ? comment + strspn(comment, " ") : "",
                       arena_format(arena, "line %d", number)};
    scanner->graph->origin = origin;
    scanner->fault = arena_copy(arena, &(Fault){BRAZE_INVALID_ARGUMENT, "a check failed", .origin = origin},
                                sizeof(Fault));
    scanner->line = scanner->next = line;
}

Graph *graph_read(Arena *arena, const char *text, size_t length) {
    if (length > IR_MOST_BYTES)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "the IR is longer than the limit of %d bytes",
                   IR_MOST_BYTES);
    if (memchr(text, 0, length))
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "the IR is not text: it has a zero byte");
    ExprPool *pool = NEW(arena, ExprPool);
    pool->arena = arena;
    Scanner scanner = {.graph = graph_create(pool)};
    char *rest = memcpy(NEW_ARRAY(arena, char, length + 1), text, length);
    for (int number = 1; rest; number++) {
        begin_line(&scanner, strsep(&rest, "\n"), number);
        // The constructors of expressions have refusals of their own, which need a place too.
        braze_status status;
        braze_code code = arena_try(arena, &status, read_line, &scanner);
        if (code != BRAZE_OK)
            arena_fail(arena, code == BRAZE_OUT_OF_MEMORY ? code : BRAZE_INVALID_ARGUMENT,
                       "line %d, column %td: %s", number, scanner.next - scanner.line + 1, status.message);
    }
    return scanner.graph;
}
