#include "runtime/cuda/realign.h"

#include <stdlib.h>

// Stores to `original` each byte in which `after` differs from `before`. A plain copy would also write the
// gaps of a strided tensor, where another tensor may have changed meanwhile.
static const char merge_ptx[] = ".version 6.3\n"
                                ".target sm_75\n"
                                ".address_size 64\n"
                                ".visible .entry merge(.param .u64 original, .param .u64 after, .param .u64 "
                                "before, .param .u64 bytes) {\n"
                                "    .reg .u64 at, address;\n"
                                "    .reg .u32 block, width, lane, new, old;\n"
                                "    .reg .pred skip;\n"
                                "    mov.u32 block, %ctaid.x;\n"
                                "    mov.u32 width, %ntid.x;\n"
                                "    mov.u32 lane, %tid.x;\n"
                                "    cvt.u64.u32 at, lane;\n"
                                "    mad.wide.u32 at, block, width, at;\n"
                                "    ld.param.u64 address, [bytes];\n"
                                "    setp.ge.u64 skip, at, address;\n"
                                "    @skip ret;\n"
                                "    ld.param.u64 address, [after];\n"
                                "    add.u64 address, address, at;\n"
                                "    ld.u8 new, [address];\n"
                                "    ld.param.u64 address, [before];\n"
                                "    add.u64 address, address, at;\n"
                                "    ld.u8 old, [address];\n"
                                "    setp.eq.u32 skip, new, old;\n"
                                "    @skip ret;\n"
                                "    ld.param.u64 address, [original];\n"
                                "    add.u64 address, address, at;\n"
                                "    st.u8 [address], new;\n"
                                "    ret;\n"
                                "}\n";

enum { MERGE_THREADS = 512 };

typedef struct Copy {
    void *original;
    // `before` is empty unless the stretch writes the buffer.
    Block after, before;
} Copy;

static braze_code merge(const GpuRun *run, Copy *copy) {
    braze_status *status = run->execution->status;
    KernelLaunch launch = {
        .blocks = {(unsigned)((copy->after.bytes + MERGE_THREADS - 1) / MERGE_THREADS), 1, 1},
        .threads = {MERGE_THREADS, 1, 1},
        .parameters = (void *[]){&copy->original, &copy->after.data, &copy->before.data, &copy->after.bytes}};
    Card *card = run->instance->card;
    braze_code code = card_kernel(card, merge_ptx, "merge", &card->merge_kernel, &launch.function, status);
    return code == BRAZE_OK ? driver_launch(&launch, false, run->gpu->stream, status) : code;
}

static braze_code duplicate(const GpuRun *run, const void *original, int64_t bytes, Block *block) {
    braze_code code = gpu_allocate(run, bytes, block);
    return code == BRAZE_OK
               ? driver_check(driver.copy(block->data, original, (size_t)bytes, run->gpu->stream),
                              "copy a tensor", run->execution->status)
               : code;
}

static braze_code make_copies(GpuRun *run, Copy *copies) {
    const Program *program = run->execution->program;
    const Stretch *stretch = run->stretch;
    braze_code code = BRAZE_OK;
    for (int i = 0; code == BRAZE_OK && i < stretch->buffers.count; i++) {
        int64_t bytes = run->execution->sizes[program->buffers.items[stretch->buffers.items[i]].bytes];
        if (bytes <= 0 || (uintptr_t)run->addresses[i] % GPU_ALIGNMENT == 0)
            continue;
        copies[i].original = run->addresses[i];
        code = duplicate(run, copies[i].original, bytes, &copies[i].after);
        run->addresses[i] = copies[i].after.data;
    }
    for (int step = stretch->begin; step < stretch->end; step++) {
        Span writes = program->steps.items[step].writes;
        for (int i = 0; code == BRAZE_OK && i < writes.count; i++) {
            Copy *copy = &copies[run->stretches->places[writes.first + i]];
            if (copy->original && !copy->before.data)
                code = duplicate(run, copy->after.data, copy->after.bytes, &copy->before);
        }
    }
    return code;
}

braze_code realign_around(GpuRun *run, braze_code (*work)(const GpuRun *run)) {
    int count = run->stretch->buffers.count;
    uintptr_t bits = 0;
    for (int i = 0; i < count; i++)
        bits |= (uintptr_t)run->addresses[i];
    if (bits % GPU_ALIGNMENT == 0)
        return work(run);

    Copy *copies = calloc((size_t)count, sizeof *copies);
    if (!copies)
        return execution_out_of_memory(run->execution, count * (int64_t)sizeof *copies);
    braze_code code = make_copies(run, copies);
    if (code == BRAZE_OK)
        code = work(run);
    for (int i = 0; i < count; i++) {
        if (code == BRAZE_OK && copies[i].before.data)
            code = merge(run, &copies[i]);
        gpu_free(run->gpu, &copies[i].after);
        gpu_free(run->gpu, &copies[i].before);
    }
    free(copies);
    return code;
}
