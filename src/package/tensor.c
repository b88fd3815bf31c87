#include "package/tensor.h"

#include <stdlib.h>
#include <string.h>

braze_tensor braze_tensor_contiguous(void *data, braze_dtype dtype, int32_t rank, const int64_t *sizes) {
    braze_tensor tensor = {.data = data, .dtype = dtype, .rank = rank};
    uint64_t stride = 1;
    for (int i = rank <= BRAZE_MAX_RANK ? rank - 1 : -1; i >= 0; i--) {
        tensor.sizes[i] = sizes[i];
        tensor.strides[i] = (int64_t)stride;
        stride *= sizes[i] > 1 ? (uint64_t)sizes[i] : 1;
    }
    return tensor;
}

bool tensor_is_empty(const braze_tensor *tensor) {
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->sizes[i] == 0)
            return true;
    return false;
}

bool tensor_extent(const braze_tensor *tensor, int64_t *begin, int64_t *end) {
    *begin = *end = 0;
    if (tensor_is_empty(tensor))
        return true;
    int64_t element = *end = braze_dtype_bytes(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) {
        int64_t reach, *side = tensor->strides[i] < 0 ? begin : end;
        if (__builtin_mul_overflow(tensor->sizes[i] - 1, tensor->strides[i], &reach) ||
            __builtin_mul_overflow(reach, element, &reach) || __builtin_add_overflow(*side, reach, side))
            return false;
    }
    return *begin > INT64_MIN / 4 && *end < INT64_MAX / 4;
}

bool tensor_fits(const braze_tensor *tensor, int64_t offset, int64_t storage_bytes) {
    int64_t begin, end, first;
    return !__builtin_mul_overflow(offset, braze_dtype_bytes(tensor->dtype), &first) && first >= 0 &&
           tensor_extent(tensor, &begin, &end) && begin >= -first && (!end || end <= storage_bytes - first);
}

bool tensor_is_dense(const braze_tensor *tensor) {
    int left = 0;
    for (int i = 0; i < tensor->rank; i++)
        left += tensor->sizes[i] != 1;
    for (int64_t stride = 1; left; left--) {
        int next = 0;
        while (next < tensor->rank && (tensor->sizes[next] <= 1 || tensor->strides[next] != stride))
            next++;
        if (next == tensor->rank || __builtin_mul_overflow(stride, tensor->sizes[next], &stride))
            return tensor_is_empty(tensor);
    }
    return true;
}

int64_t tensor_bytes(const braze_tensor *tensor) {
    int64_t bytes = braze_dtype_bytes(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++)
        if (__builtin_mul_overflow(bytes, tensor->sizes[i], &bytes))
            bytes = INT64_MAX;
    return bytes;
}

braze_tensor tensor_like(const braze_tensor *tensor) {
    braze_tensor like = tensor_is_dense(tensor)
                            ? *tensor
                            : braze_tensor_contiguous(NULL, tensor->dtype, tensor->rank, tensor->sizes);
    like.data = NULL;
    return like;
}

bool tensor_repeats(const braze_tensor *tensor) {
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->sizes[i] > 1 && tensor->strides[i] == 0)
            return !tensor_is_empty(tensor);
    return false;
}

const char *tensor_fault(const braze_tensor *tensor) {
    if (tensor->rank < 0 || tensor->rank > BRAZE_MAX_RANK)
        return "has a rank that is negative or past the limit of 16";
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->sizes[i] < 0)
            return "has a negative size";
    int64_t begin, end;
    if (!tensor_extent(tensor, &begin, &end))
        return "has sizes or strides that no memory could hold";
    return end && !tensor->data ? "has no data" : NULL;
}

bool tensor_strides_agree(const braze_tensor *a, const braze_tensor *b) {
    for (int i = 0; i < a->rank; i++)
        if (a->sizes[i] != 1 && a->strides[i] != b->strides[i])
            return tensor_is_empty(a);
    return true;
}

// ---- copying ----

// Steps count bytes.
typedef struct Loop {
    int64_t count, to_step, from_step;
} Loop;

static inline void copy_each(char *to, const char *from, const Loop *loop, size_t bytes) {
    for (int64_t i = 0; i < loop->count; i++)
        memcpy(to + i * loop->to_step, from + i * loop->from_step, bytes);
}

static void copy_runs(char *to, const char *from, const Loop *loops, int depth, size_t run) {
    if (depth > 1)
        for (int64_t i = 0; i < loops->count; i++)
            copy_runs(to + i * loops->to_step, from + i * loops->from_step, loops + 1, depth - 1, run);
    else if (depth == 0)
        memcpy(to, from, run);
    else if (run == 2) // a constant length makes the copy one instruction
        copy_each(to, from, loops, 2);
    else if (run == 4)
        copy_each(to, from, loops, 4);
    else
        copy_each(to, from, loops, run);
}

void braze_tensor_copy(const braze_tensor *to, const braze_tensor *from) {
    if (tensor_is_empty(from))
        return;
    int64_t run = braze_dtype_bytes(from->dtype);
    // In the order of the destination's memory.
    Loop loops[BRAZE_MAX_RANK];
    int depth = 0;
    for (int i = 0; i < from->rank; i++) {
        if (from->sizes[i] == 1)
            continue;
        Loop loop = {from->sizes[i], to->strides[i] * run, from->strides[i] * run};
        int place = depth++;
        for (; place > 0 && llabs(loops[place - 1].to_step) < llabs(loop.to_step); place--)
            loops[place] = loops[place - 1];
        loops[place] = loop;
    }
    while (depth > 0 && loops[depth - 1].to_step == run && loops[depth - 1].from_step == run)
        run *= loops[--depth].count;
    copy_runs(to->data, from->data, loops, depth, (size_t)run);
}
