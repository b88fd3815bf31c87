// Checks a call's inputs against the method's signature, and finds the value of each symbol in them.
#include "package/tensor.h"
#include "runtime/model/model.h"

#include <inttypes.h>
#include <string.h>

// ---- where symbols come from ----

enum { NO_SYMBOL = -1, NOT_LINEAR = -2 };

typedef struct Linear {
    int64_t symbol, scale, shift;
} Linear;

static Linear linear_form(const Formula *formula, const Linear *earlier) {
    if (formula->kind == FORMULA_CONSTANT)
        return (Linear){NO_SYMBOL, 0, formula->left};
    if (formula->kind == FORMULA_SYMBOL)
        return (Linear){formula->left, 1, 0};
    Linear a = earlier[formula->left], b = earlier[formula->right];
    if (a.symbol == NO_SYMBOL)
        a = earlier[formula->right], b = earlier[formula->left];
    if (formula->kind == FORMULA_ADD && (b.symbol == NO_SYMBOL || b.symbol == a.symbol))
        return (Linear){a.symbol, size_combine(SIZE_ADD, a.scale, b.scale),
                        size_combine(SIZE_ADD, a.shift, b.shift)};
    if (formula->kind == FORMULA_MULTIPLY && b.symbol == NO_SYMBOL)
        return (Linear){a.symbol, size_combine(SIZE_MULTIPLY, a.scale, b.shift),
                        size_combine(SIZE_MULTIPLY, a.shift, b.shift)};
    return (Linear){NOT_LINEAR, 0, 0};
}

static bool is_plain(const SymbolSource *source) {
    return source->scale == 1 && source->shift == 0;
}

static void offer_source(SymbolSource *sources, Linear form, int32_t input, int32_t dimension) {
    SymbolSource offered = {input, dimension, form.scale, form.shift};
    if (form.symbol >= 0 && form.scale > 0 &&
        (sources[form.symbol].input < 0 || (is_plain(&offered) && !is_plain(&sources[form.symbol]))))
        sources[form.symbol] = offered;
}

SymbolSource *find_symbol_sources(Arena *arena, const Method *method) {
    Linear *forms = NEW_ARRAY(arena, Linear, method->formulas.count);
    for (int i = 0; i < method->formulas.count; i++)
        forms[i] = linear_form(&method->formulas.items[i], forms);
    SymbolSource *sources = NEW_ARRAY(arena, SymbolSource, method->symbols.count);
    for (int i = 0; i < method->symbols.count; i++)
        sources[i].input = -1;
    for (int32_t i = 0; i < method->inputs.count; i++) {
        const MethodPort *port = &method->inputs.items[i];
        for (int32_t dimension = 0; dimension < port->rank; dimension++)
            offer_source(sources, forms[port->sizes[dimension]], i, dimension);
        if (port->formula != NO_FORMULA)
            offer_source(sources, forms[port->formula], i, -1);
    }
    return sources;
}

// ---- messages ----

typedef struct Checker {
    const braze_method *method;
    const Method *signature;
    const Arguments *arguments;
    braze_status *status;
} Checker;

static Phrase phrase_of_item(const braze_item *item) {
    Phrase phrase = {0};
    if (item->kind == BRAZE_ITEM_TENSOR)
        phrase_print(&phrase, "a tensor");
    else if (item->kind == BRAZE_ITEM_BOOL)
        phrase_print(&phrase, "%s", item->integer ? "True" : "False");
    else if (item->kind == BRAZE_ITEM_INTEGER)
        phrase_print(&phrase, "%" PRId64, item->integer);
    else if (item->kind == BRAZE_ITEM_REAL)
        phrase_print(&phrase, item->real == (double)(float)item->real ? "%#.7g" : "%.17g", item->real);
    else if (item->kind == BRAZE_ITEM_STRING && item->string)
        phrase_print(&phrase, "\"%s\"", item->string);
    else
        phrase_print(&phrase, "%s",
                     item->kind == BRAZE_ITEM_NONE ? "None" : "no kind of value that Braze knows");
    return phrase;
}

// Says what the input is, and then what the format says that the method wants.
PRINTF_LIKE(3) static braze_code refuse(const Checker *checker, int32_t input, const char *format, ...) {
    const braze_item *item = checker->arguments->inputs[input];
    braze_status wanted;
    va_list arguments;
    va_start(arguments, format);
    status_set_list(&wanted, BRAZE_OK, format, arguments);
    va_end(arguments);
    bool is_described = item->kind == BRAZE_ITEM_TENSOR && !tensor_fault(&item->tensor);
    return status_set(
        checker->status, BRAZE_INVALID_ARGUMENT, "the input \"%s\" is %s, but the method wants %s",
        checker->signature->inputs.items[input].name,
        (is_described ? phrase_of_tensor(&item->tensor) : phrase_of_item(item)).text, wanted.message);
}

// Such as: s0 is 3 (from dimension 0 of "x")
static Phrase phrase_of_symbols(const Checker *checker) {
    const Method *signature = checker->signature;
    Phrase phrase = {0};
    for (int i = 0; i < signature->symbols.count; i++) {
        const SymbolSource *source = &checker->method->sources[i];
        if (source->input < 0)
            continue;
        phrase_print(&phrase, "%s%s is %" PRId64 " (from ", phrase.text[0] ? ", " : "",
                     signature->symbols.items[i].name, checker->arguments->symbols[i]);
        if (source->dimension >= 0)
            phrase_print(&phrase, "dimension %d of ", source->dimension);
        phrase_print(&phrase, "\"%s\")", signature->inputs.items[source->input].name);
    }
    return phrase;
}

// ---- checks ----

static braze_code match_ports(const Checker *checker, const braze_item *inputs, int32_t count) {
    const MethodPorts *ports = &checker->signature->inputs;
    bool has_all = count == ports->count;
    if ((has_all || count == checker->method->varying_inputs) && (inputs || !count)) {
        for (int i = 0; i < ports->count; i++)
            checker->arguments->inputs[i] = has_all || !port_is_fixed(&ports->items[i]) ? inputs++ : NULL;
        return BRAZE_OK;
    }
    Phrase names = {0};
    FOR_EACH (port, *ports)
        phrase_print(&names, "%s\"%s\"", names.text[0] ? ", " : "", port->name);
    return status_set(checker->status, BRAZE_INVALID_ARGUMENT,
                      "the method \"%s\" wants %d input%s (%s), but got %d", checker->signature->name,
                      ports->count, ports->count == 1 ? "" : "s", names.text, inputs ? count : 0);
}

static bool equals_fixed_value(const braze_item *item, const MethodPort *port) {
    if (item->kind != port->kind)
        return false;
    if (port->kind == BRAZE_ITEM_REAL)
        return item->real == port->real || (item->real != item->real && port->real != port->real);
    if (port->kind == BRAZE_ITEM_STRING)
        return item->string && strcmp(item->string, port->string) == 0;
    if (port->kind == BRAZE_ITEM_BOOL)
        return !item->integer == !port->integer;
    return port->kind == BRAZE_ITEM_NONE || item->integer == port->integer;
}

// All that does not depend on symbols.
static braze_code check_kind(const Checker *checker, int32_t input) {
    const MethodPort *port = &checker->signature->inputs.items[input];
    const braze_item *item = checker->arguments->inputs[input];
    if (!item)
        return BRAZE_OK;
    if (port_is_fixed(port))
        return equals_fixed_value(item, port)
                   ? BRAZE_OK
                   : refuse(checker, input, "%s, which was fixed at export",
                            phrase_of_item(&checker->method->ports[BRAZE_INPUTS][input].example).text);
    if (port->kind != BRAZE_ITEM_TENSOR)
        return item->kind == port->kind
                   ? BRAZE_OK
                   : refuse(checker, input, "%s", port->kind == BRAZE_ITEM_BOOL ? "a bool" : "an integer");
    const char *fault = item->kind == BRAZE_ITEM_TENSOR ? tensor_fault(&item->tensor) : NULL;
    if (fault)
        return status_set(checker->status, BRAZE_INVALID_ARGUMENT, "the input \"%s\" %s", port->name, fault);
    if (item->kind != BRAZE_ITEM_TENSOR || item->tensor.dtype != port->dtype ||
        item->tensor.rank != port->rank)
        return refuse(checker, input, "%s: %s", phrase_of_port(checker->signature, port).text,
                      item->kind != BRAZE_ITEM_TENSOR     ? "a tensor"
                      : item->tensor.dtype != port->dtype ? "the dtype differs"
                                                          : "the rank, or number of dimensions, differs");
    if (item->on_gpu && checker->method->gpu == ON_HOST)
        return status_set(checker->status, BRAZE_INVALID_ARGUMENT,
                          "the input \"%s\" is on a GPU, but the method runs on the CPU", port->name);
    return BRAZE_OK;
}

static int64_t number_at(const braze_item *item, int32_t dimension) {
    return dimension >= 0                  ? item->tensor.sizes[dimension]
           : item->kind == BRAZE_ITEM_BOOL ? item->integer != 0
                                           : item->integer;
}

// `demand` completes "must be".
static braze_code refuse_number(const Checker *checker, int32_t input, int32_t dimension,
                                const char *demand) {
    if (dimension < 0)
        return refuse(checker, input, "it to be %s", demand);
    return refuse(checker, input, "%s: the size of dimension %d must be %s",
                  phrase_of_port(checker->signature, &checker->signature->inputs.items[input]).text,
                  dimension, demand);
}

static int64_t apply(const SymbolSource *source, int64_t value) {
    return size_combine(SIZE_ADD, size_combine(SIZE_MULTIPLY, value, source->scale), source->shift);
}

static braze_code find_symbol(const Checker *checker, int number) {
    const MethodSymbol *symbol = &checker->signature->symbols.items[number];
    const SymbolSource *source = &checker->method->sources[number];
    int64_t *value = &checker->arguments->symbols[number];
    *value = symbol->example;
    if (source->input < 0)
        return BRAZE_OK;
    int64_t got = number_at(checker->arguments->inputs[source->input], source->dimension);
    if (!__builtin_sub_overflow(got, source->shift, value)) {
        *value /= source->scale;
        if (*value >= symbol->minimum && *value <= symbol->maximum && apply(source, *value) == got)
            return BRAZE_OK;
    }
    Phrase demand = {0};
    if (symbol->maximum == INT64_MAX)
        phrase_print(&demand, "at least %" PRId64, apply(source, symbol->minimum));
    else
        phrase_print(&demand, "in the range from %" PRId64 " to %" PRId64, apply(source, symbol->minimum),
                     apply(source, symbol->maximum));
    if (source->scale > 1)
        phrase_print(&demand, ", in steps of %" PRId64, source->scale);
    return refuse_number(checker, source->input, source->dimension, demand.text);
}

static braze_code check_number(const Checker *checker, int32_t input, int32_t dimension, int32_t formula) {
    int64_t wanted = checker->arguments->values[formula];
    if (number_at(checker->arguments->inputs[input], dimension) == wanted)
        return BRAZE_OK;
    Phrase demand = {0};
    phrase_print(&demand, "%" PRId64, wanted);
    if (checker->signature->formulas.items[formula].kind != FORMULA_CONSTANT)
        phrase_print(&demand, ", as %s", phrase_of_symbols(checker).text);
    return refuse_number(checker, input, dimension, demand.text);
}

static braze_code check_sizes(const Checker *checker, int32_t input) {
    const MethodPort *port = &checker->signature->inputs.items[input];
    braze_code code =
        port->formula == NO_FORMULA ? BRAZE_OK : check_number(checker, input, -1, port->formula);
    for (int32_t i = 0; code == BRAZE_OK && i < port->rank; i++)
        code = check_number(checker, input, i, port->sizes[i]);
    return code;
}

static bool may_overlap(const braze_item *a, const braze_item *b) {
    int64_t a_begin, a_end, b_begin, b_end;
    tensor_extent(&a->tensor, &a_begin, &a_end);
    tensor_extent(&b->tensor, &b_begin, &b_end);
    int64_t apart = (int64_t)((uintptr_t)b->tensor.data - (uintptr_t)a->tensor.data);
    return a->on_gpu == b->on_gpu && a_end && b_end && apart < a_end - b_begin && apart > a_begin - b_end;
}

// The program was compiled for inputs that are apart.
static braze_code check_written(const Checker *checker, int32_t input) {
    const MethodPorts *ports = &checker->signature->inputs;
    const braze_item *const *items = checker->arguments->inputs;
    for (int32_t i = 0; i < ports->count; i++)
        if (i == input ? tensor_repeats(&items[i]->tensor)
                       : ports->items[i].kind == BRAZE_ITEM_TENSOR && may_overlap(items[input], items[i]))
            return status_set(
                checker->status, BRAZE_INVALID_ARGUMENT,
                "the method writes to the input \"%s\", so its elements must not share memory with "
                "those of \"%s\"",
                ports->items[input].name, ports->items[i].name);
    return BRAZE_OK;
}

braze_code arguments_check(const braze_method *method, const braze_item *inputs, int32_t count,
                           const Arguments *arguments, braze_status *status) {
    const Method *signature = method->signature;
    const Checker checker = {method, signature, arguments, status};
    braze_code code = match_ports(&checker, inputs, count);
    for (int32_t i = 0; code == BRAZE_OK && i < signature->inputs.count; i++)
        code = check_kind(&checker, i);
    for (int i = 0; code == BRAZE_OK && i < signature->symbols.count; i++)
        code = find_symbol(&checker, i);
    if (code != BRAZE_OK)
        return code;
    method_evaluate(signature, arguments->symbols, arguments->values);
    for (int32_t i = 0; code == BRAZE_OK && i < signature->inputs.count; i++) {
        code = check_sizes(&checker, i);
        if (code == BRAZE_OK && signature->inputs.items[i].written)
            code = check_written(&checker, i);
    }
    FOR_EACH (guard, signature->guards)
        if (code == BRAZE_OK && !arguments->values[guard->holds])
            code = status_set(status, BRAZE_INVALID_ARGUMENT,
                              "the inputs fail a condition that the method was exported under: %s. Here %s",
                              guard->text, phrase_of_symbols(&checker).text);
    return code;
}
