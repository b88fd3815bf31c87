#include "runtime/cuda/nvidia.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

enum { MOST_FILES = 2 };

typedef struct Library {
    const char *title;
    // The newest first.
    const char *files[MOST_FILES];
    const char *remedy;
} Library;

static const Library libraries[] = {
    [NVIDIA_DRIVER] = {"NVIDIA's driver", {"libcuda.so.1"}, "Install the driver for CUDA 12 or later"},
    [NVIDIA_NVRTC] = {"NVRTC",
                      {"libnvrtc.so.13", "libnvrtc.so.12"},
                      "Install a CUDA build of PyTorch, or the CUDA toolkit and set CUDA_HOME to it"},
    [NVIDIA_CUBLASLT] = {"cuBLASLt",
                         {"libcublasLt.so.13", "libcublasLt.so.12"},
                         "Install a CUDA build of PyTorch, or the CUDA toolkit and set CUDA_HOME to it"},
    [NVIDIA_CUDNN] = {"cuDNN",
                      {"libcudnn.so.9"},
                      "Install a CUDA build of PyTorch, or cuDNN 9 and add its folder to LD_LIBRARY_PATH"},
};

static void *open_first(const Library *library, const char *folder, int flags) {
    void *handle = NULL;
    for (int i = 0; !handle && i < MOST_FILES && library->files[i]; i++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%s%s%s", folder ? folder : "", folder ? "/lib64/" : "",
                       library->files[i]);
        handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL | flags);
    }
    return handle;
}

// The folder of the executable or library that this code is in, with glob's own characters escaped.
static bool own_folder(char pattern[2 * PATH_MAX]) {
    Dl_info own, program;
    char path[PATH_MAX];
    if (!dladdr(libraries, &own) || !dladdr((void *)getauxval(AT_ENTRY), &program) ||
        !realpath(own.dli_fbase == program.dli_fbase ? "/proc/self/exe" : own.dli_fname, path))
        return false;
    for (const char *at = path, *end = strrchr(path, '/'); at < end; *pattern++ = *at++)
        if (strchr("*?[\\", *at))
            *pattern++ = '\\';
    *pattern = '\0';
    return true;
}

// NVIDIA's wheels, seen from where Braze's wheel puts the extension, the runtime and the command. Only
// PyTorch would load them otherwise.
static void *open_from_wheels(const Library *library) {
    static const char *const packages[] = {"..", "../..", "../lib/python3*/*-packages"};
    char folder[2 * PATH_MAX], pattern[3 * PATH_MAX];
    void *handle = NULL;
    if (getauxval(AT_SECURE) || !own_folder(folder))
        return NULL;
    for (size_t place = 0; place < sizeof packages / sizeof *packages; place++)
        for (int i = 0; !handle && i < MOST_FILES && library->files[i]; i++) {
            (void)snprintf(pattern, sizeof pattern, "%s/%s/nvidia/*/lib/%s", folder, packages[place],
                           library->files[i]);
            glob_t found = {0};
            if (glob(pattern, 0, NULL, &found) == 0)
                handle = dlopen(found.gl_pathv[0], RTLD_LAZY | RTLD_LOCAL);
            globfree(&found);
        }
    return handle;
}

// Never closed: callers keep the functions for the life of the process.
static void *open_library(const Library *library) {
    void *handle = open_first(library, NULL, RTLD_NOLOAD);
    if (!handle)
        handle = open_first(library, NULL, 0);
    if (!handle) {
        const char *toolkit = secure_getenv("CUDA_HOME");
        handle = open_first(library, toolkit && *toolkit ? toolkit : "/usr/local/cuda", 0);
    }
    return handle ? handle : open_from_wheels(library);
}

braze_code nvidia_resolve(NvidiaLibrary which, const char *const *names, int count, void **functions,
                          braze_status *status) {
    const Library *library = &libraries[which];
    void *handle = open_library(library);
    if (!handle)
        return status_set(status, BRAZE_TOOLCHAIN_FAILED,
                          "a GPU program needs %s, but %s%s%s was not found. %s.", library->title,
                          library->files[0], library->files[1] ? " or " : "",
                          library->files[1] ? library->files[1] : "", library->remedy);
    for (int i = 0; i < count; i++) {
        functions[i] = dlsym(handle, names[i]);
        if (!functions[i])
            return status_set(status, BRAZE_TOOLCHAIN_FAILED, "this copy of %s is too old: it lacks %s. %s.",
                              library->title, names[i], library->remedy);
    }
    return BRAZE_OK;
}
