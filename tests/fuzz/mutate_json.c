// Jansson gives no coverage, and few changes of bytes leave JSON valid, so this changes the tree.
#include "fuzz.h"

#include "package/json.h"

#include <string.h>

size_t random_below(Mutator *mutator, size_t count) {
    return count ? (size_t)rand_r(&mutator->seed) % count : 0;
}

size_t fuzz_mutate(uint8_t *data, size_t size, size_t most, unsigned seed, void (*mutate)(void *mutator)) {
    enum { ONE_RAW_IN = 10 };
    Mutator mutator = {.seed = seed, .data = (const char *)data, .size = size};
    braze_status status;
    if (random_below(&mutator, ONE_RAW_IN) &&
        arena_try(&mutator.arena, &status, mutate, &mutator) == BRAZE_OK && mutator.result.length &&
        mutator.result.length <= most)
        memcpy(data, mutator.result.data, size = mutator.result.length);
    else
        size = LLVMFuzzerMutate(data, size, most);
    arena_free(&mutator.arena);
    return size;
}

int64_t mutate_number(Mutator *mutator, int64_t number) {
    static const int widths[] = {4, 7, 8, 15, 16, 20, 31, 32, 40, 61, 62, 63};
    uint64_t step = random_below(mutator, 3) - 1;
    switch (random_below(mutator, 5)) {
    case 0:
        return (int64_t)((uint64_t)number + (step ? step : (uint64_t)number));
    case 1:
        return (int64_t)((UINT64_C(1) << widths[random_below(mutator, COUNT_OF(widths))]) + step);
    case 2:
        return (int64_t)(step - (UINT64_C(1) << widths[random_below(mutator, COUNT_OF(widths))]));
    case 3:
        return (int64_t)step;
    default:
        return (int64_t)random_below(mutator, 20) - 3;
    }
}

Text mutate_bytes(Mutator *mutator, const char *data, size_t size) {
    enum { GROWTH = 64 };
    Text text = {&mutator->arena, arena_allocate(&mutator->arena, size + GROWTH + 1, 1),
                 .capacity = size + GROWTH + 1};
    memcpy(text.data, data, size);
    text.length = LLVMFuzzerMutate((uint8_t *)text.data, size, size + GROWTH);
    return text;
}

// A value, which its parent holds by key or else by position. An array's items have the array's name.
typedef struct Place {
    json_t *parent, *value;
    const char *key, *name;
    size_t position;
} Place;

typedef LIST(Place) Places;

static void list_places(Arena *arena, json_t *parent, const char *name, Places *places) {
    const char *key;
    size_t position;
    json_t *value;
    json_object_foreach (parent, key, value) {
        PUSH(arena, *places, (Place){parent, value, key, key, 0});
        list_places(arena, value, key, places);
    }
    json_array_foreach (parent, position, value) {
        PUSH(arena, *places, (Place){parent, value, NULL, name, position});
        list_places(arena, value, name, places);
    }
}

// Usually one that has the same name, and so makes sense in the other's stead.
static const Place *choose_donor(Mutator *mutator, const Places *places, const Place *place) {
    bool any = !random_below(mutator, 6);
    const Place *donor = place;
    size_t seen = 0;
    FOR_EACH (other, *places)
        if (other != place &&
            (any || (strcmp(other->name, place->name) == 0 && !other->key == !place->key)) &&
            !random_below(mutator, ++seen))
            donor = other;
    return donor;
}

// NULL unless it is a leaf.
static json_t *mutate_leaf(Mutator *mutator, const json_t *value) {
    if (json_is_string(value)) {
        Text text = mutate_json(mutator, json_string_value(value), json_string_length(value));
        return json_stringn(text.data, text.length);
    }
    if (json_is_integer(value))
        return json_integer(mutate_number(mutator, json_integer_value(value)));
    if (json_is_real(value))
        return json_real((double)mutate_number(mutator, 1) / 2);
    return json_is_boolean(value) ? json_boolean(json_is_false(value))
           : json_is_null(value)  ? json_integer(1)
                                  : NULL;
}

static void mutate_tree(Mutator *mutator, json_t *root) {
    enum { REMOVE, ADD, RENAME, REPLACE, CHOICES = 10 };
    Places places = {0};
    list_places(&mutator->arena, root, "", &places);
    if (!places.count)
        return;
    const Place *place = &places.items[random_below(mutator, (size_t)places.count)];
    const Place *donor = choose_donor(mutator, &places, place);
    size_t choice = random_below(mutator, CHOICES);
    if (choice == REMOVE) {
        (void)(place->key ? json_object_del(place->parent, place->key)
                          : json_array_remove(place->parent, place->position));
        return;
    }
    json_t *value = choice > REPLACE + 1 ? mutate_leaf(mutator, place->value) : NULL;
    value = value ? value : json_deep_copy(donor->value);
    if (!place->key) {
        (choice == ADD ? json_array_insert_new : json_array_set_new)(place->parent, place->position, value);
        return;
    }
    const char *key = place->key;
    if (choice == RENAME) {
        Text name = mutate_bytes(mutator, key, strlen(key));
        key = arena_format(&mutator->arena, "%.*s", (int)name.length, name.data);
    }
    json_object_set_new(place->parent, choice == ADD ? donor->name : key, value);
}

Text mutate_json(Mutator *mutator, const char *data, size_t size) {
    json_error_t error;
    json_t *root = json_loadb(data, size, 0, &error);
    if (!root)
        return mutate_bytes(mutator, data, size);
    mutate_tree(mutator, json_keep(&mutator->arena, root));
    char *dumped = json_dumps(root, JSON_COMPACT);
    arena_defer(&mutator->arena, free, dumped);
    Text text = text_create(&mutator->arena);
    text_append(&text, dumped, strlen(dumped));
    return text;
}
