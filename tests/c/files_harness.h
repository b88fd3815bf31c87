// A fresh directory for each test.
#ifndef BRAZE_TESTS_FILES_HARNESS_H
#define BRAZE_TESTS_FILES_HARNESS_H

#include "harness.h"

#include "base/files.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static Arena arena;
static char *root;

static inline int create_root(void **state) {
    (void)state;
    root = mkdtemp(arena_format(&arena, "/tmp/braze-test-XXXXXX"));
    return !root;
}

static inline int remove_root(void **state) {
    (void)state;
    bool removed = directory_remove(root);
    arena_free(&arena);
    return !removed;
}

static inline char *in_root(const char *path) {
    return arena_format(&arena, "%s/%s", root, path);
}

static inline Text text_of(const char *string) {
    Text text = text_create(&arena);
    text_print(&text, "%s", string);
    return text;
}

static inline Text read_whole(const char *path) {
    Text content;
    assert_true(file_read(&arena, AT_FDCWD, path, &content));
    return content;
}

static inline void put_file(const char *path, const char *content) {
    assert_true(file_write(AT_FDCWD, path, content, strlen(content)));
}

static inline const char *put_script(const char *name, const char *commands) {
    put_file(in_root(name), arena_format(&arena, "#!/bin/sh\n%s\n", commands));
    chmod(in_root(name), S_IRWXU);
    return in_root(name);
}

// How many files match, under the root. `first` may be NULL.
static inline size_t find_files(const char *pattern, char **first) {
    glob_t found = {0};
    glob(in_root(pattern), 0, NULL, &found);
    size_t count = found.gl_pathc;
    if (first && count)
        *first = arena_format(&arena, "%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

#endif
