#include "ir/print.h"

#include "ir/flow.h"

#include <inttypes.h>

// A subexpression is given a name if it is used twice, or to keep the nesting below this.
enum { MAX_NESTING = 24 };

typedef struct Usage {
    int uses, nesting;
    // From 1, or 0 if it is printed where it is used.
    int name;
} Usage;

typedef struct Printer {
    Text *text;
    Map usages;
} Printer;

static const char *const structure_names[] = {
    [OP_SELECT] = "select",
    [OP_POSITION] = "position",
    [OP_CHECK] = "check",
};

static bool is_leaf(const Expr *expr) {
    return expr->op == OP_CONSTANT || expr->op == OP_SYMBOL || expr->op == OP_AXIS;
}

static void print_constant(Text *text, const Expr *expr) {
    if (expr->dtype == DTYPE_BOOL)
        text_print(text, "%s", expr->integer ? "true" : "false");
    else if (dtype_is_float(expr->dtype))
        text_print_real(text, expr->dtype == DTYPE_F64 ? 17 : 9, expr->value.real);
    else
        text_print(text, expr->dtype == DTYPE_U64 ? "%" PRIu64 : "%" PRId64, expr->integer);
    if (expr->dtype != DTYPE_BOOL && expr->dtype != DTYPE_INDEX)
        text_print(text, ":%s", dtype_name(expr->dtype));
}

static void print_definition(Printer *printer, const Expr *expr);

static void print_use(Printer *printer, const Expr *expr) {
    const Usage *usage = map_get(&printer->usages, expr);
    if (usage->name)
        text_print(printer->text, "t%d", usage->name - 1);
    else
        print_definition(printer, expr);
}

static void print_arguments(Printer *printer, const Expr *expr, int first, const char *separator) {
    for (int i = first; i < expr->count; i++) {
        text_print(printer->text, "%s", i > first ? separator : "");
        print_use(printer, expr->args[i]);
    }
}

static void print_access(Printer *printer, const Expr *expr) {
    text_print(printer->text, "%%%d%s", expr->node->id, expr->op == OP_READ ? "[@" : "[");
    print_arguments(printer, expr, 1, ", ");
    if (!expr_is(expr->args[0], true)) {
        text_print(printer->text, expr->count > 1 ? " if " : "if ");
        print_use(printer, expr->args[0]);
    }
    text_print(printer->text, "]");
}

static void print_call(Printer *printer, const Expr *expr) {
    if (expr->op == OP_CAST || expr->op == OP_BITCAST)
        text_print(printer->text, "%s%s(", expr->op == OP_BITCAST ? "bits_as_" : "", dtype_name(expr->dtype));
    else
        text_print(printer->text, "%s(",
                   op_is_scalar(expr->op) ? op_info(expr->op)->name : structure_names[expr->op]);
    print_arguments(printer, expr, 0, ", ");
    text_print(printer->text, ")");
}

static void print_definition(Printer *printer, const Expr *expr) {
    Text *text = printer->text;
    switch (expr->op) {
    case OP_CONSTANT:
        print_constant(text, expr);
        break;
    case OP_SYMBOL:
    case OP_AXIS:
        text_print(text, "%c%" PRId64, expr->op == OP_AXIS ? 'i' : 's', expr->integer);
        break;
    case OP_SUM:
        print_arguments(printer, expr, 0, " + ");
        if (expr->integer)
            text_print(text, " %c %" PRIu64, expr->integer < 0 ? '-' : '+',
                       expr->integer < 0 ? -(uint64_t)expr->integer : (uint64_t)expr->integer);
        break;
    case OP_PRODUCT:
        if (expr->integer != 1)
            text_print(text, "%" PRId64 "*", expr->integer);
        print_arguments(printer, expr, 0, "*");
        break;
    case OP_LOAD:
    case OP_READ:
        print_access(printer, expr);
        break;
    default:
        print_call(printer, expr);
    }
}

void expr_print(Text *text, Expr *expr) {
    Printer printer = {.text = text};
    ExprList parts = expr_parts(expr);
    Usage *usages = NEW_ARRAY(text->arena, Usage, parts.count);
    for (int i = 0; i < parts.count; i++)
        map_put(text->arena, &printer.usages, parts.items[i], &usages[i]);

    // An axis is printed without its extent, so some parts are not used at all.
    usages[parts.count - 1].uses = 1;
    for (int i = parts.count - 1; i >= 0; i--)
        for (int j = 0; usages[i].uses && !is_leaf(parts.items[i]) && j < parts.items[i]->count; j++)
            ((Usage *)map_get(&printer.usages, parts.items[i]->args[j]))->uses++;

    for (int i = 0, names = 0; i < parts.count - 1; i++) {
        const Expr *part = parts.items[i];
        Usage *usage = &usages[i];
        if (!usage->uses || is_leaf(part))
            continue;
        for (int j = 0; j < part->count; j++) {
            const Usage *argument = map_get(&printer.usages, part->args[j]);
            if (!argument->name && argument->nesting >= usage->nesting)
                usage->nesting = argument->nesting + 1;
        }
        if (usage->uses > 1 || usage->nesting >= MAX_NESTING) {
            text_print(text, "t%d = ", names);
            print_definition(&printer, part);
            text_print(text, "; ");
            usage->name = ++names;
        }
    }
    print_definition(&printer, expr);
}

void dims_print(Text *text, const Dims *dims) {
    text_print(text, "[");
    for (int i = 0; i < dims->rank; i++) {
        text_print(text, "%s", i ? ", " : "");
        expr_print(text, dims->at[i]);
    }
    text_print(text, "]");
}

const char *node_kind_name(NodeKind kind) {
    static const char *const names[] = {
        [NODE_INPUT] = "input",
        [NODE_EMPTY] = "empty",
        [NODE_MAP] = "map",
        [NODE_REDUCE] = "reduce",
        [NODE_SCAN] = "scan",
        [NODE_SCATTER] = "scatter",
        [NODE_SORT] = "sort",
        [NODE_MATMUL] = "matmul",
        [NODE_CONVOLUTION] = "convolution",
        [NODE_ATTENTION] = "attention",
        [NODE_EXTERN] = "extern",
        [NODE_RESULT] = "result",
        [NODE_DROPOUT_ATTENTION] = "dropout_attention",
        [NODE_ATTENTION_GRADIENT] = "attention_gradient",
        [NODE_WEIGHT_GRADIENT] = "weight_gradient",
    };
    return names[kind];
}

static void print_labelled_dims(Text *text, const char *label, const Dims *dims) {
    text_print(text, " %s ", label);
    dims_print(text, dims);
}

static void print_labelled_expr(Text *text, const char *label, Expr *expr) {
    text_print(text, " %s ", label);
    expr_print(text, expr);
}

static void print_loop(Text *text, const Node *node) {
    const Loop *loop = &node->loop;
    if (node->kind != NODE_MAP) {
        text_print(text, " %s", loop->overwrite ? "overwrite" : op_info(loop->combine)->name);
        print_labelled_dims(text, "over", &loop->domain);
        text_print(text, " parallel %d", loop->parallel);
    }
    if (node->kind == NODE_SCAN || node->kind == NODE_SCATTER)
        print_labelled_dims(text, "at", &loop->index);
    if (loop->guard && !expr_is(loop->guard, true))
        print_labelled_expr(text, "if", loop->guard);
    print_labelled_expr(text, "of", loop->body);
}

static void print_triple(Text *text, const char *label, const int64_t *values) {
    text_print(text, " %s [%" PRId64 ", %" PRId64 ", %" PRId64 "]", label, values[0], values[1], values[2]);
}

static void print_node(Text *text, const Node *node) {
    text_print(text, "%%%d", node->id);
    if (node->kind != NODE_EXTERN) {
        text_print(text, ": %s", dtype_name(node->dtype));
        dims_print(text, &node->sizes);
        if (node->pinned)
            print_labelled_dims(text, "strides", &node->strides);
    }
    text_print(text, " = %s", node_kind_name(node->kind));
    if (node->kind == NODE_INPUT || node->kind == NODE_EXTERN || node->kind == NODE_RESULT || node->number)
        text_print(text, " %d", node->number);
    for (int i = 0; i < node->operand_count; i++)
        text_print(text, "%s%%%d%s", i ? ", " : "(", node->operands[i]->id,
                   i + 1 == node->operand_count ? ")" : "");
    if (node_has_loop(node))
        print_loop(text, node);
    if (node_has_window(node)) {
        print_triple(text, "stride", node->window.stride);
        print_triple(text, "padding", node->window.padding);
        print_triple(text, "dilation", node->window.dilation);
    }
    if (node->panel)
        text_print(text, " panel %" PRId64, node->panel);
    if (node->scale)
        print_labelled_expr(text, "scale", node->scale);
    if (node->dropout)
        print_labelled_expr(text, "dropout", node->dropout);
    if (node->action)
        text_print(text, " %s", action_name(node->action));
    if (node->result_count)
        text_print(text, " results %d", node->result_count);
#define X(word, member) text_print(text, "%s", node->member ? " " word : "");
    NODE_FLAGS(X)
#undef X
    if (node->origin && node->origin->name && *node->origin->name)
        text_print(text, "  # %s", node->origin->name);
    text_print(text, "\n");
}

static void print_symbol(Text *text, int number, const braze_symbol *symbol) {
    text_print(text, "symbol s%d", number);
    if (symbol->real)
        text_print(text, " real");
    else
        text_print(text, " from %" PRId64 " to %" PRId64 " example %" PRId64, symbol->minimum,
                   symbol->maximum, symbol->example);
    text_print(text, "%s\n", symbol->late ? " late" : "");
}

void graph_print(Text *text, const Graph *graph) {
    for (int i = 0; i < graph->pool->symbols.count; i++)
        print_symbol(text, i, &graph->pool->symbols.items[i]);
    FOR_EACH (node, graph->nodes)
        print_node(text, *node);
    FOR_EACH (mutation, graph->mutations)
        text_print(text, "update %%%d with %%%d\n", mutation->input->id, mutation->value->id);
    FOR_EACH (assertion, graph->assertions)
        text_print(text, "assert %%%d\n", (*assertion)->id);
    FOR_EACH (output, graph->outputs) {
        text_print(text, "output %%%d", output->node->id);
        if (output->is_view) {
            text_print(text, " as %s", dtype_name(output->dtype));
            dims_print(text, &output->sizes);
            print_labelled_dims(text, "strides", &output->strides);
            print_labelled_expr(text, "offset", output->offset);
        }
        text_print(text, "\n");
    }
}
