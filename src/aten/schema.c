// Reads schemas such as "mylib::mix.two(Tensor(a!) x, int[] sizes=[1, 2], *, str how='sum') -> (Tensor,
// Tensor)".
#include "aten/capture.h"
#include "aten/supplied.h"

#include <stdlib.h>
#include <string.h>

#define WORD_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

typedef struct Parser {
    Arena *arena;
    const char *text, *at;
} Parser;

static void require(const Parser *parser, bool holds, const char *problem) {
    if (!holds)
        arena_fail(parser->arena, BRAZE_INVALID_ARGUMENT, "cannot supply the operator \"%s\": %s",
                   parser->text, problem);
}

static void require_form(const Parser *parser, bool holds) {
    require(parser, holds, "that is not a schema such as \"mylib::scale(Tensor x, float by=2.) -> Tensor\"");
}

static bool accept(Parser *parser, const char *token) {
    parser->at += strspn(parser->at, " ");
    bool found = has_prefix(parser->at, token);
    parser->at += found ? strlen(token) : 0;
    return found;
}

static const char *take(Parser *parser, size_t length) {
    parser->at += length;
    return arena_format(parser->arena, "%.*s", (int)length, parser->at - length);
}

static const char *read_word(Parser *parser) {
    accept(parser, "");
    const char *word = take(parser, strspn(parser->at, WORD_CHARACTERS));
    require_form(parser, *word);
    return word;
}

static const char *read_until(Parser *parser, const char *end) {
    const char *text = take(parser, strcspn(parser->at, end));
    require_form(parser, accept(parser, end));
    return text;
}

static braze_argument read_number(Parser *parser) {
    char *whole_end, *end;
    int64_t whole = strtoll(parser->at, &whole_end, 10);
    double real = parse_real(parser->arena, parser->at, &end);
    bool is_number = end > parser->at;
    parser->at = end;
    // The name of a dtype or the like, which the graph must then give.
    if (!is_number && read_word(parser))
        return (braze_argument){.kind = BRAZE_ARGUMENT_OPAQUE};
    return end == whole_end ? (braze_argument){.kind = BRAZE_ARGUMENT_INTEGER, .integer = whole}
                            : (braze_argument){.kind = BRAZE_ARGUMENT_REAL, .real = real};
}

static braze_argument read_literal(Parser *parser) {
    const char *quote = accept(parser, "'") ? "'" : accept(parser, "\"") ? "\"" : NULL;
    if (quote) {
        const char *string = read_until(parser, quote);
        return (braze_argument){.kind = strchr(string, '\\') ? BRAZE_ARGUMENT_OPAQUE : BRAZE_ARGUMENT_STRING,
                                .string = string};
    }
    if (accept(parser, "None"))
        return (braze_argument){.kind = BRAZE_ARGUMENT_NONE};
    bool is_true = accept(parser, "True");
    return is_true || accept(parser, "False")
               ? (braze_argument){.kind = BRAZE_ARGUMENT_BOOL, .integer = is_true}
               : read_number(parser);
}

// One number stands for a list of `repeats`, unless that is zero.
static braze_argument read_default(Parser *parser, int repeats) {
    LIST(braze_argument) items = {0};
    if (accept(parser, "[")) {
        for (; !accept(parser, "]"); accept(parser, ","))
            PUSH(parser->arena, items, read_literal(parser));
    } else {
        braze_argument literal = read_literal(parser);
        if (!repeats || literal.kind == BRAZE_ARGUMENT_NONE)
            return literal;
        while (items.count < repeats)
            PUSH(parser->arena, items, literal);
    }
    return (braze_argument){.kind = BRAZE_ARGUMENT_LIST, .count = items.count, .items = items.items};
}

typedef struct Type {
    braze_operator_kind kind;
    bool is_aliased, is_written;
    int repeats;
} Type;

static Type read_type(Parser *parser) {
    static const struct {
        const char *name;
        braze_operator_kind kind;
    } kinds[] = {{"Tensor", BRAZE_OPERATOR_TENSOR},      {"bool", BRAZE_OPERATOR_BOOL},
                 {"int", BRAZE_OPERATOR_INTEGER},        {"SymInt", BRAZE_OPERATOR_INTEGER},
                 {"ScalarType", BRAZE_OPERATOR_INTEGER}, {"float", BRAZE_OPERATOR_REAL},
                 {"str", BRAZE_OPERATOR_STRING},         {"Scalar", BRAZE_OPERATOR_NONE}};
    const char *name = read_word(parser);
    int found = 0;
    while (strcmp(kinds[found].name, name) != 0)
        require(parser, ++found < COUNT_OF(kinds),
                arena_format(parser->arena, "Braze cannot pass a %s", name));
    Type type = {.kind = kinds[found].kind};
    while (*parser->at && strchr("([?", *parser->at)) {
        char opening = *parser->at++;
        const char *inside = opening == '?' ? "" : read_until(parser, opening == '(' ? ")" : "]");
        type.is_aliased |= opening == '(';
        type.is_written |= strchr(inside, '!') != NULL;
        if (opening == '[' && strlen(inside) <= 2)
            type.repeats = (int)strtol(inside, NULL, 10);
    }
    return type;
}

static void read_parameters(Parser *parser, Schema *schema) {
    require_form(parser, accept(parser, "("));
    for (; !accept(parser, ")"); accept(parser, ",")) {
        if (accept(parser, "*"))
            continue;
        Type type = read_type(parser);
        Parameter parameter = {read_word(parser), type.kind, .is_written = type.is_written};
        parameter.has_default = accept(parser, "=");
        if (parameter.has_default)
            parameter.fallback = read_default(parser, type.repeats);
        PUSH(parser->arena, schema->parameters, parameter);
    }
}

static void read_results(Parser *parser) {
    require_form(parser, accept(parser, "->"));
    bool is_tuple = accept(parser, "(");
    for (bool more = !is_tuple || !accept(parser, ")"); more; more = is_tuple && accept(parser, ",")) {
        Type type = read_type(parser);
        require(parser, type.kind == BRAZE_OPERATOR_TENSOR && !type.is_aliased,
                "it may return only new tensors");
        accept(parser, "");
        parser->at += strspn(parser->at, WORD_CHARACTERS);
        require_form(parser, !is_tuple || *parser->at == ',' || accept(parser, ")"));
    }
    require_form(parser, accept(parser, "") && !*parser->at);
}

void supplied_declare(braze_graph *graph, const char *text, Arena *arena) {
    Parser parser = {arena, text, text};
    Schema *schema = NEW(arena, Schema);
    const char *library = read_word(&parser);
    require_form(&parser, accept(&parser, "::"));
    require(&parser, strcmp(library, "aten") != 0 && strcmp(library, "braze") != 0,
            "it is not of your own library");
    const char *name = read_word(&parser), *overload = accept(&parser, ".") ? read_word(&parser) : NULL;
    *schema =
        (Schema){.text = text,
                 .name = arena_format(arena, "%s::%s%s%s", library, name, overload ? "." : "",
                                      overload ? overload : ""),
                 .target = arena_format(arena, "%s.%s.%s", library, name, overload ? overload : "default")};
    read_parameters(&parser, schema);
    read_results(&parser);
    PUSH(arena, graph->schemas, schema);
}

const Schema *supplied_find(const braze_graph *graph, const char *target) {
    FOR_EACH (schema, graph->schemas)
        if (strcmp((*schema)->target, target) == 0)
            return *schema;
    return NULL;
}
