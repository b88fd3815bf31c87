// Reads zip archives, from a mapped file or from memory. Opening and reading run under arena_try, and what
// they return lasts until the arena is freed. Their messages name the archive.
#ifndef BRAZE_PACKAGE_ZIPFILE_H
#define BRAZE_PACKAGE_ZIPFILE_H

#include "base/map.h"
#include "braze/model.h"

#include <sys/stat.h>

enum { ZIP_ALIGNMENT = 64, ZIP_MOST_ENTRIES = 1 << 20 };

typedef struct ZipEntry {
    // Without the root folder, if all entries are in one.
    const char *name;
    int64_t bytes;
    uint32_t crc;
    // Where its bytes lie in the archive, and whether they are deflated there.
    int64_t offset, stored_bytes;
    bool is_deflated;
    // Set once it has been mapped.
    const char *data;
    // As in braze_linked_entry.
    void (*const *kernels)(void);
} ZipEntry;

typedef struct ZipFile {
    Arena *arena;
    // What messages call it.
    const char *label;
    const char *data;
    int64_t bytes;
    bool is_mapped;
    struct stat as_opened;
    // Whether its entries lie in a library instead of an archive, with no CRC.
    bool is_linked;
    // Its files. Folders, and what macOS adds when it zips one, are left out.
    LIST(ZipEntry) entries;
    Map by_name;
} ZipFile;

ZipFile *zipfile_open(Arena *arena, const char *path);
// The bytes are not copied.
ZipFile *zipfile_open_memory(Arena *arena, const void *bytes, size_t length, const char *label);
ZipFile *zipfile_open_linked(Arena *arena, const braze_linked_entry *entries, const char *label);
// An archive, or a shared library with such entries.
ZipFile *zipfile_open_either(Arena *arena, const char *path);

// NULL if there is none.
ZipEntry *zipfile_find(const ZipFile *zip, const char *name);
// An entry's bytes, aligned to ZIP_ALIGNMENT: in place if they are stored so, and otherwise copied or
// inflated. No zero follows them. Reading also checks them against their CRC; mapping does not.
const char *zipfile_map(ZipFile *zip, ZipEntry *entry);
const char *zipfile_read(ZipFile *zip, ZipEntry *entry);

// Lets the system take back the pages of a range, if it lies in the mapped file. They stay readable.
void zipfile_drop_pages(const ZipFile *zip, const char *data, int64_t bytes);

#endif
