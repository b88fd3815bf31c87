// 3x3 filters by Winograd's F(2x2, 3x3): a tile of four outputs takes 16 multiplications instead of 36. It is
// the largest such tile in which an output depends on no input outside its own window, and whose constants
// are powers of two. Weights are transformed as they are used, so they take no more memory or bandwidth.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_WINOGRAD_H
#define BRAZE_RUNTIME_CPU_VARIANT_WINOGRAD_H

#include "package/winograd.h"
#include "runtime/cpu/variant/product.h"
#include "runtime/cpu/variant/window.h"

#define winograd_take_window OWN_NAME(winograd_take_window)
#define winograd_multiply OWN_NAME(winograd_multiply)
#define winograd_deliver OWN_NAME(winograd_deliver)

enum { WINOGRAD_POINTS = 16, WINOGRAD_TILES = 64, WINOGRAD_DEPTH = 128 };

// One block of input channels for one box. `inputs`, `weights` and `products` have a plane for each point.
typedef struct Winograd {
    int64_t height, width, channels;
    real *inputs, *weights, *products;
    // [pixel][TILE_COLUMNS]: the block's result, and the same summed tap by tap if that is not finite.
    real *outputs, *direct;
} Winograd;

// An odd number of cache lines, so that the planes spread over the cache's sets.
static inline int64_t winograd_plane(int64_t rows, int64_t columns) {
    enum { LINE = CACHE_LINE / REAL_BYTES };
    return (divide_up(rows * round_up(columns, LANES), LINE) | 1) * LINE;
}

// The window covers whole tiles, and whole vectors of channels.
void winograd_take_window(const Winograd *block, const real *from, const Window *window);
// Sets `outputs` from the panel and the nine segments of `direct`, a product that would give the same, and
// prefetches what that would. Returns whether all are finite.
bool winograd_multiply(const Winograd *block, const Product *direct);
// Stores or adds `outputs` where the product's sums go. If `mend`, `direct` replaces those that are not
// finite: the transforms subtract an infinity from itself.
void winograd_deliver(const Winograd *block, const Product *product, bool mend);

#endif
