#include "package/zipfile.h"

#include "base/files.h"
#include "package/minizip_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <minizip/unzip.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_NAME_BYTES = 1 << 16, BEST_DEFLATE_RATIO = 1032, ENCRYPTED = 1 };

#define DAMAGED(zip, format, ...) \
    arena_fail((zip)->arena, BRAZE_INVALID_ARGUMENT, "%s is damaged: " format, (zip)->label, __VA_ARGS__)

_Thread_local jmp_buf *minizip_escape;

void *minizip_allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory && minizip_escape)
        longjmp(*minizip_escape, 1);
    return memory;
}

// ---- minizip's view of the bytes ----

typedef struct Cursor {
    const ZipFile *zip;
    uint64_t position;
} Cursor;

static void *open_cursor(void *cursor, const void *name, int mode) {
    (void)name, (void)mode;
    return cursor;
}

static uLong read_cursor(void *opaque, void *stream, void *to, uLong bytes) {
    (void)opaque;
    Cursor *cursor = stream;
    uint64_t left = (uint64_t)cursor->zip->bytes - cursor->position;
    bytes = bytes < left ? bytes : left;
    memcpy(to, cursor->zip->data + cursor->position, bytes);
    cursor->position += bytes;
    return bytes;
}

static ZPOS64_T tell_cursor(void *opaque, void *stream) {
    (void)opaque;
    return ((const Cursor *)stream)->position;
}

static long seek_cursor(void *opaque, void *stream, ZPOS64_T offset, int origin) {
    (void)opaque;
    Cursor *cursor = stream;
    uint64_t end = (uint64_t)cursor->zip->bytes;
    offset += origin == ZLIB_FILEFUNC_SEEK_END   ? end
              : origin == ZLIB_FILEFUNC_SEEK_CUR ? cursor->position
                                                 : 0;
    if (offset > end)
        return -1;
    cursor->position = offset;
    return 0;
}

static int succeed(void *opaque, void *stream) {
    (void)opaque, (void)stream;
    return 0;
}

// minizip asks after a short read, and would otherwise make up the missing bytes.
static int has_failed(void *opaque, void *stream) {
    (void)opaque, (void)stream;
    return true;
}

// ---- the list of entries ----

static bool is_clutter(const char *name) {
    const char *slash = strrchr(name, '/');
    const char *last = slash ? slash + 1 : name;
    return !*last || strcmp(last, ".DS_Store") == 0 || strncmp(name, "__MACOSX/", 9) == 0;
}

// A little-endian number, or all ones if it is not within the archive.
static uint64_t number_at(const ZipFile *zip, uint64_t position, size_t bytes) {
    uint64_t number = 0;
    if (position > (uint64_t)zip->bytes || bytes > (uint64_t)zip->bytes - position)
        return UINT64_MAX;
    memcpy(&number, zip->data + position, bytes);
    return number;
}

// In the order that the ZIP64 field has them.
typedef struct Extent {
    uint64_t bytes, stored_bytes, header;
} Extent;

// From the directory's record, because minizip 1.1 never reads the ZIP64 field where a long has 64 bits.
static Extent read_extent(const ZipFile *zip, uint64_t record, const unz_file_info64 *about) {
    enum { STORED_BYTES = 20, BYTES = 24, HEADER = 42, NAME = 46, ZIP64 = 1 };
    uint64_t numbers[] = {number_at(zip, record + BYTES, 4), number_at(zip, record + STORED_BYTES, 4),
                          number_at(zip, record + HEADER, 4)};
    uint64_t field = record + NAME + about->size_filename, end = field + about->size_file_extra;
    while (field + 4 <= end && end <= (uint64_t)zip->bytes && number_at(zip, field, 2) != ZIP64)
        field += 4 + number_at(zip, field + 2, 2);
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        if (numbers[i] != UINT32_MAX || field + 12 > end)
            continue;
        numbers[i] = number_at(zip, field + 4, 8);
        field += 8;
    }
    return (Extent){numbers[0], numbers[1], numbers[2]};
}

static void add_entry(ZipFile *zip, unzFile reader, char *name) {
    enum { HEADER_MARK = 0x04034b50, NAME_BYTES = 26, FIELD_BYTES = 28, HEADER_BYTES = 30 };
    unz_file_info64 about;
    if (unzGetCurrentFileInfo64(reader, &about, name, MOST_NAME_BYTES, NULL, 0, NULL, 0) != UNZ_OK)
        DAMAGED(zip, "entry %d of its directory cannot be read", zip->entries.count);
    if (is_clutter(name))
        return;
    bool is_deflated = about.compression_method == Z_DEFLATED;
    if (about.flag & ENCRYPTED || (about.compression_method && !is_deflated))
        arena_fail(
            zip->arena, BRAZE_UNSUPPORTED,
            "%s is damaged, or its entry %s is encrypted or compressed with something other than deflate",
            zip->label, name);
    Extent extent = read_extent(zip, unzGetOffset64(reader), &about);
    uint64_t end = (uint64_t)zip->bytes, offset = extent.header + HEADER_BYTES;
    if (number_at(zip, extent.header, 4) != HEADER_MARK || offset > end)
        DAMAGED(zip, "%s is not where the directory says", name);
    offset += number_at(zip, extent.header + NAME_BYTES, 2) + number_at(zip, extent.header + FIELD_BYTES, 2);
    if (offset > end || extent.stored_bytes > end - offset ||
        (is_deflated ? extent.bytes / BEST_DEFLATE_RATIO > extent.stored_bytes
                     : extent.bytes != extent.stored_bytes))
        DAMAGED(zip, "the size of %s is impossible", name);
    PUSH(zip->arena, zip->entries,
         (ZipEntry){.name = arena_format(zip->arena, "%s", name),
                    .bytes = (int64_t)extent.bytes,
                    .crc = (uint32_t)about.crc,
                    .offset = (int64_t)offset,
                    .stored_bytes = (int64_t)extent.stored_bytes,
                    .is_deflated = is_deflated});
}

// The length of the folder that all entries are in, with its slash.
static size_t root_length(const ZipFile *zip) {
    const char *first = zip->entries.count ? zip->entries.items->name : "";
    size_t length = 0;
    for (const char *slash = first; (slash = strchr(slash, '/')); length = (size_t)(++slash - first))
        FOR_EACH (entry, zip->entries)
            if (strncmp(entry->name, first, (size_t)(slash - first) + 1) != 0)
                return length;
    return length;
}

static void close_reader(void *reader) {
    unzClose(reader);
}

static ZipFile *list_entries(ZipFile *zip) {
    Arena *arena = zip->arena;
    Cursor *cursor = arena_copy(arena, &(Cursor){zip, 0}, sizeof(Cursor));
    zlib_filefunc64_def access = {open_cursor, read_cursor, NULL,       tell_cursor,
                                  seek_cursor, succeed,     has_failed, cursor};
    errno = 0;
    unzFile reader = zip->bytes ? unzOpen2_64("", &access) : NULL;
    if (!reader && errno == ENOMEM)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory while opening %s", zip->label);
    if (!reader)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "%s is %s", zip->label,
                   !zip->bytes ? "empty"
                   : zip->bytes < 2 || memcmp(zip->data, "PK", 2) != 0
                       ? "not a zip archive, as .brz and .pt2 files are"
                       : "truncated or damaged: the directory at its end is missing");
    arena_defer(arena, close_reader, reader);
    unz_global_info64 whole;
    unzGetGlobalInfo64(reader, &whole);
    if (whole.number_entry > ZIP_MOST_ENTRIES)
        arena_fail(arena, BRAZE_UNSUPPORTED, "%s is damaged, or has more than the limit of %d entries",
                   zip->label, ZIP_MOST_ENTRIES);
    char *name = arena_allocate(arena, MOST_NAME_BYTES, 1);
    for (uint64_t i = 0; i < whole.number_entry; i++) {
        if ((i ? unzGoToNextFile(reader) : unzGoToFirstFile(reader)) != UNZ_OK)
            DAMAGED(zip, "entry %d of its directory cannot be read", (int)i);
        add_entry(zip, reader, name);
    }
    size_t root = root_length(zip);
    FOR_EACH (entry, zip->entries) {
        entry->name += root;
        *map_intern(arena, &zip->by_name, entry->name, strlen(entry->name)) = entry;
    }
    return zip;
}

static void unmap(void *context) {
    const ZipFile *zip = context;
    if (zip->is_mapped)
        (void)munmap((void *)zip->data, (size_t)zip->bytes);
}

// Returns an errno value.
static int map_file(ZipFile *zip, int file) {
    struct stat about;
    if (fstat(file, &about) != 0)
        return errno;
    if (!S_ISREG(about.st_mode))
        return S_ISDIR(about.st_mode) ? EISDIR : ESPIPE;
    zip->as_opened = about;
    zip->bytes = about.st_size;
    if (!zip->bytes)
        return 0;
    zip->data = mmap(NULL, (size_t)zip->bytes, PROT_READ, MAP_PRIVATE, file, 0);
    zip->is_mapped = zip->data != MAP_FAILED;
    return zip->is_mapped ? 0 : errno;
}

ZipFile *zipfile_open(Arena *arena, const char *path) {
    ZipFile *zip = NEW(arena, ZipFile);
    *zip = (ZipFile){.arena = arena, .label = arena_format(arena, "%s", path)};
    arena_defer(arena, unmap, zip);
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int cause = file < 0 ? errno : map_file(zip, file);
    if (file >= 0)
        close(file);
    if (cause)
        arena_fail(arena, io_code(cause), "cannot read %s: %s", path,
                   cause == ESPIPE ? "it is not a regular file" : strerror(cause));
    return list_entries(zip);
}

ZipFile *zipfile_open_memory(Arena *arena, const void *bytes, size_t length, const char *label) {
    ZipFile *zip = NEW(arena, ZipFile);
    *zip = (ZipFile){
        .arena = arena, .label = arena_format(arena, "%s", label), .data = bytes, .bytes = (int64_t)length};
    return list_entries(zip);
}

ZipEntry *zipfile_find(const ZipFile *zip, const char *name) {
    return map_find(&zip->by_name, name, strlen(name));
}

// ---- their contents ----

static uInt at_most_a_gigabyte(int64_t bytes) {
    return (uInt)(bytes < 1 << 30 ? bytes : 1 << 30);
}

static void inflate_entry(const ZipFile *zip, const ZipEntry *entry, char *to) {
    z_stream stream = {.next_in = (Bytef *)zip->data + entry->offset, .next_out = (Bytef *)to};
    int result = inflateInit2(&stream, -MAX_WBITS);
    while (result == Z_OK) {
        stream.avail_in = at_most_a_gigabyte(entry->stored_bytes - (int64_t)stream.total_in);
        stream.avail_out = at_most_a_gigabyte(entry->bytes - (int64_t)stream.total_out);
        result = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    if (result == Z_MEM_ERROR)
        arena_fail(zip->arena, BRAZE_OUT_OF_MEMORY, "out of memory while inflating %s", entry->name);
    if (result != Z_STREAM_END || (int64_t)stream.total_out != entry->bytes)
        DAMAGED(zip, "%s cannot be inflated", entry->name);
}

const char *zipfile_map(ZipFile *zip, ZipEntry *entry) {
    if (entry->data)
        return entry->data;
    const char *stored = zip->data + entry->offset;
    if (!entry->is_deflated && (uintptr_t)stored % ZIP_ALIGNMENT == 0)
        return entry->data = stored;
    char *copy = arena_allocate(zip->arena, (size_t)entry->bytes + ZIP_ALIGNMENT, 1);
    copy += -(uintptr_t)copy % ZIP_ALIGNMENT;
    if (entry->is_deflated)
        inflate_entry(zip, entry, copy);
    else
        memcpy(copy, stored, (size_t)entry->bytes);
    zipfile_drop_pages(zip, stored, entry->stored_bytes);
    return entry->data = copy;
}

const char *zipfile_read(ZipFile *zip, ZipEntry *entry) {
    const char *data = zipfile_map(zip, entry);
    if (!zip->is_linked && crc32_z(0, (const Bytef *)data, (size_t)entry->bytes) != entry->crc)
        DAMAGED(zip, "%s does not match its checksum", entry->name);
    return data;
}

void zipfile_drop_pages(const ZipFile *zip, const char *data, int64_t bytes) {
    uintptr_t offset = (uintptr_t)data - (uintptr_t)zip->data;
    if (!zip->is_mapped || offset >= (uintptr_t)zip->bytes)
        return;
    size_t before = offset % (size_t)sysconf(_SC_PAGESIZE);
    (void)madvise((void *)(data - before), before + (size_t)bytes, MADV_DONTNEED);
}
