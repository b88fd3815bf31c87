// The part of CUDA's driver API that the runtime uses. Its handles and device addresses are plain pointers
// here.
#ifndef BRAZE_RUNTIME_CUDA_DRIVER_H
#define BRAZE_RUNTIME_CUDA_DRIVER_H

#include "base/status.h"

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_STREAM_NON_BLOCKING = 1,
    DRIVER_HOST_MEMORY_MAPPED = 2,
    DRIVER_CAPTURE_THREAD_LOCAL = 1,
    DRIVER_CAPTURE_RELAXED = 2,
};

// Laid out as CUDA_KERNEL_NODE_PARAMS_v2.
typedef struct KernelLaunch {
    void *function;
    unsigned blocks[3], threads[3], shared_bytes;
    void **parameters, **extra;
    void *kernel, *context;
} KernelLaunch;

// X(field, exported name, parameters...). Each returns zero on success.
#define DRIVER_FUNCTIONS(X)                                                                               \
    X(initialize, cuInit, unsigned flags)                                                                 \
    X(describe_error, cuGetErrorString, int result, const char **text)                                    \
    X(find_device, cuDeviceGet, int *device, int ordinal)                                                 \
    X(retain_context, cuDevicePrimaryCtxRetain, void **context, int device)                               \
    X(push_context, cuCtxPushCurrent_v2, void *context)                                                   \
    X(pop_context, cuCtxPopCurrent_v2, void **context)                                                    \
    X(wait_for_context, cuCtxSynchronize, void)                                                           \
    X(load_module, cuModuleLoadData, void **module, const void *image)                                    \
    X(unload_module, cuModuleUnload, void *module)                                                        \
    X(find_function, cuModuleGetFunction, void **function, void *module, const char *name)                \
    X(allocate_on_host, cuMemHostAlloc, void **memory, size_t bytes, unsigned flags)                      \
    X(copy, cuMemcpyDtoDAsync_v2, void *to, const void *from, size_t bytes, void *stream)                 \
    X(launch, cuLaunchKernel, void *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,    \
      unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void *stream,    \
      void **parameters, void **extra)                                                                    \
    X(create_stream, cuStreamCreate, void **stream, unsigned flags)                                       \
    X(wait_for_stream, cuStreamSynchronize, void *stream)                                                 \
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
braze_code driver_launch(const KernelLaunch *launch, void *stream, braze_status *status);

#endif
