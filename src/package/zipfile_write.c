// Not with minizip, whose writer uses the memory for an entry's record before it checks that it got any.
#include "package/zipfile_write.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { PLAIN_VERSION = 20, ZIP64_VERSION = 45, ZIP64_FIELD = 1, PADDING_FIELD = 'B' | 'Z' << 8 };

typedef struct ZipRecord {
    struct ZipRecord *next;
    int64_t header, bytes;
    uint32_t crc;
    char name[];
} ZipRecord;

// A little-endian number. The stream remembers a failure.
static void put(const ZipWriter *writer, int64_t number, size_t bytes) {
    (void)fwrite(&number, bytes, 1, writer->stream);
}

// All ones says that a ZIP64 field has the number.
static void put_clamped(const ZipWriter *writer, int64_t number, size_t bytes) {
    put(writer, number >> 8 * bytes ? -1 : number, bytes);
}

static bool is_large(int64_t number) {
    return number >= UINT32_MAX;
}

// What an entry's header and its record in the directory share.
static void put_description(const ZipWriter *writer, const ZipRecord *record, int64_t field_bytes) {
    enum { FIRST_DAY = 0x21 };
    put(writer, is_large(record->bytes) || is_large(record->header) ? ZIP64_VERSION : PLAIN_VERSION, 2);
    // The flags, the method and the time.
    put(writer, 0, 6);
    put(writer, FIRST_DAY, 2);
    put(writer, record->crc, 4);
    put_clamped(writer, record->bytes, 4);
    put_clamped(writer, record->bytes, 4);
    put(writer, (int64_t)strlen(record->name), 2);
    put(writer, field_bytes, 2);
}

static int64_t zip64_field_bytes(const ZipRecord *record, bool with_header) {
    int64_t numbers = 2 * is_large(record->bytes) + with_header;
    return numbers ? 4 + 8 * numbers : 0;
}

static void put_zip64_field(const ZipWriter *writer, const ZipRecord *record, bool with_header) {
    if (!zip64_field_bytes(record, with_header))
        return;
    put(writer, ZIP64_FIELD, 2);
    put(writer, zip64_field_bytes(record, with_header) - 4, 2);
    for (int i = 0; i < 2 && is_large(record->bytes); i++)
        put(writer, record->bytes, 8);
    if (with_header)
        put(writer, record->header, 8);
}

static void put_header(const ZipWriter *writer, const ZipRecord *record) {
    enum { MARK = 0x04034b50, FIXED_BYTES = 30 };
    int64_t fields = 4 + zip64_field_bytes(record, false);
    int64_t padding =
        -(record->header + FIXED_BYTES + (int64_t)strlen(record->name) + fields) & (ZIP_ALIGNMENT - 1);
    put(writer, MARK, 4);
    put_description(writer, record, fields + padding);
    (void)fputs(record->name, writer->stream);
    put(writer, PADDING_FIELD, 2);
    put(writer, padding, 2);
    while (padding--)
        put(writer, 0, 1);
    put_zip64_field(writer, record, false);
}

static void put_record(const ZipWriter *writer, const ZipRecord *record) {
    enum { MARK = 0x02014b50 };
    put(writer, MARK, 6);
    put_description(writer, record, zip64_field_bytes(record, is_large(record->header)));
    // The comment's length, the disk and the attributes.
    put(writer, 0, 6);
    put(writer, 0, 4);
    put_clamped(writer, record->header, 4);
    (void)fputs(record->name, writer->stream);
    put_zip64_field(writer, record, is_large(record->header));
}

static void put_end(const ZipWriter *writer, int64_t count, int64_t directory, int64_t end) {
    enum { MARK = 0x06054b50, ZIP64_MARK = 0x06064b50, LOCATOR_MARK = 0x07064b50, ZIP64_REST_BYTES = 44 };
    if (count >= UINT16_MAX || is_large(end)) {
        put(writer, ZIP64_MARK, 4);
        put(writer, ZIP64_REST_BYTES, 8);
        put(writer, ZIP64_VERSION << 16 | ZIP64_VERSION, 4);
        const int64_t numbers[] = {0, count, count, end - directory, directory, LOCATOR_MARK, end};
        (void)fwrite(numbers, sizeof numbers, 1, writer->stream);
        put(writer, 1, 4);
    }
    put(writer, MARK, 8);
    put_clamped(writer, count, 2);
    put_clamped(writer, count, 2);
    put_clamped(writer, end - directory, 4);
    put_clamped(writer, directory, 4);
    put(writer, 0, 2);
}

// Its header is written again, now that the CRC is known.
static bool end_entry(const ZipWriter *writer) {
    if (!writer->last)
        return true;
    off_t end = ftello(writer->stream);
    if (fseeko(writer->stream, writer->last->header, SEEK_SET) != 0)
        return false;
    put_header(writer, writer->last);
    return fseeko(writer->stream, end, SEEK_SET) == 0 && !ferror(writer->stream);
}

bool zipfile_begin_entry(ZipWriter *writer, const char *name, int64_t bytes) {
    size_t length = strlen(name);
    if (length > UINT16_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    ZipRecord *record = end_entry(writer) ? malloc(sizeof *record + length + 1) : NULL;
    if (!record)
        return false;
    *record = (ZipRecord){.header = ftello(writer->stream), .bytes = bytes};
    memcpy(record->name, name, length + 1);
    *(writer->last ? &writer->last->next : &writer->first) = record;
    writer->last = record;
    put_header(writer, record);
    return !ferror(writer->stream);
}

bool zipfile_append(ZipWriter *writer, const void *bytes, uint32_t length) {
    writer->last->crc = (uint32_t)crc32_z(writer->last->crc, bytes, length);
    return fwrite(bytes, 1, length, writer->stream) == length;
}

bool zipfile_end(ZipWriter *writer) {
    bool written = end_entry(writer);
    int64_t count = 0, directory = ftello(writer->stream);
    for (ZipRecord *record = writer->first, *next; record; record = next, count++) {
        next = record->next;
        put_record(writer, record);
        free(record);
    }
    put_end(writer, count, directory, ftello(writer->stream));
    return fflush(writer->stream) == 0 && written && !ferror(writer->stream);
}
