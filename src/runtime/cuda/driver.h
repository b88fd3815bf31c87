// The part of CUDA's driver API that the runtime uses. Its handles and device addresses are plain pointers
// here.
#ifndef BRAZE_RUNTIME_CUDA_DRIVER_H
#define BRAZE_RUNTIME_CUDA_DRIVER_H

#include "base/status.h"

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_PTX_TOO_NEW = 222,
    DRIVER_STREAM_NON_BLOCKING = 1,
    DRIVER_EVENT_WITHOUT_TIMING = 2,
    DRIVER_HOST_MEMORY_PORTABLE = 1,
    DRIVER_HOST_MEMORY_MAPPED = 2,
    DRIVER_CAPTURE_THREAD_LOCAL = 1,
    DRIVER_CAPTURE_RELAXED = 2,
    DRIVER_DEVICE_MEMORY = 2,
    DRIVER_LAUNCH_EARLY = 6,
};

// Laid out as CUDA_KERNEL_NODE_PARAMS_v2.
typedef struct KernelLaunch {
    void *function;
    unsigned blocks[3], threads[3], shared_bytes;
    void **parameters, **extra;
    void *kernel, *context;
} KernelLaunch;

// Laid out as CUlaunchAttribute and CUlaunchConfig.
typedef struct LaunchAttribute {
    int id, padding, value, rest[15];
} LaunchAttribute;

typedef struct LaunchConfiguration {
    unsigned blocks[3], threads[3], shared_bytes;
    void *stream;
    LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfiguration;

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

// Laid out as CUmemPoolProps.
typedef struct PoolProperties {
    int kind, handle_kinds, location, device;
    void *security;
    unsigned char reserved[64];
} PoolProperties;

// X(field, exported name, parameters...). Each returns zero on success.
#define DRIVER_FUNCTIONS(X)                                                                               \
    X(initialize, cuInit, unsigned flags)                                                                 \
    X(describe_error, cuGetErrorString, int result, const char **text)                                    \
    X(find_device, cuDeviceGet, int *device, int ordinal)                                                 \
    X(name_device, cuDeviceGetName, char *name, int capacity, int device)                                 \
    X(retain_context, cuDevicePrimaryCtxRetain, void **context, int device)                               \
    X(get_context, cuCtxGetCurrent, void **context)                                                       \
    X(set_context, cuCtxSetCurrent, void *context)                                                        \
    X(push_context, cuCtxPushCurrent_v2, void *context)                                                   \
    X(pop_context, cuCtxPopCurrent_v2, void **context)                                                    \
    X(wait_for_context, cuCtxSynchronize, void)                                                           \
    X(load_module, cuModuleLoadData, void **module, const void *image)                                    \
    X(unload_module, cuModuleUnload, void *module)                                                        \
    X(find_function, cuModuleGetFunction, void **function, void *module, const char *name)                \
    X(allocate, cuMemAlloc_v2, void **memory, size_t bytes)                                               \
    X(free, cuMemFree_v2, void *memory)                                                                   \
    X(allocate_on_host, cuMemHostAlloc, void **memory, size_t bytes, unsigned flags)                      \
    X(free_on_host, cuMemFreeHost, void *memory)                                                          \
    X(inspect_device, cuDeviceGetAttribute, int *value, int attribute, int device)                        \
    X(create_pool, cuMemPoolCreate, void **pool, const PoolProperties *properties)                        \
    X(configure_pool, cuMemPoolSetAttribute, void *pool, int attribute, void *value)                      \
    X(trim_pool, cuMemPoolTrimTo, void *pool, size_t keep)                                                \
    X(allocate_from_pool, cuMemAllocFromPoolAsync, void **memory, size_t bytes, void *pool, void *stream) \
    X(free_to_pool, cuMemFreeAsync, void *memory, void *stream)                                           \
    X(download, cuMemcpyDtoHAsync_v2, void *to, const void *from, size_t bytes, void *stream)             \
    X(count_memory, cuMemGetInfo_v2, size_t *available, size_t *total)                                    \
    X(fill, cuMemsetD8Async, void *to, unsigned char value, size_t bytes, void *stream)                   \
    X(upload, cuMemcpyHtoDAsync_v2, void *to, const void *from, size_t bytes, void *stream)               \
    X(copy_box, cuMemcpy3DAsync_v2, const BoxCopy *copy, void *stream)                                    \
    X(copy, cuMemcpyDtoDAsync_v2, void *to, const void *from, size_t bytes, void *stream)                 \
    X(launch, cuLaunchKernelEx, const LaunchConfiguration *launch, void *function, void **parameters,     \
      void **extra)                                                                                       \
    X(create_stream, cuStreamCreate, void **stream, unsigned flags)                                       \
    X(wait_for_stream, cuStreamSynchronize, void *stream)                                                 \
    X(destroy_stream, cuStreamDestroy_v2, void *stream)                                                   \
    X(call_on_host, cuLaunchHostFunc, void *stream, void (*function)(void *context), void *context)       \
    X(create_event, cuEventCreate, void **event, unsigned flags)                                          \
    X(record_event, cuEventRecord, void *event, void *stream)                                             \
    X(wait_for_event, cuEventSynchronize, void *event)                                                    \
    X(await_event, cuStreamWaitEvent, void *stream, void *event, unsigned flags)                          \
    X(time_between, cuEventElapsedTime, float *milliseconds, void *start, void *end)                      \
    X(destroy_event, cuEventDestroy_v2, void *event)                                                      \
    X(is_capturing, cuStreamIsCapturing, void *stream, int *state)                                        \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int *mode)                                \
    X(begin_capture, cuStreamBeginCapture_v2, void *stream, int mode)                                     \
    X(inspect_capture, cuStreamGetCaptureInfo_v2, void *stream, int *state, uint64_t *id, void **graph,   \
      void *const **last_nodes, size_t *count)                                                            \
    X(end_capture, cuStreamEndCapture, void *stream, void **graph)                                        \
    X(instantiate, cuGraphInstantiateWithFlags, void **executable, void *graph, unsigned long long flags) \
    X(update_node, cuGraphExecKernelNodeSetParams_v2, void *executable, void *node,                       \
      const KernelLaunch *launch)                                                                         \
    X(launch_graph, cuGraphLaunch, void *executable, void *stream)                                        \
    X(destroy_executable, cuGraphExecDestroy, void *executable)                                           \
    X(destroy_graph, cuGraphDestroy, void *graph)

typedef struct Driver {
#define X(field, name, ...) int (*field)(__VA_ARGS__);
    DRIVER_FUNCTIONS(X)
#undef X
} Driver;

// Filled in by the first driver_open that succeeds. Calls of driver_open must not overlap.
extern Driver driver;
braze_code driver_open(braze_status *status);

// Turns a function's result into a code. `action` completes "CUDA could not".
braze_code driver_check(int result, const char *action, braze_status *status);
// An `early` kernel may start before the one ahead of it in the stream has ended.
braze_code driver_launch(const KernelLaunch *launch, bool early, void *stream, braze_status *status);

#endif
