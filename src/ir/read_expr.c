// The tokens and expressions of the text form.
#include "base/text.h"
#include "ir/read_internal.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

// ---- tokens ----

void scanner_expected(const Scanner *scanner, const char *what) {
    arena_fail(scanner->graph->arena, BRAZE_INVALID_ARGUMENT, "expected %s", what);
}

static const char *skip_blanks(Scanner *scanner) {
    return scanner->next += strspn(scanner->next, " \t\r");
}

static bool is_in_word(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '_';
}

bool scanner_accept(Scanner *scanner, const char *token) {
    const char *at = skip_blanks(scanner);
    size_t length = strlen(token);
    if (strncmp(at, token, length) != 0 || (is_in_word(token[length - 1]) && is_in_word(at[length])))
        return false;
    scanner->next += length;
    return true;
}

void scanner_expect(Scanner *scanner, const char *token) {
    if (!scanner_accept(scanner, token))
        scanner_expected(scanner, arena_format(scanner->graph->arena, "\"%s\"", token));
}

int64_t read_integer(Scanner *scanner, int64_t low, int64_t high) {
    char *end;
    errno = 0;
    int64_t value = strtoll(skip_blanks(scanner), &end, 10);
    if (end == scanner->next || errno || value < low || value > high)
        scanner_expected(scanner, arena_format(scanner->graph->arena, "an integer from %lld to %lld",
                                               (long long)low, (long long)high));
    scanner->next = end;
    return value;
}

int read_numbered(Scanner *scanner, char prefix) {
    const char *at = skip_blanks(scanner);
    if (*at != prefix || !strspn(at + 1, DIGITS))
        return -1;
    scanner->next++;
    return (int)read_integer(scanner, 0, INT_MAX);
}

// DTYPE_INDEX if there is none.
static Dtype accept_dtype(Scanner *scanner) {
    int dtype = 0;
    while (dtype < DTYPE_INDEX && !scanner_accept(scanner, dtype_name((Dtype)dtype)))
        dtype++;
    return (Dtype)dtype;
}

Dtype read_dtype(Scanner *scanner) {
    Dtype dtype = accept_dtype(scanner);
    if (dtype == DTYPE_INDEX)
        scanner_expected(scanner, "a dtype");
    return dtype;
}

Op read_scalar_op(Scanner *scanner) {
    for (Op op = 0; op_is_scalar(op); op++)
        if (scanner_accept(scanner, op_info(op)->name))
            return op;
    scanner_expected(scanner, "an operation");
}

Node *read_node_name(Scanner *scanner) {
    int number = read_numbered(scanner, '%');
    Node *node = map_find(&scanner->nodes, &number, sizeof number);
    if (!node)
        scanner_expected(scanner, "a node of an earlier line");
    return node;
}

// ---- expressions ----

static Expr *read_sum(Scanner *scanner);

static Expr *require_index(const Scanner *scanner, Expr *expr) {
    if (expr->dtype != DTYPE_INDEX)
        scanner_expected(scanner, "an index");
    return expr;
}

static Dtype read_element_dtype(Scanner *scanner) {
    Dtype dtype = read_dtype(scanner);
    if (dtype == DTYPE_OPAQUE)
        scanner_expected(scanner, "a dtype that has elements");
    return dtype;
}

// Such as "-3", "2:u8" or "inf:f32". NULL if no number comes next.
static Expr *read_constant(Scanner *scanner) {
    ExprPool *pool = scanner->graph->pool;
    const char *start = skip_blanks(scanner);
    char *end, *integer_end;
    double real = parse_real(pool->arena, start, &end);
    if (end == start)
        return NULL;
    scanner->next = end;
    Dtype dtype = scanner_accept(scanner, ":") ? read_element_dtype(scanner) : DTYPE_INDEX;
    if (dtype_is_float(dtype))
        return expr_real(pool, dtype, real);
    errno = 0;
    int64_t integer =
        *start == '-' ? strtoll(start, &integer_end, 10) : (int64_t)strtoull(start, &integer_end, 10);
    if (errno || integer_end != end)
        scanner_expected(scanner, "an integer of 64 bits");
    return dtype == DTYPE_INDEX ? expr_index(pool, integer) : expr_integer(pool, dtype, integer);
}

static Expr *read_load(Scanner *scanner) {
    Node *node = read_node_name(scanner);
    if (node->dtype == DTYPE_OPAQUE)
        scanner_expected(scanner, "a node that has elements");
    Dims index = {0};
    scanner_expect(scanner, "[");
    for (int i = 0; i < node->sizes.rank; i++) {
        if (i)
            scanner_expect(scanner, ",");
        dims_push(&index, require_index(scanner, read_sum(scanner)));
    }
    Expr *guard = scanner_accept(scanner, "if") ? read_sum(scanner) : NULL;
    if (guard && guard->dtype != DTYPE_BOOL)
        scanner_expected(scanner, "a bool");
    scanner_expect(scanner, "]");
    return node_load_if(node, &index, guard);
}

typedef struct Arguments {
    Expr *at[3];
} Arguments;

static Arguments read_arguments(Scanner *scanner, int count) {
    Arguments arguments = {0};
    for (int i = 0; i < count; i++) {
        scanner_expect(scanner, i ? "," : "(");
        arguments.at[i] = read_sum(scanner);
    }
    scanner_expect(scanner, ")");
    return arguments;
}

static Expr *read_operation(Scanner *scanner, Op op, int arity) {
    Arguments arguments = read_arguments(scanner, arity);
    Expr *a = arguments.at[0], *b = arguments.at[1], *c = arguments.at[2];
    switch (op) {
    case OP_SELECT:
        return expr_select(a, b, c);
    case OP_POSITION:
        return expr_position(a, b);
    case OP_CHECK:
        return expr_check(a, b, scanner->fault);
    case OP_FMA:
        return expr_fma(a, b, c);
    default:
        return arity == 1 ? expr_unary(op, a) : expr_binary(op, a, b);
    }
}

static Expr *read_call(Scanner *scanner) {
    static const char bits[] = "bits_as_";
    if (has_prefix(scanner->next, bits)) {
        scanner->next += strlen(bits);
        Dtype dtype = read_element_dtype(scanner);
        Expr *value = read_arguments(scanner, 1).at[0];
        if (value->dtype == DTYPE_INDEX)
            scanner_expected(scanner, "a value, since an index has no bits");
        return expr_bitcast(value, dtype);
    }
    Dtype dtype = accept_dtype(scanner);
    if (dtype != DTYPE_INDEX)
        return expr_cast(read_arguments(scanner, 1).at[0], dtype);
    if (scanner_accept(scanner, "select"))
        return read_operation(scanner, OP_SELECT, 3);
    if (scanner_accept(scanner, "position"))
        return read_operation(scanner, OP_POSITION, 2);
    if (scanner_accept(scanner, "check"))
        return read_operation(scanner, OP_CHECK, 2);
    Op op = read_scalar_op(scanner);
    return read_operation(scanner, op, op_info(op)->arity);
}

// An axis, a symbol or a named part, or NULL.
static Expr *read_variable(Scanner *scanner) {
    ExprPool *pool = scanner->graph->pool;
    char prefix = *scanner->next;
    int number = prefix && strchr("ist", prefix) ? read_numbered(scanner, prefix) : -1;
    if (number < 0)
        return NULL;
    if (prefix == 'i' && number < scanner->domain.rank)
        return expr_axis(number, scanner->domain.at[number]);
    if (prefix == 's' && number < pool->symbols.count)
        return expr_symbol(pool, number);
    Expr *named = prefix == 't' ? map_find(&scanner->named, &number, sizeof number) : NULL;
    if (!named)
        scanner_expected(scanner, "an axis, symbol or name that is defined");
    return named;
}

static Expr *read_factor(Scanner *scanner) {
    if (scanner_accept(scanner, "true"))
        return expr_bool(scanner->graph->pool, true);
    if (scanner_accept(scanner, "false"))
        return expr_bool(scanner->graph->pool, false);
    if (*scanner->next == '%')
        return read_load(scanner);
    // "i8" is an axis, and "i8(" a cast.
    const char *end = scanner->next;
    while (is_in_word(*end))
        end++;
    if (*end == '(')
        return end == scanner->next ? read_arguments(scanner, 1).at[0] : read_call(scanner);
    Expr *leaf = read_variable(scanner);
    leaf = leaf ? leaf : read_constant(scanner);
    if (!leaf)
        scanner_expected(scanner, "an expression");
    return leaf;
}

static Expr *read_product(Scanner *scanner) {
    Expr *product = read_factor(scanner);
    while (scanner_accept(scanner, "*"))
        product = expr_mul(require_index(scanner, product), read_factor(scanner));
    return product;
}

static Expr *read_sum(Scanner *scanner) {
    if (++scanner->nesting > IR_MOST_NESTING)
        scanner_expected(scanner,
                         arena_format(scanner->graph->arena, "brackets at most %d deep", IR_MOST_NESTING));
    Expr *sum = read_product(scanner);
    for (bool adds; (adds = scanner_accept(scanner, "+")) || scanner_accept(scanner, "-");)
        sum = expr_binary(adds ? OP_ADD : OP_SUB, require_index(scanner, sum), read_product(scanner));
    if (sum->depth > IR_MOST_DEPTH)
        scanner_expected(scanner,
                         arena_format(scanner->graph->arena, "an expression at most %d deep", IR_MOST_DEPTH));
    scanner->nesting--;
    return sum;
}

Expr *read_expr(Scanner *scanner) {
    scanner->named = (Map){0};
    for (;;) {
        const char *start = scanner->next;
        int number = read_numbered(scanner, 't');
        if (number < 0 || !scanner_accept(scanner, "=")) {
            scanner->next = start;
            return read_sum(scanner);
        }
        Expr *part = read_sum(scanner);
        *map_intern(scanner->graph->arena, &scanner->named, &number, sizeof number) = part;
        scanner_expect(scanner, ";");
    }
}

Dims read_dims(Scanner *scanner) {
    Dims dims = {0};
    scanner_expect(scanner, "[");
    while (!scanner_accept(scanner, "]")) {
        if (dims.rank)
            scanner_expect(scanner, ",");
        dims_push(&dims, require_index(scanner, read_expr(scanner)));
    }
    return dims;
}
