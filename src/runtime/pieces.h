// Several arrays in one stretch of memory, each on cache lines of its own.
#ifndef BRAZE_RUNTIME_PIECES_H
#define BRAZE_RUNTIME_PIECES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { CACHE_LINE = 64 };

// Where to store the address of an array, and the array's size.
typedef struct Piece {
    void *pointer;
    size_t bytes;
} Piece;

#define PIECE(pointer, count) ((Piece){&(pointer), (size_t)(count) * sizeof *(pointer)})

static inline size_t piece_padded_bytes(Piece piece) {
    return (piece.bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static inline int64_t pieces_bytes(const Piece *pieces, int count) {
    size_t total = 0;
    for (int i = 0; i < count; i++)
        total += piece_padded_bytes(pieces[i]);
    return (int64_t)total;
}

// Returns false if `memory` is NULL.
static inline bool pieces_place(const Piece *pieces, int count, char *memory) {
    if (!memory)
        return false;
    for (int i = 0; i < count; memory += piece_padded_bytes(pieces[i++]))
        memcpy(pieces[i].pointer, &memory, sizeof memory);
    return true;
}

#endif
