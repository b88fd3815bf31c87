// Writes a zip archive whose entries are stored, aligned to ZIP_ALIGNMENT, and carry no time.
#ifndef BRAZE_PACKAGE_ZIPFILE_WRITE_H
#define BRAZE_PACKAGE_ZIPFILE_WRITE_H

#include "package/zipfile.h"

#include <stdio.h>

typedef struct ZipWriter {
    FILE *stream;
    void *minizip;
} ZipWriter;

// The stream must be able to seek. Each returns false on failure, with the cause in errno. An entry's bytes
// follow its beginning, in any number of pieces. An archive that has begun needs an end.
bool zipfile_begin(ZipWriter *writer, FILE *stream);
bool zipfile_begin_entry(ZipWriter *writer, const char *name, int64_t bytes);
bool zipfile_append(ZipWriter *writer, const void *bytes, uint32_t length);
bool zipfile_end(ZipWriter *writer);

#endif
