#include "base/files.h"

#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

braze_code io_code(int cause) {
    return cause == ENOMEM ? BRAZE_OUT_OF_MEMORY : BRAZE_IO_FAILED;
}

static bool fail_with(int cause) {
    errno = cause;
    return false;
}

// Moves exactly `length` bytes, and closes the file.
static bool transfer(int file, char *bytes, size_t length, bool writing) {
    if (file < 0)
        return false;
    while (length) {
        ssize_t moved = TEMP_FAILURE_RETRY(writing ? write(file, bytes, length) : read(file, bytes, length));
        if (moved <= 0) {
            int cause = moved ? errno : EIO;
            close(file);
            return fail_with(cause);
        }
        bytes += moved;
        length -= (size_t)moved;
    }
    return close(file) == 0;
}

bool file_read(Arena *arena, int directory, const char *path, Text *content) {
    struct stat about;
    if (fstatat(directory, path, &about, 0) != 0)
        return false;
    if (!S_ISREG(about.st_mode))
        return fail_with(S_ISDIR(about.st_mode) ? EISDIR : EINVAL);
    // Before the file is opened, since a failure here unwinds.
    size_t length = (size_t)about.st_size;
    char *data = arena_allocate(arena, length + 1, 1);
    if (!transfer(openat(directory, path, O_RDONLY | O_CLOEXEC), data, length, false))
        return false;
    *content = (Text){.arena = arena, .data = data, .length = length, .capacity = length + 1};
    return true;
}

bool file_write(int directory, const char *path, const void *bytes, size_t length) {
    uint64_t unique;
    char temporary[PATH_MAX];
    if (getentropy(&unique, sizeof unique) != 0)
        return false;
    if (snprintf(temporary, sizeof temporary, "%s.%016" PRIx64 FILE_TEMPORARY_SUFFIX, path, unique) >=
        PATH_MAX)
        return fail_with(ENAMETOOLONG);
    int file = openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (transfer(file, (char *)bytes, length, true) && renameat(directory, temporary, directory, path) == 0)
        return true;
    int cause = errno;
    unlinkat(directory, temporary, 0);
    return fail_with(cause);
}

bool directory_create(const char *path) {
    char prefix[PATH_MAX];
    if (snprintf(prefix, sizeof prefix, "%s", path) >= PATH_MAX)
        return fail_with(ENAMETOOLONG);
    for (char *slash = prefix; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(prefix, S_IRWXU);
        *slash = '/';
    }
    return mkdir(path, S_IRWXU) == 0 || errno == EEXIST;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *position) {
    (void)about, (void)kind, (void)position;
    return remove(path);
}

bool directory_remove(const char *path) {
    enum { OPEN_DIRECTORIES = 8 };
    return nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS) == 0;
}
