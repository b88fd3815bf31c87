#include "fuzz.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

void fuzz_require(bool holds, const char *what) {
    if (holds)
        return;
    (void)fprintf(stderr, "finding: %s\n", what);
    abort();
}

void fuzz_touch(const braze_tensor *tensor) {
    int64_t last = 0, width = braze_dtype_bytes(tensor->dtype);
    fuzz_require(tensor->rank >= 0 && tensor->rank <= BRAZE_MAX_RANK && width > 0, "a malformed tensor");
    for (int i = 0; i < tensor->rank; i++)
        if (!tensor->sizes[i])
            return;
    for (int i = 0; i < tensor->rank; i++)
        last += (tensor->sizes[i] - 1) * tensor->strides[i];
    fuzz_require((uintptr_t)tensor->data % (uintptr_t)width == 0, "a misaligned tensor");
    const volatile char *bytes = tensor->data;
    (void)bytes[0], (void)bytes[last * width + width - 1];
}

typedef struct Reading {
    Reader *reader;
    Content content;
    void (*read)(Reader *, const Content *);
} Reading;

static void read_and_touch(void *context) {
    const Reading *reading = context;
    reading->read(reading->reader, &reading->content);
    FOR_EACH (tensor, reading->reader->tensors)
        fuzz_touch(tensor);
}

void fuzz_tensor_file(const char *path, const uint8_t *data, size_t size,
                      void (*read)(Reader *, const Content *)) {
    Reading reading = {calloc(1, sizeof(Reader)), {path, malloc(size), size}, read};
    braze_status status;
    if (reading.reader && reading.content.bytes) {
        memcpy(reading.content.bytes, data, size);
        arena_try(&reading.reader->arena, &status, read_and_touch, &reading);
    }
    braze_tensor_file_close((braze_tensor_file *)reading.reader);
    free(reading.content.bytes);
}

// A file may rightly ask for gigabytes of zeros. This does for mappings what run.sh has ASan do for malloc.
void *real_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) __asm__("__real_mmap");
void *map_modestly(void *at, size_t bytes, int access, int flags, int file,
                   off_t offset) __asm__("__wrap_mmap");

void *map_modestly(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
    enum { MOST_BYTES = 64 << 20 };
    if (bytes <= MOST_BYTES)
        return real_mmap(at, bytes, access, flags, file, offset);
    errno = ENOMEM;
    return MAP_FAILED;
}
