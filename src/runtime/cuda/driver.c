#include "runtime/cuda/driver.h"

#include "base/arena.h"
#include "runtime/cuda/nvidia.h"

#include <string.h>

Driver driver;

braze_code driver_open(braze_status *status) {
#define X(field, name, ...) #name,
    static const char *const names[] = {DRIVER_FUNCTIONS(X)};
#undef X
    if (!driver.initialize) {
        void *functions[COUNT_OF(names)];
        braze_code code = nvidia_resolve(NVIDIA_DRIVER, names, COUNT_OF(names), functions, status);
        if (code != BRAZE_OK)
            return code;
        memcpy(&driver, functions, sizeof driver);
    }
    return driver_check(driver.initialize(0), "start", status);
}

braze_code driver_check(int result, const char *action, braze_status *status) {
    if (!result)
        return BRAZE_OK;
    const char *text = NULL;
    driver.describe_error(result, &text);
    return status_set(status, result == DRIVER_OUT_OF_MEMORY ? BRAZE_OUT_OF_MEMORY : BRAZE_TOOLCHAIN_FAILED,
                      "CUDA could not %s: %s (error %d)", action, text ? text : "unknown error", result);
}

braze_code driver_launch(const KernelLaunch *launch, bool early, void *stream, braze_status *status) {
    _Alignas(8) LaunchAttribute attribute = {.id = DRIVER_LAUNCH_EARLY, .value = 1};
    LaunchConfiguration configuration = {.shared_bytes = launch->shared_bytes,
                                         .stream = stream,
                                         .attributes = &attribute,
                                         .attribute_count = early};
    memcpy(configuration.blocks, launch->blocks, sizeof launch->blocks);
    memcpy(configuration.threads, launch->threads, sizeof launch->threads);
    return driver_check(driver.launch(&configuration, launch->function, launch->parameters, NULL),
                        "launch a kernel", status);
}
