#include "package/zipfile_write.h"

#include "package/minizip_memory.h"

#include <minizip/zip.h>
#include <string.h>

static void *take_stream(void *stream, const void *name, int mode) {
    (void)name, (void)mode;
    return stream;
}

static int leave_open(void *opaque, void *stream) {
    (void)opaque;
    return fflush(stream);
}

bool zipfile_begin(ZipWriter *writer, FILE *stream) {
    zlib_filefunc64_def access;
    fill_fopen64_filefunc(&access);
    access.zopen64_file = take_stream;
    access.zclose_file = leave_open;
    access.opaque = stream;
    *writer = (ZipWriter){stream, zipOpen2_64("", APPEND_STATUS_CREATE, NULL, &access)};
    return writer->minizip != NULL;
}

// Whether there was an entry to end is all that minizip's ZIP_PARAMERROR says.
static bool end_entry(const ZipWriter *writer) {
    int result = zipCloseFileInZip(writer->minizip);
    return result == ZIP_OK || result == ZIP_PARAMERROR;
}

static bool open_entry(const ZipWriter *writer, const char *name, const void *field, unsigned field_bytes,
                       bool is_large) {
    const zip_fileinfo about = {.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    jmp_buf escape;
    volatile int result = ZIP_INTERNALERROR;
    minizip_escape = &escape;
    if (!setjmp(escape))
        result = zipOpenNewFileInZip64(writer->minizip, name, &about, field, field_bytes, NULL, 0, NULL, 0, 0,
                                       is_large);
    minizip_escape = NULL;
    return result == ZIP_OK;
}

bool zipfile_begin_entry(ZipWriter *writer, const char *name, int64_t bytes) {
    enum { HEADER_BYTES = 30, FIELD_HEADER_BYTES = 4, ZIP64_FIELD_BYTES = 20 };
    if (!end_entry(writer))
        return false;
    bool is_large = bytes >= UINT32_MAX;
    uint64_t unpadded = (uint64_t)ftello(writer->stream) + HEADER_BYTES + strlen(name) + FIELD_HEADER_BYTES +
                        (is_large ? ZIP64_FIELD_BYTES : 0);
    unsigned char padding = -unpadded % ZIP_ALIGNMENT;
    const unsigned char field[FIELD_HEADER_BYTES + ZIP_ALIGNMENT] = {'B', 'Z', padding};
    return open_entry(writer, name, field, FIELD_HEADER_BYTES + padding, is_large);
}

bool zipfile_append(ZipWriter *writer, const void *bytes, uint32_t length) {
    return zipWriteInFileInZip(writer->minizip, bytes, length) == ZIP_OK;
}

bool zipfile_end(ZipWriter *writer) {
    return zipClose(writer->minizip, NULL) == ZIP_OK && !ferror(writer->stream);
}
