// A product on Hopper's tensor cores, which read both operands from shared memory while later steps of the
// depth are copied there. Four warps make 64 rows. The kernel defines SUM_NAMES and SUM_OPERANDS, which list
// a thread's sums for the instruction, and PRODUCT_TYPE, its shape and types.

// A thread ends with vectors along two rows of the result, since the columns are given to the instruction in
// the order that undoes its own.
template <int COLUMNS, int STEPS, int STAGES> struct BlockTile {
    // A line is one step of a row or a column, and eight threads copy a vector of it each.
    static constexpr int VECTORS = 8, LINES_AT_ONCE = THREADS / VECTORS, ROWS = THREADS / 2;
    // With stages to spare, a step's products are still being made when the next step's start.
    static constexpr int PENDING = STAGES > 3 || STEPS == STAGES;
    static constexpr int AHEAD = STEPS == STAGES ? STEPS : STAGES - 1 - PENDING;
    typedef Words Line[VECTORS];

    struct alignas(8 * sizeof(Line)) Stage {
        Line rows[ROWS], columns[COLUMNS];

        // The tensor cores expect each line's vectors in another order, which spreads them over the banks.
        static DEVICE Words *place(Line *lines, int k) {
            return &lines[row_to_copy(k)][(threadIdx.x ^ threadIdx.x / VECTORS) % VECTORS];
        }
        DEVICE void copy_row(int k, const void *from, bool wanted) {
            start_copy_or_zeros(place(rows, k), from, wanted);
        }
        DEVICE void copy_column(int k, const void *from, bool wanted) {
            start_copy_or_zeros(place(columns, k), from, wanted);
        }
    };

    float sums[COLUMNS / 2];

    // All these count from the tile's corner.
    static DEVICE int row_to_copy(int k) {
        return k * LINES_AT_ONCE + threadIdx.x / VECTORS;
    }
    static DEVICE int column_to_copy(int k) {
        int line = row_to_copy(k);
        return line / 32 * 32 + line % 8 / 2 * LANES + line / 8 % 4 * 2 + line % 2;
    }
    static DEVICE int row(int r) {
        return threadIdx.x / WARP * 16 + 8 * r + threadIdx.x % WARP / 4;
    }
    static DEVICE int vector_start(int v) {
        return (4 * v + threadIdx.x % 4) * LANES;
    }

    // Lines of 128 bytes, shuffled, in groups of eight that follow each other.
    static DEVICE uint64_t describe(const Line *lines) {
        constexpr uint64_t LAYOUT = 1ull << 62 | 8 * sizeof(Line) / 16 << 32 | 1 << 16;
        return LAYOUT | ((uint32_t)__cvta_generic_to_shared(lines) & 0x3ffff) / 16;
    }

    DEVICE void start_products(const Stage &stage) {
        uint64_t rows = describe(stage.rows + threadIdx.x / (4 * WARP) * 64), columns = describe(stage.columns);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int vector = 0; vector < VECTORS; vector += 2)
            asm volatile("wgmma.mma_async.sync.aligned." PRODUCT_TYPE " " SUM_NAMES ", 1, 1, 1, 0, 0;"
                         : SUM_OPERANDS
                         : "l"(rows + vector), "l"(columns + vector));
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    // `copy` gets a stage, and where along the depth the thread's vector of it starts.
    template <class Copy> DEVICE void multiply(Copy copy) {
        __shared__ Stage stages[STAGES];
        auto start_copies = [&](int step, int stage) {
            if (step < STEPS)
                copy(stages[stage], (uint32_t)(step * VECTORS + threadIdx.x % VECTORS) * LANES);
            asm volatile("cp.async.commit_group;" ::: "memory");
        };
#pragma unroll
        for (int step = 0; step < AHEAD; step++)
            start_copies(step, step);
#pragma unroll 1
        for (int step = 0, read = 0, written = AHEAD % STAGES; step < STEPS; step++) {
            asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            __syncthreads();
            start_products(stages[read]);
            start_copies(step + AHEAD, written);
            asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
            read = read + 1 < STAGES ? read + 1 : 0;
            written = written + 1 < STAGES ? written + 1 : 0;
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" : SUM_OPERANDS::"memory");
    }

    DEVICE vf32 vector(int r, int v) const {
        LANEWISE(vf32, sums[16 * v + i / 2 * 4 + 2 * r + i % 2])
    }
};
