// Parses Python expressions: guards, the keys of ranges, and sympy's constructors, in which sizes are
// written.
#include "pt2/quantity.h"
#include "pt2/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 200, MAX_LENGTH = 1 << 16 };

#define DIGITS "0123456789"
#define WORD_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

typedef struct Parser {
    Reader *reader;
    const char *at;
    bool declares;
    int nesting;
    Expr *result;
} Parser;

static void require(const Parser *parser, bool holds) {
    if (!holds)
        arena_fail(parser->reader->arena, BRAZE_UNSUPPORTED, "an expression cannot be read");
}

static bool is_word_character(char character) {
    return character && strchr(WORD_CHARACTERS, character);
}

static bool accept(Parser *parser, const char *token) {
    parser->at += strspn(parser->at, " ");
    size_t length = strlen(token);
    if (strncmp(parser->at, token, length) != 0 ||
        (is_word_character(token[length - 1]) && is_word_character(parser->at[length])))
        return false;
    parser->at += length;
    return true;
}

static void expect(Parser *parser, const char *token) {
    require(parser, accept(parser, token));
}

static const char *take(Parser *parser, size_t length) {
    require(parser, length > 0);
    parser->at += length;
    return arena_format(parser->reader->arena, "%.*s", (int)length, parser->at - length);
}

// A string without escapes, or a word.
static const char *read_key(Parser *parser) {
    const char *quote = accept(parser, "'") ? "'" : accept(parser, "\"") ? "\"" : NULL;
    const char *key = take(parser, quote ? strcspn(parser->at, quote) : strspn(parser->at, WORD_CHARACTERS));
    if (quote)
        expect(parser, quote);
    return key;
}

static Quantity read_number(Parser *parser) {
    ExprPool *pool = parser->reader->pool;
    const char *start = parser->at;
    char *end;
    errno = 0;
    int64_t integer = strtoll(start, &end, 10);
    bool is_real = *end == '.' || *end == 'e';
    require(parser, end > start && (is_real || !errno));
    parser->at = end;
    if (!is_real)
        return quantity_of(expr_index(pool, integer));
    double real = parse_real(pool->arena, start, &end);
    parser->at = end;
    return quantity_of_real(pool, real);
}

static Quantity symbol_named(const Parser *parser, const char *name) {
    Expr *symbol = map_find(&parser->reader->symbols, name, strlen(name));
    require(parser, symbol || parser->declares);
    return quantity_of(symbol ? symbol
                              : size_add_symbol(parser->reader, name, (braze_symbol){.maximum = INT64_MAX}));
}

// The next ['key'], [0] or .attribute. NULL at the end of the path.
static const char *read_path_step(Parser *parser) {
    if (accept(parser, "[")) {
        const char *key = read_key(parser);
        expect(parser, "]");
        return key;
    }
    bool is_attribute = *parser->at == '.' && parser->at[1 + strspn(parser->at + 1, WORD_CHARACTERS)] != '(';
    return is_attribute && accept(parser, ".") ? read_key(parser) : NULL;
}

// The leaf at a path such as ['x'][0]. One tracer numbers the leaves instead. The arguments' tree has no
// level for *args, whose items it calls args_0 and so on, nor for **kwargs.
static int read_leaf(Parser *parser) {
    const Reader *reader = parser->reader;
    const char *name = read_path_step(parser), *key;
    if (!name || !reader->arguments)
        return -1;
    const Tree *tree = tree_child(reader->arguments, name);
    if (!tree) {
        key = read_path_step(parser);
        if (!key)
            return -1;
        if (strcmp(name, "flat_args") == 0 && strspn(key, DIGITS) == strlen(key) && strlen(key) < 9)
            return (int)strtol(key, NULL, 10);
        tree = tree_child(reader->arguments, arena_format(reader->arena, "%s_%s", name, key));
        tree = tree ? tree : tree_child(reader->arguments, key);
    }
    while (tree && (key = read_path_step(parser)))
        tree = tree_child(tree, key);
    return tree ? tree->leaf : -1;
}

static Quantity read_input(Parser *parser) {
    int leaf = read_leaf(parser);
    require(parser, leaf >= 0 && leaf < parser->reader->leaves.count);
    const Value *value = &parser->reader->leaves.items[leaf];
    Expr *size = value_size(parser->reader, value);
    if (size)
        return quantity_of(size);
    require(parser, value->kind == VALUE_TENSOR);
    expect(parser, ".size()[");
    Expr *dimension = quantity_integer(read_number(parser));
    expect(parser, "]");
    require(parser, dimension->integer >= 0 && dimension->integer < value->layout->sizes.rank);
    return quantity_of(value->layout->sizes.at[dimension->integer]);
}

static Quantity read_expression(Parser *parser);

// Symbol('s0', positive=True) and Float('0.5', precision=53).
static Quantity read_quoted(Parser *parser, bool is_symbol) {
    const char *text = read_key(parser);
    parser->at += strcspn(parser->at, ")");
    expect(parser, ")");
    return is_symbol ? symbol_named(parser, text)
                     : read_number(&(Parser){.reader = parser->reader, .at = text});
}

static Quantity read_call(Parser *parser, const char *name) {
    if (strcmp(name, "Symbol") == 0 || strcmp(name, "Float") == 0)
        return read_quoted(parser, *name == 'S');
    LIST(Quantity) operands = {0};
    do {
        Quantity operand = read_expression(parser);
        PUSH(parser->reader->arena, operands, operand);
    } while (accept(parser, ","));
    expect(parser, ")");
    return quantity_apply(parser->reader->pool, name, operands.items, operands.count);
}

static Quantity read_primary(Parser *parser) {
    ExprPool *pool = parser->reader->pool;
    if (accept(parser, "(")) {
        Quantity inner = read_expression(parser);
        expect(parser, ")");
        return inner;
    }
    if (strspn(parser->at, DIGITS))
        return read_number(parser);
    if (accept(parser, "L"))
        return read_input(parser);
    if (accept(parser, "True") || accept(parser, "true"))
        return quantity_of(expr_index(pool, 1));
    if (accept(parser, "False") || accept(parser, "false"))
        return quantity_of(expr_index(pool, 0));
    const char *name = take(parser, strspn(parser->at, WORD_CHARACTERS "."));
    return accept(parser, "(") ? read_call(parser, name) : symbol_named(parser, name);
}

enum { BINDS_NOT = 3, BINDS_MINUS = 8 };

// Tighter ones have a higher strength. Of two that start alike, the longer comes first.
static const struct {
    const char *token;
    int strength;
} operators[] = {{"or", 1}, {"and", 2}, {"<<", 5}, {">>", 5}, {"==", 4}, {"!=", 4},
                 {"<=", 4}, {">=", 4},  {"<", 4},  {">", 4},  {"+", 6},  {"-", 6},
                 {"**", 9}, {"*", 7},   {"//", 7}, {"/", 7},  {"%", 7}};

// Stops before an operator that is weaker than `strength`.
static Quantity read_operations(Parser *parser, int strength) {
    ExprPool *pool = parser->reader->pool;
    require(parser, ++parser->nesting < MAX_NESTING);
    Quantity pair[2];
    if (accept(parser, "not")) {
        pair[0] = read_operations(parser, BINDS_NOT);
        pair[0] = quantity_apply(pool, "not", pair, 1);
    } else if (accept(parser, "-")) {
        pair[0] = read_operations(parser, BINDS_MINUS);
        pair[0].numerator = negate(pair[0].numerator);
    } else {
        pair[0] = read_primary(parser);
    }
    for (;;) {
        const char *start = parser->at;
        int found = 0;
        while (found < COUNT_OF(operators) && !accept(parser, operators[found].token))
            found++;
        if (found == COUNT_OF(operators) || operators[found].strength < strength) {
            parser->at = start;
            break;
        }
        // A power takes all that follows it.
        int next = operators[found].strength > BINDS_MINUS ? BINDS_MINUS : operators[found].strength + 1;
        pair[1] = read_operations(parser, next);
        pair[0] = quantity_apply(pool, operators[found].token, pair, 2);
    }
    parser->nesting--;
    return pair[0];
}

static Quantity read_expression(Parser *parser) {
    Quantity parts[3] = {[1] = read_operations(parser, 0)};
    if (!accept(parser, "if"))
        return parts[1];
    require(parser, ++parser->nesting < MAX_NESTING);
    parts[0] = read_operations(parser, 0);
    expect(parser, "else");
    parts[2] = read_expression(parser);
    parser->nesting--;
    return quantity_apply(parser->reader->pool, "Where", parts, 3);
}

static void parse(void *context) {
    Parser *parser = context;
    require(parser, strlen(parser->at) <= MAX_LENGTH);
    Expr *result = quantity_integer(read_expression(parser));
    require(parser, !parser->at[strspn(parser->at, " ")]);
    parser->result = result;
}

Expr *expression_parse(Reader *reader, const char *text, bool declares) {
    Parser parser = {.reader = reader, .at = text, .declares = declares};
    braze_status status;
    braze_code code = arena_try(reader->arena, &status, parse, &parser);
    if (code != BRAZE_OK && code != BRAZE_UNSUPPORTED)
        arena_rethrow(reader->arena, &status);
    return parser.result;
}
