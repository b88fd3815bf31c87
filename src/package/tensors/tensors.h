// What the readers and writers of tensor files share. Functions with an arena run under arena_try.
#ifndef BRAZE_PACKAGE_TENSORS_H
#define BRAZE_PACKAGE_TENSORS_H

#include "base/arena.h"
#include "braze/tensors.h"

enum {
    // The format's own limit for safetensors, used for an index too.
    MOST_HEADER_BYTES = 100 * 1000 * 1000,
    MOST_FILE_TENSORS = 1000 * 1000,
    MOST_SHARDS = 10 * 1000,
};

// The bytes of a file, which may be changed in memory.
typedef struct Content {
    const char *path;
    char *bytes;
    size_t length;
} Content;

typedef struct Reader {
    braze_tensor_file file;
    Arena arena;
    LIST(const char *) names;
    LIST(braze_tensor) tensors;
    LIST(Content) mappings;
} Reader;

Content reader_map(Reader *reader, const char *path);
_Noreturn void reader_refuse(Reader *reader, const Content *content, const char *format, ...) PRINTF_LIKE(3);
// Takes a tensor whose `bytes` lie within the file.
void reader_add(Reader *reader, const char *name, braze_tensor tensor, int64_t bytes);
// Gives the tensor the strides of C's order or of Fortran's. Returns its bytes, or -1 if no memory could
// hold them.
int64_t lay_out_densely(braze_tensor *tensor, bool fortran);

bool is_npy(const Content *content);
void npy_read(Reader *reader, const Content *content);
bool is_safetensors(const Content *content);
void safetensors_read(Reader *reader, const Content *content);
void safetensors_read_index(Reader *reader, const Content *content);

// Returns the tensor's bytes, or -1 with `status` set if it is malformed.
int64_t bytes_to_write(const char *name, const braze_tensor *tensor, braze_status *status);
// The header, then the elements of each tensor in C's order.
braze_code write_tensor_file(const char *path, const void *header, size_t length,
                             const braze_tensor *const *tensors, int32_t count, braze_status *status);

#endif
