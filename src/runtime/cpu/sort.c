#include "runtime/cpu/sort.h"

#include "runtime/cpu/tasks.h"

#include <string.h>

enum { INSERTION_RUN = 8, RADIX_LENGTH = 256, LEAST_CANDIDATES = 32 };

typedef struct Entry {
    int64_t key, position;
} Entry;

static void insertion_sort(Entry *entries, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        Entry entry = entries[i];
        int64_t place = i;
        for (; place > 0 && entries[place - 1].key > entry.key; place--)
            entries[place] = entries[place - 1];
        entries[place] = entry;
    }
}

static void merge_sort(Entry *entries, Entry *spare, int64_t count) {
    if (count <= INSERTION_RUN) {
        insertion_sort(entries, count);
        return;
    }
    int64_t half = count / 2;
    merge_sort(entries, spare, half);
    merge_sort(entries + half, spare, count - half);
    memcpy(spare, entries, (size_t)half * sizeof *spare);
    for (int64_t low = 0, high = half, out = 0; low < half; out++) {
        bool take_high = high < count && entries[high].key < spare[low].key;
        entries[out] = *(take_high ? &entries[high] : &spare[low]);
        high += take_high;
        low += !take_high;
    }
}

static inline unsigned key_byte(int64_t key, int shift) {
    return (((uint64_t)key ^ (UINT64_C(1) << 63)) >> shift) & 255;
}

// Bytes in which all keys agree cost nothing, so keys widened from a narrow type take few passes.
static void radix_sort(Entry *entries, Entry *spare, int64_t count) {
    uint64_t varying = 0;
    for (int64_t i = 1; i < count; i++)
        varying |= (uint64_t)(entries[i].key ^ entries[0].key);
    Entry *from = entries, *to = spare;
    for (int shift = 0; shift < 64; shift += 8) {
        if (((varying >> shift) & 255) == 0)
            continue;
        int64_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[key_byte(from[i].key, shift) + 1]++;
        for (int byte = 1; byte < 256; byte++)
            starts[byte] += starts[byte - 1];
        for (int64_t i = 0; i < count; i++)
            to[starts[key_byte(from[i].key, shift)]++] = from[i];
        Entry *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != entries)
        memcpy(entries, from, (size_t)count * sizeof *entries);
}

// Gathers keys that beat the worst one kept so far, and thins them out whenever `capacity` is reached.
static void sort_row(const braze_sort *sort, int64_t row, Entry *entries, int64_t capacity) {
    const int64_t *keys = sort->keys + row * sort->length;
    int64_t count = 0, next = 0;
    for (; next < capacity; next++)
        entries[count++] = (Entry){keys[next], next};
    while (true) {
        (count < RADIX_LENGTH ? merge_sort : radix_sort)(entries, entries + capacity, count);
        if (next == sort->length)
            break;
        count = sort->keep;
        int64_t worst = entries[count - 1].key;
        for (; next < sort->length && count < capacity; next++)
            if (keys[next] < worst)
                entries[count++] = (Entry){keys[next], next};
    }
    for (int64_t i = 0; i < sort->keep; i++)
        sort->positions[row * sort->keep + i] = entries[i].position;
}

void sort_run(const braze_call *call, const braze_sort *sort) {
    if (sort->keep == 0)
        return;
    int64_t capacity = smaller(sort->length, larger(2 * sort->keep, LEAST_CANDIDATES));
    Tasks tasks = tasks_begin(call, sort->rows);
    int64_t row;
    if (!tasks_claim(&tasks, &row))
        return;
    Entry *entries = call->scratch(call, 2 * capacity * (int64_t)sizeof *entries);
    if (!entries)
        return;
    do
        sort_row(sort, row, entries, capacity);
    while (tasks_claim(&tasks, &row));
}
