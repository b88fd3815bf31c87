// Finds a file of tensors, maps it, and hands it to the reader of its format.
#include "package/tensors/tensors.h"

#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

void reader_refuse(Reader *reader, const Content *content, const char *format, ...) {
    braze_status cause;
    va_list arguments;
    va_start(arguments, format);
    status_set_list(&cause, BRAZE_INVALID_ARGUMENT, format, arguments);
    va_end(arguments);
    arena_fail(&reader->arena, cause.code, "%s: %s", content->path, cause.message);
}

static _Noreturn void fail_to_read(Reader *reader, const char *path, int cause) {
    arena_fail(&reader->arena, io_code(cause), "could not read %s: %s", path, strerror(cause));
}

Content reader_map(Reader *reader, const char *path) {
    // Before the file is opened, since a failure here unwinds.
    PUSH(&reader->arena, reader->mappings, (Content){.path = path});
    Content *content = &reader->mappings.items[reader->mappings.count - 1];
    struct stat about;
    if (stat(path, &about) != 0)
        fail_to_read(reader, path, errno);
    if (!S_ISREG(about.st_mode))
        reader_refuse(reader, content, "it is not a regular file");
    if (about.st_size == 0)
        reader_refuse(reader, content, "the file is empty");
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        fail_to_read(reader, path, errno);
    void *bytes =
        mmap(NULL, (size_t)about.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file, 0);
    int cause = errno;
    close(file);
    if (bytes == MAP_FAILED)
        fail_to_read(reader, path, cause);
    *content = (Content){path, bytes, (size_t)about.st_size};
    return *content;
}

int64_t lay_out_densely(braze_tensor *tensor, bool fortran) {
    int64_t width = braze_dtype_bytes(tensor->dtype), stride = 1, bytes;
    bool empty = false;
    for (int32_t step = 0; step < tensor->rank; step++) {
        int32_t axis = fortran ? step : tensor->rank - 1 - step;
        int64_t size = tensor->sizes[axis];
        tensor->strides[axis] = stride;
        empty |= size == 0;
        if (size < 0 || __builtin_mul_overflow(stride, size ? size : 1, &stride))
            return -1;
    }
    if (__builtin_mul_overflow(stride, width, &bytes))
        return -1;
    return empty ? 0 : bytes;
}

void reader_add(Reader *reader, const char *name, braze_tensor tensor, int64_t bytes) {
    Arena *arena = &reader->arena;
    if ((uintptr_t)tensor.data % (uintptr_t)braze_dtype_bytes(tensor.dtype))
        tensor.data = arena_copy(arena, tensor.data, (size_t)bytes);
    // Kernels count on a bool being 0 or 1.
    unsigned char *flags = tensor.data;
    for (int64_t i = 0; tensor.dtype == BRAZE_BOOL && i < bytes; i++)
        if (flags[i] > 1)
            flags[i] = 1;
    PUSH(arena, reader->names, arena_format(arena, "%s", name));
    PUSH(arena, reader->tensors, tensor);
}

// How many visible files of the folder end in `suffix`. `name` becomes one of them.
static int count_files(Reader *reader, const char *folder, const char *suffix, char name[NAME_MAX + 1]) {
    DIR *listing = opendir(folder);
    if (!listing)
        fail_to_read(reader, folder, errno);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        size_t length = strlen(entry->d_name), ending = strlen(suffix);
        if (entry->d_name[0] == '.' || length <= ending ||
            strcmp(entry->d_name + length - ending, suffix) != 0)
            continue;
        memcpy(name, entry->d_name, length + 1);
        count++;
    }
    closedir(listing);
    return count;
}

static const char *find_checkpoint(Reader *reader, const char *folder) {
    char name[NAME_MAX + 1];
    int count = count_files(reader, folder, ".safetensors.index.json", name);
    if (count == 0)
        count = count_files(reader, folder, ".safetensors", name);
    if (count != 1)
        reader_refuse(reader, &(Content){.path = folder}, "%s",
                      count ? "the folder holds several checkpoints; name the file to read"
                            : "the folder holds no .safetensors file");
    return arena_format(&reader->arena, "%s/%s", folder, name);
}

static bool starts_with(const Content *content, const char *prefix) {
    return content->length >= strlen(prefix) && memcmp(content->bytes, prefix, strlen(prefix)) == 0;
}

// Moves past a byte order mark and white space, up to the brace that opens JSON.
static bool skip_to_json(Content *content) {
    static const char mark[] = "\xef\xbb\xbf";
    size_t start = starts_with(content, mark) ? strlen(mark) : 0;
    while (start < content->length && content->bytes[start] && strchr(" \t\r\n", content->bytes[start]))
        start++;
    if (start == content->length || content->bytes[start] != '{')
        return false;
    *content = (Content){content->path, content->bytes + start, content->length - start};
    return true;
}

typedef struct Opening {
    Reader *reader;
    const char *path;
} Opening;

static void read_any(void *context) {
    const Opening *opening = context;
    Reader *reader = opening->reader;
    struct stat about;
    bool is_folder = stat(opening->path, &about) == 0 && S_ISDIR(about.st_mode);
    Content content = reader_map(reader, is_folder ? find_checkpoint(reader, opening->path) : opening->path);
    if (is_npy(&content))
        npy_read(reader, &content);
    else if (is_safetensors(&content))
        safetensors_read(reader, &content);
    else if (starts_with(&content, "PK\3\4"))
        reader_refuse(reader, &content,
                      "it is a zip archive, such as numpy.savez and torch.save write. Save the tensors with "
                      "numpy.save or as safetensors");
    else if (starts_with(&content, "version https://git-lfs"))
        reader_refuse(reader, &content, "it is a Git LFS pointer. Fetch the file itself with `git lfs pull`");
    else if (skip_to_json(&content))
        safetensors_read_index(reader, &content);
    else
        reader_refuse(reader, &content, "it is neither a .npy file nor a safetensors file or index");
}

braze_code braze_tensor_file_open(const char *path, braze_tensor_file **file, braze_status *status) {
    Reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while opening %s", path);
    braze_code code = arena_try(&reader->arena, status, read_any, &(Opening){reader, path});

    reader->file = (braze_tensor_file){reader->tensors.count, reader->names.items, reader->tensors.items};
    if (code == BRAZE_OK)
        *file = &reader->file;
    else
        braze_tensor_file_close(&reader->file);
    return code;
}

void braze_tensor_file_close(braze_tensor_file *file) {
    Reader *reader = (Reader *)file;
    if (!reader)
        return;
    FOR_EACH (mapping, reader->mappings)
        if (mapping->bytes)
            munmap(mapping->bytes, mapping->length);
    arena_free(&reader->arena);
    free(reader);
}
