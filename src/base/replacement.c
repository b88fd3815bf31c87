#include "base/replacement.h"

#include "base/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

// Where the file system allows it, the file has no name until it is whole, so a killed writer leaves nothing.
static int create_beside(Replacement *file) {
    uint64_t unique;
    if (getentropy(&unique, sizeof unique) != 0)
        return -1;
    const char *slash = strrchr(file->path, '/');
    int folder = slash ? (int)(slash + 1 - file->path) : 0;
    if (snprintf(file->temporary, PATH_MAX, "%.*s.%016" PRIx64 FILE_TEMPORARY_SUFFIX, folder, file->path,
                 unique) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    char dot[PATH_MAX];
    (void)snprintf(dot, sizeof dot, "%.*s", folder + 1, file->temporary);
    int descriptor = open(dot, O_RDWR | O_TMPFILE | O_CLOEXEC, DEFFILEMODE);
    file->nameless = descriptor >= 0;
    return file->nameless ? descriptor
                          : open(file->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
}

bool replacement_begin(Replacement *file, const char *path) {
    *file = (Replacement){0};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    file->direct = exists && !S_ISREG(old.st_mode);
    if (file->direct)
        return (file->stream = fopen(path, "we")) != NULL;
    // A link stays one, and its target is replaced.
    if (!realpath(path, file->path) && snprintf(file->path, PATH_MAX, "%s", path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    int descriptor = create_beside(file);
    if (descriptor < 0)
        return false;
    if (exists)
        fchmod(descriptor, old.st_mode & ACCESSPERMS);
    file->stream = fdopen(descriptor, "w+");
    if (!file->stream)
        close(descriptor);
    return file->stream != NULL;
}

static bool put_in_place(const Replacement *file) {
    char own[sizeof "/proc/self/fd/2147483647"];
    (void)snprintf(own, sizeof own, "/proc/self/fd/%d", fileno(file->stream));
    if (file->nameless && linkat(AT_FDCWD, own, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) != 0)
        return false;
    return rename(file->temporary, file->path) == 0;
}

bool replacement_end(Replacement *file, bool complete) {
    bool kept = complete && fflush(file->stream) == 0 && (file->direct || put_in_place(file));
    int cause = errno;
    if (file->stream)
        (void)fclose(file->stream);
    if (!kept && file->temporary[0])
        unlink(file->temporary);
    errno = cause;
    return kept;
}
