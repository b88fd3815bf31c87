// Inputs stay real archives, so the readers need no switch to skip their checksums, and `braze` reproduces a
// finding.
#include "fuzz.h"

#include "package/program.h"
#include "package/zipfile_write.h"

#include <string.h>

typedef struct Table {
    char *items;
    int *count;
    size_t element_bytes;
} Table;

// Leaves the machine code alone, which is most of the bytes.
static Text mutate_program(Mutator *mutator, const char *data, size_t size) {
    Program program = program_decode(&mutator->arena, data, size);
    const Table tables[] = {{(char *)&program.header, &(int){1}, sizeof program.header},
#define X(type, name) {(char *)program.name.items, &program.name.count, sizeof(type)},
                            PROGRAM_TABLES(X)
#undef X
    };
    const Table *table = &tables[random_below(mutator, COUNT_OF(tables))];
    size_t bytes = (size_t)*table->count * table->element_bytes;
    if (!bytes || table->element_bytes == 1)
        return mutate_bytes(mutator, data, size);
    int32_t *word = (int32_t *)table->items + random_below(mutator, bytes / sizeof(int32_t));
    if (random_below(mutator, 16))
        *word = (int32_t)mutate_number(mutator, *word);
    else
        --*table->count;
    Text encoded = text_create(&mutator->arena);
    program_encode(&program, &encoded);
    return encoded;
}

static bool is_program(const ZipEntry *entry) {
    return strncmp(entry->name, "programs/", strlen("programs/")) == 0;
}

// Descriptions are chosen by their length, and weights seldom.
static const ZipEntry *choose_entry(Mutator *mutator, const ZipFile *zip) {
    enum { OTHER_SHARE = 16, PROGRAM_SHARE = 2048 };
    const ZipEntry *chosen = NULL;
    size_t total = 0;
    FOR_EACH (entry, zip->entries) {
        size_t share = strstr(entry->name, ".json") ? (size_t)entry->bytes + 1
                       : is_program(entry)          ? PROGRAM_SHARE
                                                    : OTHER_SHARE;
        if (random_below(mutator, total += share) < share)
            chosen = entry;
    }
    return chosen;
}

void mutate_archive(void *context) {
    Mutator *mutator = context;
    ZipFile *zip = zipfile_open_memory(&mutator->arena, mutator->data, mutator->size, "the input");
    const ZipEntry *chosen = choose_entry(mutator, zip);
    size_t room = 1;
    FOR_EACH (entry, zip->entries) {
        zipfile_map(zip, entry);
        if (entry == chosen) {
            Text text = (is_program(entry) ? mutate_program : mutate_json)(mutator, entry->data,
                                                                           (size_t)entry->bytes);
            entry->data = text.data;
            entry->bytes = (int64_t)text.length;
        }
        room += (size_t)entry->bytes + 2 * strlen(entry->name) + 256;
    }

    char *bytes = arena_allocate(&mutator->arena, room, 1);
    FILE *stream = fmemopen(bytes, room, "r+");
    ZipWriter writer;
    fuzz_require(stream && zipfile_begin(&writer, stream), "the mutator cannot write");
    bool written = true;
    FOR_EACH (entry, zip->entries)
        written = written && zipfile_begin_entry(&writer, entry->name, entry->bytes) &&
                  zipfile_append(&writer, entry->data, (uint32_t)entry->bytes);
    if (zipfile_end(&writer) && written)
        mutator->result = (Text){.data = bytes, .length = (size_t)ftello(stream)};
    (void)fclose(stream);
}
