// From operands to a method's inputs. Those with names are placed first, and the rest fill the gaps in order.
#include "cli/cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

typedef struct Binding {
    Session *session;
    bool *given;
} Binding;

static const braze_port *port_of(const Binding *binding, int32_t index) {
    return braze_method_port(binding->session->method, BRAZE_INPUTS, index);
}

// What the method needs, for the end of a message.
static const char *list_inputs(const Binding *binding) {
    const char *list = NULL;
    for (int32_t i = 0; i < binding->session->input_count; i++)
        if (!port_of(binding, i)->fixed)
            list = format_text("%s%s%s", list ? list : "", list ? ", " : "", port_of(binding, i)->name);
    return format_text("the method takes %s", list ? list : "no inputs");
}

static int32_t find_input(const Binding *binding, const char *name) {
    for (int32_t i = 0; i < binding->session->input_count; i++)
        if (strcmp(port_of(binding, i)->name, name) == 0)
            return i;
    return -1;
}

static void give(const Binding *binding, int32_t index, braze_item item) {
    if (binding->given[index])
        fail("input \"%s\" is given twice", port_of(binding, index)->name);
    binding->given[index] = true;
    binding->session->inputs[index] = item;
}

// A number may come as a tensor of one element too, which lets one safetensors file hold a whole call.
static void give_tensor(const Binding *binding, int32_t index, const braze_tensor *tensor) {
    braze_item item = {.kind = BRAZE_ITEM_TENSOR, .tensor = *tensor};
    if (port_of(binding, index)->example.kind != BRAZE_ITEM_TENSOR && tensor->rank == 0) {
        long double value = read_element(tensor, 0);
        if (is_floating(tensor->dtype))
            item = (braze_item){.kind = BRAZE_ITEM_REAL, .real = (double)value};
        else if (value <= INT64_MAX)
            item = (braze_item){.kind = tensor->dtype == BRAZE_BOOL ? BRAZE_ITEM_BOOL : BRAZE_ITEM_INTEGER,
                                .integer = (int64_t)value};
    }
    give(binding, index, item);
}

// Whatever is no number is a string, and the library says if that is not what the method wants.
static braze_item parse_value(const char *text, braze_item_kind wanted) {
    braze_item string = {.kind = BRAZE_ITEM_STRING, .string = text};
    if (wanted == BRAZE_ITEM_STRING || !*text)
        return string;
    if (strcasecmp(text, "none") == 0)
        return (braze_item){.kind = BRAZE_ITEM_NONE};
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return (braze_item){.kind = BRAZE_ITEM_BOOL, .integer = strcasecmp(text, "true") == 0};
    char *end;
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (!*end && !errno && wanted != BRAZE_ITEM_REAL)
        return (braze_item){.kind = BRAZE_ITEM_INTEGER, .integer = integer};
    double real = strtod(text, &end);
    return *end ? string : (braze_item){.kind = BRAZE_ITEM_REAL, .real = real};
}

static void give_word(const Binding *binding, int32_t index, const char *word) {
    const braze_port *port = port_of(binding, index);
    if (port->example.kind != BRAZE_ITEM_TENSOR && (port->fixed || access(word, F_OK) != 0)) {
        give(binding, index, parse_value(word, port->example.kind));
        return;
    }
    const braze_tensor_file *file = open_tensors(word);
    int32_t which = 0;
    while (file->count != 1 && which < file->count && strcmp(file->names[which], port->name) != 0)
        which++;
    if (which == file->count)
        fail("%s holds %d tensors, and none is named \"%s\"", word, file->count, port->name);
    give_tensor(binding, index, &file->tensors[which]);
}

// Returns false if the operand names no input.
static bool give_by_name(const Binding *binding, const char *word) {
    if (access(word, F_OK) != 0) {
        const char *value, *name = split_assignment(word, &value);
        // A mistyped path is no assignment, even with a '=' in it.
        if (!name || (strchr(name, '/') && find_input(binding, name) < 0))
            return false;
        if (find_input(binding, name) < 0)
            fail("there is no input named \"%s\"; %s", name, list_inputs(binding));
        give_word(binding, find_input(binding, name), value);
        return true;
    }
    const braze_tensor_file *file = open_tensors(word);
    if (file->count == 1 && find_input(binding, file->names[0]) < 0)
        return false;
    for (int32_t i = 0; i < file->count; i++) {
        int32_t index = find_input(binding, file->names[i]);
        if (index < 0)
            fail("%s holds \"%s\", but there is no such input; %s", word, file->names[i],
                 list_inputs(binding));
        give_tensor(binding, index, &file->tensors[i]);
    }
    return true;
}

void read_inputs(Session *session, const Arguments *arguments, bool invent) {
    Binding binding = {session, allocate((size_t)session->input_count, sizeof(bool))};
    Strings unnamed = {allocate((size_t)arguments->operands.count, sizeof(char *)), 0};
    for (int i = 1; i < arguments->operands.count; i++)
        if (!give_by_name(&binding, arguments->operands.items[i]))
            unnamed.items[unnamed.count++] = arguments->operands.items[i];

    int next = 0;
    for (int32_t i = 0; i < session->input_count; i++) {
        const braze_port *port = port_of(&binding, i);
        if (binding.given[i])
            continue;
        session->inputs[i] = port->example;
        if (port->fixed)
            continue;
        if (next < unnamed.count)
            give_word(&binding, i, unnamed.items[next++]);
        else if (!invent)
            fail("input \"%s\" is missing; %s", port->name, list_inputs(&binding));
        else if (port->example.kind == BRAZE_ITEM_TENSOR)
            session->inputs[i].tensor = invent_tensor(&port->example.tensor);
    }
    if (next < unnamed.count)
        fail("%s is one input too many; %s", unnamed.items[next], list_inputs(&binding));
}
