// A safetensors file, or an index of those in the working folder.
#include "fuzz.h"

#include <string.h>

static void read_either(Reader *reader, const Content *content) {
    (is_safetensors(content) ? safetensors_read : safetensors_read_index)(reader, content);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_tensor_file("./input", data, size, read_either);
    return 0;
}

static void mutate_header(void *context) {
    Mutator *mutator = context;
    uint64_t length = UINT64_MAX;
    if (mutator->size >= sizeof length)
        memcpy(&length, mutator->data, sizeof length);
    if (mutator->size < sizeof length || length > mutator->size - sizeof length) {
        mutator->result = mutate_json(mutator, mutator->data, mutator->size);
        return;
    }
    const char *start = mutator->data + sizeof length;
    Text header = mutate_json(mutator, start, length);
    mutator->result = text_create(&mutator->arena);
    text_append(&mutator->result, &(uint64_t){header.length}, sizeof length);
    text_append(&mutator->result, header.data, header.length);
    text_append(&mutator->result, start + length, mutator->size - sizeof length - length);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return fuzz_mutate(data, size, most, seed, mutate_header);
}
