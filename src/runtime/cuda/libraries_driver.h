// The part of the CUDA driver API that planning and tuning use, and how any library's functions are found.
#ifndef BRAZE_RUNTIME_CUDA_LIBRARIES_DRIVER_H
#define BRAZE_RUNTIME_CUDA_LIBRARIES_DRIVER_H

#include "runtime/cuda/nvidia.h"

// For lists of X(result, name, parameters...).
#define FUNCTION_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
#define FUNCTION_NAME(result, name, ...) #name,

enum { CUDA_MEMORY_DEVICE = 2, CUDA_CAPTURE_RELAXED = 2, CUDA_STREAM_NON_BLOCKING = 1 };

// One side of a CUDA_MEMCPY3D.
typedef struct CopySide {
    size_t x_bytes, y, z, level;
    int memory;
    void *host, *device, *array, *reserved;
    size_t pitch, height;
} CopySide;

typedef struct BoxCopy {
    CopySide from, to;
    size_t width_bytes, height, depth;
} BoxCopy;

#define LIBRARY_DRIVER_FUNCTIONS(X)                                                      \
    X(int, cuGetErrorString, int error, const char **text)                               \
    X(int, cuCtxGetCurrent, void **context)                                              \
    X(int, cuCtxSetCurrent, void *context)                                               \
    X(int, cuDeviceGetName, char *name, int capacity, int device)                        \
    X(int, cuMemGetInfo_v2, size_t *available, size_t *total)                            \
    X(int, cuMemsetD8Async, void *to, unsigned char value, size_t bytes, void *stream)   \
    X(int, cuMemcpyHtoDAsync_v2, void *to, const void *from, size_t bytes, void *stream) \
    X(int, cuMemcpyDtoDAsync_v2, void *to, const void *from, size_t bytes, void *stream) \
    X(int, cuMemcpy3DAsync_v2, const BoxCopy *copy, void *stream)                        \
    X(int, cuThreadExchangeStreamCaptureMode, int *mode)                                 \
    X(int, cuStreamCreate, void **stream, unsigned flags)                                \
    X(int, cuStreamDestroy_v2, void *stream)                                             \
    X(int, cuStreamSynchronize, void *stream)                                            \
    X(int, cuStreamIsCapturing, void *stream, int *state)                                \
    X(int, cuStreamBeginCapture_v2, void *stream, int mode)                              \
    X(int, cuStreamEndCapture, void *stream, void **graph)                               \
    X(int, cuGraphInstantiateWithFlags, void **executable, void *graph, uint64_t flags)  \
    X(int, cuGraphLaunch, void *executable, void *stream)                                \
    X(int, cuGraphDestroy, void *graph)                                                  \
    X(int, cuGraphExecDestroy, void *executable)                                         \
    X(int, cuEventCreate, void **event, unsigned flags)                                  \
    X(int, cuEventDestroy_v2, void *event)                                               \
    X(int, cuEventRecord, void *event, void *stream)                                     \
    X(int, cuEventElapsedTime, float *milliseconds, void *start, void *end)

typedef struct LibraryDriver {
    LIBRARY_DRIVER_FUNCTIONS(FUNCTION_POINTER)
} LibraryDriver;

// Valid once library_driver_open has succeeded. Calls to that must not overlap.
extern LibraryDriver library_driver;
braze_code library_driver_open(braze_status *status);
// Turns what a driver function returned into a status.
braze_code library_driver_check(int error, braze_status *status);

#endif
