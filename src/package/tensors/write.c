// Streams tensors of any strides into a file.
#include "package/tensors/tensors.h"

#include "base/files.h"
#include "base/replacement.h"

#include <errno.h>
#include <string.h>

int64_t bytes_to_write(const char *name, const braze_tensor *tensor, braze_status *status) {
    braze_tensor dense = *tensor;
    bool valid = (unsigned)dense.dtype < BRAZE_OPAQUE && dense.rank >= 0 && dense.rank <= BRAZE_MAX_RANK;
    int64_t bytes = valid ? lay_out_densely(&dense, false) : -1;
    if (bytes == 0 || (bytes > 0 && dense.data))
        return bytes;
    status_set(status, BRAZE_INVALID_ARGUMENT, "the tensor for '%s' has no valid dtype, rank, sizes or data",
               name);
    return -1;
}

// The axes from `dense_axis` on are one run of `run_bytes`.
static bool write_axes(FILE *stream, const braze_tensor *tensor, const char *data, int32_t axis,
                       int32_t dense_axis, size_t run_bytes) {
    if (axis == dense_axis)
        return fwrite_unlocked(data, run_bytes, 1, stream) == 1;
    int64_t step = tensor->strides[axis] * braze_dtype_bytes(tensor->dtype);
    for (int64_t i = 0; i < tensor->sizes[axis]; i++)
        if (!write_axes(stream, tensor, data + i * step, axis + 1, dense_axis, run_bytes))
            return false;
    return true;
}

static bool write_elements(FILE *stream, const braze_tensor *tensor) {
    braze_tensor dense = *tensor;
    if (lay_out_densely(&dense, false) == 0)
        return true;
    int32_t axis = tensor->rank;
    int64_t run = braze_dtype_bytes(tensor->dtype);
    while (axis > 0 && (tensor->sizes[axis - 1] == 1 || tensor->strides[axis - 1] == dense.strides[axis - 1]))
        run *= tensor->sizes[--axis];
    return write_axes(stream, tensor, tensor->data, 0, axis, (size_t)run);
}

braze_code write_tensor_file(const char *path, const void *header, size_t length,
                             const braze_tensor *const *tensors, int32_t count, braze_status *status) {
    Replacement file;
    bool written = replacement_begin(&file, path) && fwrite(header, length, 1, file.stream) == 1;
    for (int32_t i = 0; written && i < count; i++)
        written = write_elements(file.stream, tensors[i]);
    if (replacement_end(&file, written))
        return BRAZE_OK;
    return status_set(status, io_code(errno), "could not write %s: %s", path, strerror(errno));
}
