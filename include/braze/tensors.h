// Tensors in files: NumPy's .npy, and safetensors. No function here aborts, exits or prints.
#ifndef BRAZE_TENSORS_H
#define BRAZE_TENSORS_H

#include "braze/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Made by the library, which may add fields at the end.
typedef struct braze_tensor_file {
    int32_t count;
    // The one tensor of a .npy file is named "".
    const char *const *names;
    // Aligned and in this machine's byte order. Writing to one leaves the file as it is.
    const braze_tensor *tensors;
} braze_tensor_file;

// Maps a .npy file, a safetensors file, the JSON index of a sharded checkpoint, or a folder that holds one
// checkpoint. The content tells the format, whatever the name. Nothing is ever unpickled.
braze_code braze_tensor_file_open(const char *path, braze_tensor_file **file, braze_status *status);
void braze_tensor_file_close(braze_tensor_file *file);

// Both take host tensors with any strides, and replace the file only once all of it is written.
braze_code braze_npy_write(const char *path, const braze_tensor *tensor, braze_status *status);
braze_code braze_safetensors_write(const char *path, const char *const *names, const braze_tensor *tensors,
                                   int32_t count, braze_status *status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
