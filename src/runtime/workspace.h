#ifndef BRAZE_RUNTIME_WORKSPACE_H
#define BRAZE_RUNTIME_WORKSPACE_H

#include "braze/runtime.h"
#include "runtime/pieces.h"

// Memory that only grows, aligned for any vector. All zeros is an empty block.
typedef struct Block {
    char *data;
    int64_t bytes;
} Block;

// Returns NULL when out of memory. The contents are lost when it grows.
void *block_reserve(Block *block, int64_t bytes);
void block_free(Block *block);
// Asks for huge pages, which spare a large, fresh range most of its page faults and TLB misses.
void prefer_huge_pages(void *data, int64_t bytes);

// Places the pieces in the block. Returns false when out of memory.
bool block_divide(Block *block, const Piece *pieces, int count);

struct braze_workspace {
    // The runtime's own tables for one run, and a CPU program's scratch buffers.
    Block tables, device_tables, scratch;
    Block team_scratch, *thread_scratch;
    int threads;
};

// Returns false when out of memory.
bool workspace_reserve_threads(braze_workspace *workspace, int threads);

#endif
