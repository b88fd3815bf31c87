#include "runtime/cuda/libraries_driver.h"

#include "base/arena.h"

enum { CUDA_OUT_OF_MEMORY = 2 };

LibraryDriver library_driver;

braze_code library_driver_open(braze_status *status) {
    static const char *const names[] = {LIBRARY_DRIVER_FUNCTIONS(FUNCTION_NAME)};
    static bool is_open;
    braze_code code =
        is_open ? BRAZE_OK
                : nvidia_resolve(NVIDIA_DRIVER, names, COUNT_OF(names), (void **)&library_driver, status);
    is_open = code == BRAZE_OK;
    return code;
}

braze_code library_driver_check(int error, braze_status *status) {
    if (!error)
        return BRAZE_OK;
    const char *text = NULL;
    library_driver.cuGetErrorString(error, &text);
    return status_set(status, error == CUDA_OUT_OF_MEMORY ? BRAZE_OUT_OF_MEMORY : BRAZE_INTERNAL_ERROR,
                      "CUDA error %d: %s", error, text ? text : "unknown");
}
