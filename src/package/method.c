#include "package/method.h"

#include "package/program.h"

#include <inttypes.h>

_Static_assert((int)FORMULA_MAXIMUM == (int)SIZE_MAXIMUM, "formulas begin with the kinds of sizes");

int32_t method_formula(Arena *arena, Method *method, FormulaKind kind, int64_t left, int64_t right) {
    PUSH(arena, method->formulas, (Formula){kind, left, right});
    return method->formulas.count - 1;
}

void method_evaluate(const Method *method, const int64_t *symbols, int64_t *values) {
    for (int i = 0; i < method->formulas.count; i++) {
        const Formula *formula = &method->formulas.items[i];
        if (formula->kind == FORMULA_CONSTANT)
            values[i] = formula->left;
        else if (formula->kind == FORMULA_SYMBOL)
            values[i] = symbols[formula->left];
        else if (formula->kind == FORMULA_EQUAL)
            values[i] = values[formula->left] == values[formula->right];
        else if (formula->kind == FORMULA_LESS)
            values[i] = values[formula->left] < values[formula->right];
        else
            values[i] = size_combine((SizeKind)formula->kind, values[formula->left], values[formula->right]);
    }
}

int64_t *method_examples(Arena *arena, const Method *method, int count) {
    int64_t *symbols = NEW_ARRAY(arena, int64_t, count);
    for (int i = 0; i < count && i < method->symbols.count; i++)
        symbols[i] = method->symbols.items[i].example;
    return symbols;
}

void method_port_tensor(const MethodPort *port, const int64_t *values, braze_tensor *tensor) {
    tensor->dtype = port->dtype;
    tensor->rank = port->rank;
    for (int i = 0; i < port->rank; i++) {
        tensor->sizes[i] = port->sizes[i] == NO_FORMULA ? -1 : values[port->sizes[i]];
        tensor->strides[i] = port->strides[i] == NO_FORMULA ? -1 : values[port->strides[i]];
    }
}

void method_port_item(const MethodPort *port, const int64_t *values, braze_item *item) {
    *item = (braze_item){.kind = port->kind,
                         .integer = port->formula == NO_FORMULA ? port->integer : values[port->formula],
                         .real = port->real,
                         .string = port->string};
    if (port->kind == BRAZE_ITEM_TENSOR)
        method_port_tensor(port, values, &item->tensor);
}

// ---- as text ----

// `outer` is how tightly the surrounding operator binds.
static void print_formula(Phrase *phrase, const Method *method, int64_t number, int outer, int depth) {
    enum { DEEPEST = 32 };
    static const struct {
        const char *before, *between;
        int binding;
    } forms[FORMULA_KIND_COUNT] = {
        [FORMULA_ADD] = {"", " + ", 2},           [FORMULA_MULTIPLY] = {"", "*", 3},
        [FORMULA_FLOOR_DIVIDE] = {"", " // ", 3}, [FORMULA_MODULO] = {"", " % ", 3},
        [FORMULA_MINIMUM] = {"min", ", ", 0},     [FORMULA_MAXIMUM] = {"max", ", ", 0},
        [FORMULA_EQUAL] = {"", " == ", 1},        [FORMULA_LESS] = {"", " < ", 1},
    };
    const Formula *formula = &method->formulas.items[number];
    if (formula->kind == FORMULA_CONSTANT) {
        phrase_print(phrase, "%" PRId64, formula->left);
    } else if (formula->kind == FORMULA_SYMBOL) {
        phrase_print(phrase, "%s", method->symbols.items[formula->left].name);
    } else if (depth == DEEPEST || phrase->is_full) {
        phrase_print(phrase, "...");
    } else {
        int binding = forms[formula->kind].binding;
        bool enclosed = binding < outer || !binding;
        phrase_print(phrase, "%s%s", forms[formula->kind].before, enclosed ? "(" : "");
        bool swaps = formula->kind == FORMULA_MULTIPLY &&
                     method->formulas.items[formula->right].kind == FORMULA_CONSTANT;
        print_formula(phrase, method, swaps ? formula->right : formula->left, binding, depth + 1);
        phrase_print(phrase, "%s", forms[formula->kind].between);
        print_formula(phrase, method, swaps ? formula->left : formula->right, binding + 1, depth + 1);
        phrase_print(phrase, "%s", enclosed ? ")" : "");
    }
}

Phrase phrase_of_formula(const Method *method, int32_t formula) {
    Phrase phrase = {0};
    print_formula(&phrase, method, formula, 0, 0);
    return phrase;
}

Phrase phrase_of_port(const Method *method, const MethodPort *port) {
    Phrase phrase = {0};
    phrase_print(&phrase, "%s[", braze_dtype_name(port->dtype));
    for (int i = 0; i < port->rank; i++)
        phrase_print(&phrase, "%s%s", i ? ", " : "", phrase_of_formula(method, port->sizes[i]).text);
    phrase_print(&phrase, "]");
    return phrase;
}

Phrase phrase_of_tensor(const braze_tensor *tensor) {
    Phrase phrase = {0};
    phrase_print(&phrase, "%s[", braze_dtype_name(tensor->dtype));
    for (int i = 0; i < tensor->rank && i < BRAZE_MAX_RANK; i++)
        phrase_print(&phrase, "%s%" PRId64, i ? ", " : "", tensor->sizes[i]);
    phrase_print(&phrase, "]");
    return phrase;
}
