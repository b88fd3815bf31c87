#include "fuzz.h"

static void read_npy(Reader *reader, const Content *content) {
    if (is_npy(content))
        npy_read(reader, content);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_tensor_file("input.npy", data, size, read_npy);
    return 0;
}
