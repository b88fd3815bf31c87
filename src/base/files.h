// Whole files and directories. A relative path starts at `directory`, an open one or AT_FDCWD. On failure
// each function returns false and leaves the cause in errno. What is created is private to the user.
#ifndef BRAZE_BASE_FILES_H
#define BRAZE_BASE_FILES_H

#include "base/text.h"

#include <fcntl.h>

// What follows a file's name, a dot and random hexadecimal digits while file_write is at work on it.
#define FILE_TEMPORARY_SUFFIX ".partial"

// The code for an errno value.
braze_code io_code(int cause);

// Runs under arena_try.
bool file_read(Arena *arena, int directory, const char *path, Text *content);
// Readers see the old file or all of the new one.
bool file_write(int directory, const char *path, const void *bytes, size_t length);

// Creates missing parents too. A directory that exists is a success.
bool directory_create(const char *path);
// With all that it holds. Links are not followed.
bool directory_remove(const char *path);

#endif
