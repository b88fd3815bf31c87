// A matmul of little depth, from registers alone. A thread loads vectors along the depth and ends with vectors
// along a row of the result. The instruction would deal out both otherwise, but any order of the depth does
// that the operands share, and the columns are given to it in the order that undoes its own.

// A warp's part of the result, of which each thread has ROWS rows and VECTORS vectors in each.
template <class Format, int ROWS, int VECTORS> struct WarpTile {
    // The instruction makes two rows and two columns for each thread.
    static constexpr int PAIRS = LANES / 2;
    float sums[ROWS / 2][VECTORS * PAIRS][4];

    struct Operands {
        Words rows[ROWS], columns[VECTORS * PAIRS];
    };

    // Four neighbouring threads share a row. All these count from the tile's corner.
    static DEVICE int row(int r) {
        return 8 * r + threadIdx.x % WARP / 4;
    }
    static DEVICE int vector_start(int v) {
        return (4 * v + threadIdx.x % 4) * LANES;
    }
    static DEVICE int column_to_load(int pair) {
        return (pair / PAIRS * 4 + row(0) / 2) * LANES + pair % PAIRS * 2 + row(0) % 2;
    }

    static DEVICE Words pack(vf32 values) {
        Words words;
#pragma unroll
        for (int i = 0; i < PAIRS; i++)
            words.at[i] = rounded_pair(Format(), values[2 * i], values[2 * i + 1]);
        return words;
    }

    DEVICE void add_products(const Operands &operands) {
#pragma unroll
        for (int word = 0; word < PAIRS; word += 2)
#pragma unroll
            for (int r = 0; r < ROWS; r += 2) {
                const uint32_t *upper = operands.rows[r].at + word, *lower = operands.rows[r + 1].at + word;
#pragma unroll
                for (int pair = 0; pair < VECTORS * PAIRS; pair++)
                    multiply_tile(Format(), sums[r / 2][pair], {upper[0], lower[0], upper[1], lower[1]},
                                  operands.columns[pair].at[word], operands.columns[pair].at[word + 1]);
            }
    }

    DEVICE vf32 vector(int r, int v) const {
        LANEWISE(vf32, sums[r / 2][v * PAIRS + i / 2][r % 2 * 2 + i % 2])
    }
};
