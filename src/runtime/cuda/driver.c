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

braze_code driver_launch(const KernelLaunch *launch, void *stream, braze_status *status) {
    return driver_check(driver.launch(launch->function, launch->blocks[0], launch->blocks[1],
                                      launch->blocks[2], launch->threads[0], launch->threads[1],
                                      launch->threads[2], launch->shared_bytes, stream, launch->parameters,
                                      NULL),
                        "launch a kernel", status);
}
