#include "package/tensor.h"
#include "runtime/cuda/session.h"

#include <stdlib.h>

// A thread for each element. `loops` holds a size and two steps, in bytes, for each dimension from the last.
// It is PTX because a machine that only runs packages has no NVRTC.
static const char restride_ptx[] =
    ".version 6.3\n"
    ".target sm_75\n"
    ".address_size 64\n"
    ".visible .entry restride(.param .u64 first_to, .param .u64 first_from, .param .u64 elements,\n"
    "        .param .u64 element_bytes, .param .u64 rank, .param .align 8 .b8 loops[384]) {\n"
    "    .reg .u64 to, from, index, left, loop, size, at, step;\n"
    "    .reg .u32 block, width, lane, byte;\n"
    "    .reg .pred done;\n"
    "    mov.u32 block, %ctaid.x;\n"
    "    mov.u32 width, %ntid.x;\n"
    "    mov.u32 lane, %tid.x;\n"
    "    cvt.u64.u32 index, lane;\n"
    "    mad.wide.u32 index, block, width, index;\n"
    "    ld.param.u64 left, [elements];\n"
    "    setp.ge.u64 done, index, left;\n"
    "    @done ret;\n"
    "    ld.param.u64 to, [first_to];\n"
    "    ld.param.u64 from, [first_from];\n"
    "    ld.param.u64 left, [rank];\n"
    "    mov.u64 loop, loops;\n"
    "next_dimension:\n"
    "    ld.param.u64 size, [loop];\n"
    "    rem.u64 at, index, size;\n"
    "    div.u64 index, index, size;\n"
    "    ld.param.u64 step, [loop + 8];\n"
    "    mad.lo.u64 to, at, step, to;\n"
    "    ld.param.u64 step, [loop + 16];\n"
    "    mad.lo.u64 from, at, step, from;\n"
    "    add.u64 loop, loop, 24;\n"
    "    sub.u64 left, left, 1;\n"
    "    setp.eq.u64 done, left, 0;\n"
    "    @!done bra next_dimension;\n"
    "    ld.param.u64 left, [element_bytes];\n"
    "next_byte:\n"
    "    sub.u64 left, left, 1;\n"
    "    add.u64 at, from, left;\n"
    "    ld.u8 byte, [at];\n"
    "    add.u64 at, to, left;\n"
    "    st.u8 [at], byte;\n"
    "    setp.eq.u64 done, left, 0;\n"
    "    @!done bra next_byte;\n"
    "    ret;\n"
    "}\n";

// The tensors have at least one dimension, or their strides would agree.
static braze_code restride(const Session *session, const braze_tensor *to, const braze_tensor *from,
                           braze_status *status) {
    enum { THREADS = 256 };
    int64_t loops[BRAZE_MAX_RANK][3] = {{0}};
    _Static_assert(sizeof loops == 384, "as the kernel declares them");
    int64_t element = braze_dtype_bytes(from->dtype), elements = tensor_bytes(from) / element,
            rank = from->rank;
    for (int i = 0; i < rank; i++) {
        int64_t *loop = loops[rank - 1 - i];
        loop[0] = from->sizes[i];
        loop[1] = loop[0] > 1 ? to->strides[i] * element : 0;
        loop[2] = loop[0] > 1 ? from->strides[i] * element : 0;
    }
    KernelLaunch launch = {
        .blocks = {(unsigned)((elements + THREADS - 1) / THREADS), 1, 1},
        .threads = {THREADS, 1, 1},
        .parameters = (void *[]){(void *)&to->data, (void *)&from->data, &elements, &element, &rank, loops}};
    Card *card = session->card;
    braze_code code =
        card_kernel(card, restride_ptx, "restride", &card->restride_kernel, &launch.function, status);
    return code == BRAZE_OK ? driver_launch(&launch, false, session->gpu.stream, status) : code;
}

static braze_code copy_bytes(const Session *session, Placed to, Placed from, braze_status *status) {
    size_t bytes = (size_t)tensor_bytes(from.tensor);
    int result =
        (!to.on_gpu    ? driver.download
         : from.on_gpu ? driver.copy
                       : driver.upload)(to.tensor->data, from.tensor->data, bytes, session->gpu.stream);
    braze_code code = driver_check(result, "copy a tensor", status);
    return code == BRAZE_OK && !to.on_gpu ? session_wait(session, status) : code;
}

// Only dense bytes cross, so a side whose strides are in the way gets a dense copy of its own.
static braze_code copy_in_two_steps(const Session *session, Placed to, Placed from, braze_status *status) {
    const braze_tensor *on_host = to.on_gpu ? from.tensor : to.tensor;
    bool on_gpu = tensor_is_dense(on_host);
    braze_tensor between =
        tensor_like(on_gpu || !tensor_is_dense(to.on_gpu ? to.tensor : from.tensor) ? on_host
                    : to.on_gpu                                                     ? to.tensor
                                                                                    : from.tensor);
    int64_t bytes = tensor_bytes(&between);
    braze_code code = on_gpu ? session_allocate(session, bytes, &between.data, status) : BRAZE_OK;
    // CUDA has read pageable memory by the time that an upload returns.
    if (!on_gpu && !(between.data = malloc((size_t)bytes)))
        code = status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while copying a tensor");
    if (code != BRAZE_OK)
        return code;
    code = session_copy(session, (Placed){&between, on_gpu}, from, status);
    if (code == BRAZE_OK)
        code = session_copy(session, to, (Placed){&between, on_gpu}, status);
    if (on_gpu)
        session->gpu.free(session->gpu.context, between.data);
    else
        free(between.data);
    return code;
}

braze_code session_copy(const Session *session, Placed to, Placed from, braze_status *status) {
    if (tensor_is_empty(from.tensor))
        return BRAZE_OK;
    if (!to.on_gpu && !from.on_gpu) {
        braze_tensor_copy(to.tensor, from.tensor);
        return BRAZE_OK;
    }
    if (tensor_strides_agree(to.tensor, from.tensor) && tensor_is_dense(from.tensor))
        return copy_bytes(session, to, from, status);
    return to.on_gpu && from.on_gpu ? restride(session, to.tensor, from.tensor, status)
                                    : copy_in_two_steps(session, to, from, status);
}
