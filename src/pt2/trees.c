// Tree specs, which tell how the leaves of the arguments and results nest.
#include "pt2/reader.h"

#include <string.h>

enum { MAX_TREE_DEPTH = 64, MAX_NAME_BYTES = 1024 };

// NULL if it is not JSON.
static json_t *parse(const Reader *reader, const char *text) {
    return text ? json_parse(reader->arena, text, strlen(text), NULL) : NULL;
}

// The keys of a node's children, if it has any. A dataclass lists the fields that are None after the others.
static json_t *keys_of(const Reader *reader, json_t *spec) {
    json_t *context = json_object_get(spec, "context");
    if (json_is_string(context)) {
        json_t *tuples = json_object_get(reader->module, "treespec_namedtuple_fields");
        json_t *fields = json_object_get(json_object_get(tuples, json_string_value(context)), "field_names");
        context = fields ? fields : parse(reader, json_string_value(context));
    }
    if (json_is_object(context))
        context = json_object_get(context, "dict_context");
    if (json_is_array(json_array_get(context, 0)))
        context = json_array_get(context, 0);
    return json_array_size(context) == json_array_size(json_object_get(spec, "children_spec")) ? context
                                                                                               : NULL;
}

static const char *key_at(const Reader *reader, json_t *keys, size_t position) {
    json_t *key = json_array_get(keys, position);
    if (json_is_string(key))
        return json_string_value(key);
    return arena_format(reader->arena, "%lld",
                        json_is_integer(key) ? json_integer_value(key) : (long long)position);
}

static void adopt(const Reader *reader, Tree *parent, Tree *child) {
    PUSH(reader->arena, parent->children, child);
    if (*child->key)
        *map_intern(reader->arena, &parent->by_key, child->key, strlen(child->key)) = child;
}

static Tree *read_node(const Reader *reader, json_t *spec, int depth, int *leaves) {
    if (depth > MAX_TREE_DEPTH)
        reader_unsupported(reader, "its arguments or results nest more than the limit of %d deep",
                           MAX_TREE_DEPTH);
    json_t *children = field_array(reader, spec, "children_spec"), *keys = keys_of(reader, spec);
    Tree *tree = NEW(reader->arena, Tree);
    tree->leaf = json_is_string(json_object_get(spec, "type")) ? -1 : (*leaves)++;
    for (size_t i = 0; tree->leaf < 0 && i < json_array_size(children); i++) {
        Tree *child = read_node(reader, json_array_get(children, i), depth + 1, leaves);
        child->key = key_at(reader, keys, i);
        adopt(reader, tree, child);
    }
    return tree;
}

static Tree *read_tree(const Reader *reader, const char *text) {
    int leaves = 0;
    return read_node(reader, json_array_get(parse(reader, text), 1), 0, &leaves);
}

// Keys are joined by dots. Where that is ambiguous or very long, the leaf's number tells it apart.
static void name_leaves(const Reader *reader, const Tree *tree, const char *path, Map *taken,
                        LeafNames *names) {
    if (strlen(path) > MAX_NAME_BYTES)
        path = "leaf";
    if (tree->leaf >= 0) {
        while (!*path || map_find(taken, path, strlen(path)))
            path = arena_format(reader->arena, "%s#%d", path, tree->leaf);
        *map_intern(reader->arena, taken, path, strlen(path)) = names;
        PUSH(reader->arena, *names, path);
    }
    FOR_EACH (child, tree->children)
        name_leaves(reader, *child,
                    arena_format(reader->arena, "%s%s%s", path, *path ? "." : "", (*child)->key), taken,
                    names);
}

// PyTorch's tree is a pair of the positional arguments and the keyword arguments.
static Tree *read_arguments(Reader *reader, json_t *names) {
    const Tree *pair = read_tree(reader, reader->method->input_tree);
    if (pair->children.count != 2 || pair->children.items[0]->leaf >= 0 || pair->children.items[1]->leaf >= 0)
        reader_damaged(reader, "its arguments are not a tuple and a dictionary");
    Tree *arguments = NEW(reader->arena, Tree);
    arguments->leaf = -1;
    FOR_EACH (argument, pair->children.items[0]->children) {
        const char *name = json_string_value(json_array_get(names, (size_t)arguments->children.count));
        (*argument)->key = name ? name : arena_format(reader->arena, "arg_%s", (*argument)->key);
        PUSH(reader->arena, reader->method->argument_names, (*argument)->key);
        adopt(reader, arguments, *argument);
    }
    FOR_EACH (argument, pair->children.items[1]->children)
        adopt(reader, arguments, *argument);
    return arguments;
}

void tree_read_specs(Reader *reader, LeafNames *inputs, LeafNames *outputs) {
    json_t *whole = json_array_get(field_array(reader, reader->module, "module_call_graph"), 0);
    json_t *signature = field_object(reader, whole, "signature");
    reader->method->input_tree = field_string(reader, signature, "in_spec");
    reader->method->output_tree = field_string(reader, signature, "out_spec");
    reader->arguments = read_arguments(reader, json_object_get(signature, "forward_arg_names"));
    name_leaves(reader, reader->arguments, "", &(Map){0}, inputs);
    const Tree *results = read_tree(reader, reader->method->output_tree);
    bool has_names = results->children.count && !tree_child(results, "0");
    name_leaves(reader, results, has_names ? "" : "output", &(Map){0}, outputs);
}

const Tree *tree_child(const Tree *tree, const char *key) {
    return map_find(&tree->by_key, key, strlen(key));
}
