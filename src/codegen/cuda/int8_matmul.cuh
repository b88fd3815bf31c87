// Multiplies 16-bit rows by int8 weights on tensor cores. A block makes ROWS rows of the result, and each of
// its warps 32 columns. In a step a thread converts 32 neighbouring weights of four columns. The instruction
// would deal out the depth otherwise, but any order does that both operands share.

// A step takes a whole cache line of each column.
constexpr int DEPTH_STEP = 128, OWN_DEPTH = DEPTH_STEP / 4, OWN_COLUMNS = 4, PREFETCHED_STEPS = 2;

template <class Bits> struct Lines {
    const Bits *first;
    int64_t stride;
    DEVICE const Bits *operator[](int64_t line) const {
        return first + line * stride;
    }
};

// ---- pairs of 16-bit numbers in one register ----

// The low seven bits and the sign bit each become a number with 128 added, and one is taken from the other.
DEVICE uint32_t pair_of_bytes(format_bf16, uint32_t word, int half) {
    uint32_t bytes = __byte_perm(word, 0x43434343, half ? 0x4342 : 0x4140), pair;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(pair)
        : "r"(bytes & 0xff80ff80), "r"(0xbf80bf80), "r"(bytes & 0xff7fff7f));
    return pair;
}

// Each byte becomes a number with 1,152 added.
DEVICE uint32_t pair_of_bytes(format_f16, uint32_t word, int half) {
    uint32_t pair = __byte_perm(word ^ 0x80808080, 0x64646464, half ? 0x4342 : 0x4140);
    asm("sub.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x64806480));
    return pair;
}

// ---- the weights ----

struct Unscaled {
    struct Factors {};
    DEVICE Factors at(int64_t, int) const {
        return {};
    }
    template <class Format> static DEVICE uint32_t pair(Format, uint32_t word, int half, Factors) {
        return pair_of_bytes(Format(), word, half);
    }
};

// A scale, and perhaps a zero point, for each GROUP of a column.
template <class ScaleFormat, int GROUP> struct Scaled {
    Lines<typename ScaleFormat::Bits> scales;
    Lines<int8_t> zeros;

    struct Factors {
        typename ScaleFormat::Bits scale;
        int8_t zero;
    };
    DEVICE Factors at(int64_t column, int depth) const {
        return {scales[column][depth / GROUP], zeros.first ? zeros[column][depth / GROUP] : int8_t()};
    }
    template <class Format> static DEVICE uint32_t pair(Format, uint32_t word, int half, Factors factors) {
        auto weight = [&](int byte) {
            float biased = __uint_as_float(__byte_perm(word ^ 0x80808080, SHORT_BIAS, 0x7650 + byte));
            return (biased - __int_as_float(SHORT_BIAS + factors.zero)) * ScaleFormat::decode(factors.scale);
        };
        return rounded_pair(Format(), weight(2 * half), weight(2 * half + 1));
    }
};

// ---- the product ----

template <class Format, int ROWS, int DEPTH, int COLUMNS, class Scaling> struct Int8Matmul {
    // Of 16 bytes, in a step of one row; and how many of them a thread copies.
    static constexpr int CHUNKS = 16, OWN_CHUNKS = (ROWS * CHUNKS + THREADS - 1) / THREADS;
    static constexpr int STEPS = (DEPTH + DEPTH_STEP - 1) / DEPTH_STEP, STAGES = 3;
    typedef Words Stage[OWN_CHUNKS * THREADS / CHUNKS][CHUNKS];
    typedef float Sums[ROWS / 8][2][4];

    // These two begin at the block's first row.
    Lines<int16_t> left;
    float *result;
    Lines<int8_t> weights;
    int64_t rows;
    int block_column;
    Scaling scaling;

    struct Weights {
        Words bytes[OWN_COLUMNS][2];
        typename Scaling::Factors factors[OWN_COLUMNS][2];
    };

    DEVICE int first_column() const {
        return block_column + threadIdx.x / 4 * OWN_COLUMNS;
    }

    // Columns past the end repeat the last, and are not stored.
    static DEVICE int within(int column) {
        return COLUMNS % THREADS ? smaller(column, COLUMNS - 1) : column;
    }

    // Where a chunk lies in a stage, so that the reads of two rows meet in no bank.
    static DEVICE int place_of(int row, int chunk) {
        return chunk ^ row % 2 ^ chunk / 8 * 2;
    }

    DEVICE void prefetch_step(int step) const {
        int depth = step * DEPTH_STEP + threadIdx.x % 4 * OWN_DEPTH;
#pragma unroll
        for (int i = 0; i < OWN_COLUMNS; i++)
            if (step < STEPS && depth < DEPTH)
                prefetch(weights[within(first_column() + i)] + depth);
    }

    DEVICE void prefetch_weights() const {
#pragma unroll
        for (int step = 0; step < PREFETCHED_STEPS; step++)
            prefetch_step(step);
    }

    DEVICE Weights load_weights(int step) const {
        Weights own = {};
#pragma unroll
        for (int i = 0; i < 2 * OWN_COLUMNS; i++) {
            int column = i % OWN_COLUMNS, half = i / OWN_COLUMNS;
            int depth = step * DEPTH_STEP + threadIdx.x % 4 * OWN_DEPTH + half * sizeof(Words);
            if (DEPTH % DEPTH_STEP && depth >= DEPTH)
                continue;
            own.bytes[column][half] = *(const Words *)(weights[within(first_column() + column)] + depth);
            own.factors[column][half] = scaling.at(within(first_column() + column), depth);
        }
        return own;
    }

    // Zeros take the place of what is past an end.
    DEVICE void start_copy(Stage &stage, int step) const {
        int chunk = threadIdx.x % CHUNKS, depth = step * DEPTH_STEP + chunk * (DEPTH_STEP / CHUNKS);
#pragma unroll
        for (int i = 0; i < OWN_CHUNKS; i++) {
            int row = i * (THREADS / CHUNKS) + threadIdx.x / CHUNKS;
            start_copy_or_zeros(&stage[row][place_of(row, chunk)], left[row] + depth,
                                step < STEPS && depth < DEPTH && row < rows);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    // The instruction's 16 rows are two columns of each thread, and its 8 columns are rows of the result.
    static DEVICE void multiply(const Stage &stage, const Weights &own, Sums &sums) {
        int row = threadIdx.x % WARP / 4;
#pragma unroll
        for (int chunk = 0; chunk < 4; chunk++) {
            Words tiles[2][2];
#pragma unroll
            for (int i = 0; i < 16; i++) {
                int word = i / 8, column = i / 2 % 4, half = i % 2;
                tiles[word][column / 2].at[2 * half + column % 2] =
                    Scaling::pair(Format(), own.bytes[column][chunk / 2].at[chunk % 2 * 2 + word], half,
                                  own.factors[column][chunk / 2]);
            }
#pragma unroll
            for (int tile = 0; tile < ROWS / 8; tile++) {
                Words values = stage[8 * tile + row][place_of(row, threadIdx.x % 4 * 4 + chunk)];
#pragma unroll
                for (int i = 0; i < 4; i++)
                    multiply_tile(Format(), sums[tile][i % 2], tiles[i / 2][i % 2], values.at[i / 2 * 2],
                                  values.at[i / 2 * 2 + 1]);
            }
        }
    }

    DEVICE void store(const Sums &sums) const {
#pragma unroll
        for (int i = 0; i < ROWS / 4; i++) {
            int row = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
            float *first = result + (int64_t)row * COLUMNS + first_column();
            Words values;
#pragma unroll
            for (int c = 0; c < OWN_COLUMNS; c++) {
                values.at[c] = __float_as_uint(sums[i / 2][c / 2][c % 2 * 2 + i % 2]);
                if (COLUMNS % OWN_COLUMNS && row < rows && first_column() + c < COLUMNS)
                    first[c] = __uint_as_float(values.at[c]);
            }
            if (COLUMNS % OWN_COLUMNS == 0 && row < rows && first_column() < COLUMNS)
                *(Words *)first = values;
        }
    }

    DEVICE void run() const {
        __shared__ Stage stages[STAGES];
        Weights next = load_weights(0);
#pragma unroll
        for (int step = 0; step < STAGES - 1; step++)
            start_copy(stages[step], step);
        Sums sums = {};
#pragma unroll 1
        for (int step = 0; step < STEPS; step++) {
            Weights own = next;
            asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
            __syncthreads();
            if (step + 1 < STEPS)
                next = load_weights(step + 1);
            start_copy(stages[(uint32_t)(step + STAGES - 1) % STAGES], step + STAGES - 1);
            prefetch_step(step + PREFETCHED_STEPS);
            multiply(stages[(uint32_t)step % STAGES], own, sums);
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
        store(sums);
    }
};
