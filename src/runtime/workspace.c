#include "runtime/workspace.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 1 << 12, HUGE_PAGE = 1 << 21 };

void prefer_huge_pages(void *data, int64_t bytes) {
    int64_t skipped = (int64_t)(-(uintptr_t)data % HUGE_PAGE);
    int64_t whole = (bytes - skipped) / HUGE_PAGE * HUGE_PAGE;
    if (whole > 0)
        (void)madvise((char *)data + skipped, (size_t)whole, MADV_HUGEPAGE);
}

// Mapped, so that a block that has been outgrown goes back to the system at once.
void *block_reserve(Block *block, int64_t bytes) {
    if (block->data && bytes <= block->bytes)
        return block->data;
    block_free(block);
    if (bytes > INT64_MAX / 2)
        return NULL;
    bytes = (bytes / PAGE + 1) * PAGE;
    void *data = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    prefer_huge_pages(data, bytes);
    *block = (Block){data, bytes};
    return data;
}

void block_free(Block *block) {
    if (block->data)
        (void)munmap(block->data, (size_t)block->bytes);
    *block = (Block){0};
}

bool block_divide(Block *block, const Piece *pieces, int count) {
    return pieces_place(pieces, count, block_reserve(block, pieces_bytes(pieces, count)));
}

bool workspace_reserve_threads(braze_workspace *workspace, int threads) {
    if (threads <= workspace->threads)
        return true;
    Block *blocks = realloc(workspace->thread_scratch, (size_t)threads * sizeof(Block));
    if (!blocks)
        return false;
    memset(blocks + workspace->threads, 0, (size_t)(threads - workspace->threads) * sizeof(Block));
    workspace->thread_scratch = blocks;
    workspace->threads = threads;
    return true;
}

braze_workspace *braze_workspace_create(void) {
    return calloc(1, sizeof(braze_workspace));
}

void braze_workspace_destroy(braze_workspace *workspace) {
    if (!workspace)
        return;
    block_free(&workspace->tables);
    block_free(&workspace->device_tables);
    block_free(&workspace->scratch);
    block_free(&workspace->team_scratch);
    for (int i = 0; i < workspace->threads; i++)
        block_free(&workspace->thread_scratch[i]);
    free(workspace->thread_scratch);
    free(workspace);
}
