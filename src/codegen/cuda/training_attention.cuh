// Attention with dropout, and attention's gradient for what cuDNN does not take. Both work on square tiles,
// which pass through shared memory. A warp has 16 rows of each product, held as a tensor core holds them.
// The includer defines Format, MaskFormat, HAS_<role>, and ALIGNED if the operands' rows are whole pieces.

typedef Format::Bits Element;
typedef Format::Value Real;
constexpr int TILE = THREADS / 2, GROUPS = TILE / 8, PIECE = 16 / sizeof(Element);

#define FOR_UNROLLED(...) _Pragma("unroll") for (__VA_ARGS__)
#define FOR_EACH_ELEMENT(g, i)                \
    FOR_UNROLLED (int g = 0; g < GROUPS; g++) \
        FOR_UNROLLED (int i = 0; i < 4; i++)

struct Matrix {
    void *data;
    int64_t stride;
};

// As braze_training_attention, for one of the batch.
struct Job {
    Matrix query, key, value, mask, seed, output, logsumexp, output_gradient;
    Matrix query_gradient, key_gradient, value_gradient, mask_gradient;
    int batch, queries, keys, depth, value_depth;
    Real scale;
    double dropout;
    bool causal;
};

struct alignas(16) Piece {
    Element at[PIECE];
};

// The spare piece moves each row to other banks.
struct Tile {
    Piece rows[TILE][TILE / PIECE + 1];
    DEVICE Element &at(int row, int column) {
        return ((Element *)rows[row])[column];
    }
};

// One thread's share of a tile: two rows, and two columns in each group of eight.
struct Fragment {
    Real at[GROUPS][4];
};

DEVICE int row_of(int i) {
    return threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4 + i / 2 * 8;
}

DEVICE int column_of(int g, int i) {
    return g * 8 + threadIdx.x % 4 * 2 + i % 2;
}

DEVICE Real hidden() {
    return -f64_from_bits(0x7ff0000000000000);
}

// Weights that are rounded to 16 bits need no more than the hardware's approximation.
DEVICE Real quick_exp(Real x) {
    return sizeof(Element) == 2 ? __expf(x) : exp(x);
}

DEVICE Element narrow(Real value) {
    return Format::encode(Format::round(value));
}

DEVICE Real sum_along_row(Real value) {
    value += __shfl_xor_sync(~0u, value, 1);
    return value + __shfl_xor_sync(~0u, value, 2);
}

// ---- memory ----

// A rectangle whose first element is at (row, column), and which is zero outside the matrix.
struct Window {
    Matrix matrix;
    int row, rows, column, columns;
    DEVICE Element *address(int i, int j) const {
        return (Element *)matrix.data + (row + i) * matrix.stride + column + j;
    }
};

// Out of line, since it would take long to compile at every use.
__device__ __noinline__ Piece gather_piece(const Element *from, int count) {
    Piece piece;
    FOR_UNROLLED (int k = 0; k < PIECE; k++)
        piece.at[k] = k < count ? from[k] : 0;
    return piece;
}

DEVICE Piece load_piece(const Window &window, int i, int j) {
    const Element *from = window.address(i, j);
    int count = window.columns - window.column - j;
    bool inside = window.row + i < window.rows && count > 0;
    if (ALIGNED)
        return inside ? *(const Piece *)from : Piece{};
    return gather_piece(from, inside ? count : 0);
}

DEVICE void stage(Tile &tile, const Window &window) {
    constexpr int ACROSS = TILE / PIECE;
#pragma unroll 4
    for (int i = threadIdx.x / ACROSS; i < TILE; i += THREADS / ACROSS)
        tile.rows[i][threadIdx.x % ACROSS] = load_piece(window, i, threadIdx.x % ACROSS * PIECE);
}

DEVICE void stage(Tile &tile, const Fragment &fragment) {
    FOR_EACH_ELEMENT (g, i)
        tile.at(row_of(i), column_of(g, i)) = narrow(fragment.at[g][i]);
}

DEVICE void store(const Window &window, const Fragment &fragment, Real factor) {
    FOR_EACH_ELEMENT (g, i) {
        if (window.row + row_of(i) < window.rows && window.column + column_of(g, i) < window.columns)
            *window.address(row_of(i), column_of(g, i)) = narrow(fragment.at[g][i] * factor);
    }
}

// ---- products ----

#if defined(TENSOR_CORE_TYPE) && __CUDA_ARCH__ >= 800
// Four 8 by 8 matrices, of which each lane names a row.
template <bool TRANSPOSED> DEVICE void load_matrices(uint32_t *to, const Element *row) {
    uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
}

DEVICE void multiply_group(float *sums, const uint32_t *a, const uint32_t *b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TENSOR_CORE_TYPE "." TENSOR_CORE_TYPE ".f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

template <bool TURN_LEFT, bool TURN_RIGHT>
DEVICE void multiply_tiles(Fragment &sums, Tile &left, Tile &right) {
    int line = threadIdx.x % 8, low = threadIdx.x & 8, high = threadIdx.x / 2 & 8;
    int row = threadIdx.x / WARP * 16 + low;
    FOR_UNROLLED (int k = 0; k < TILE; k += 16) {
        uint32_t a[4], b[4];
        load_matrices<TURN_LEFT>(a,
                                 TURN_LEFT ? &left.at(k + high + line, row) : &left.at(row + line, k + high));
        FOR_UNROLLED (int g = 0; g < GROUPS; g += 2) {
            int column = g * 8 + high;
            load_matrices<!TURN_RIGHT>(b, TURN_RIGHT ? &right.at(column + line, k + low)
                                                     : &right.at(k + low + line, column));
            multiply_group(sums.at[g], a, b);
            multiply_group(sums.at[g + 1], a, b + 2);
        }
    }
}
#else
template <bool TURN_LEFT, bool TURN_RIGHT>
DEVICE void multiply_tiles(Fragment &sums, Tile &left, Tile &right) {
#pragma unroll 1
    for (int start = 0; start < TILE; start += 4) {
        FOR_UNROLLED (int k = start; k < start + 4; k++)
            FOR_EACH_ELEMENT (g, i) {
                int row = row_of(i), column = column_of(g, i);
                sums.at[g][i] = fma(Format::decode(TURN_LEFT ? left.at(k, row) : left.at(row, k)),
                                    Format::decode(TURN_RIGHT ? right.at(column, k) : right.at(k, column)),
                                    sums.at[g][i]);
            }
    }
}
#endif

// Adds left times right to the sums. An operand that is turned is transposed first.
template <bool TURN_LEFT, bool TURN_RIGHT, class Left>
DEVICE void add_product(Fragment &sums, Tile *tiles, const Left &left, const Window &right) {
    __syncthreads();
    stage(tiles[0], left);
    stage(tiles[1], right);
    __syncthreads();
    multiply_tiles<TURN_LEFT, TURN_RIGHT>(sums, tiles[0], tiles[1]);
}

// ---- a tile of queries and a tile of keys ----

struct Pair {
    const Job &job;
    Tile *tiles;
    int query, key;

    DEVICE Window of_queries(Matrix matrix, int column, int columns) const {
        return {matrix, query, job.queries, column, columns};
    }
    DEVICE Window of_keys(Matrix matrix, int column, int columns) const {
        return {matrix, key, job.keys, column, columns};
    }
};

DEVICE Fragment dot_products(const Pair &pair, Matrix of_queries, Matrix of_keys, int depth) {
    Fragment sums = {};
#pragma unroll 1
    for (int start = 0; start < depth; start += TILE)
        add_product<false, true>(sums, pair.tiles, pair.of_queries(of_queries, start, depth),
                                 pair.of_keys(of_keys, start, depth));
    return sums;
}

DEVICE Fragment scores_of(const Pair &pair) {
    const Job &job = pair.job;
    const MaskFormat::Bits *mask = (const MaskFormat::Bits *)job.mask.data;
    Fragment scores = dot_products(pair, job.query, job.key, job.depth);
    FOR_EACH_ELEMENT (g, i) {
        int row = pair.query + row_of(i), column = pair.key + column_of(g, i);
        bool visible = row < job.queries && column < job.keys && !(job.causal && column > row);
        Real shift = HAS_MASK && visible ? MaskFormat::decode(mask[row * job.mask.stride + column]) : 0;
        scores.at[g][i] = visible ? fma(scores.at[g][i], job.scale, shift) : hidden();
    }
    return scores;
}

// Bit 4 g + i says whether dropout keeps that element, as base/dropout.h defines it.
DEVICE uint32_t kept_elements(const Pair &pair) {
    const Job &job = pair.job;
    if (!HAS_SEED)
        return ~0u;
    uint64_t seed = *(const uint64_t *)job.seed.data;
    uint32_t threshold = (uint32_t)(job.dropout * 65536 + 0.5), kept = 0;
#pragma unroll 1
    for (int g = 0; g < GROUPS; g += 2) {
        uint32_t a = pair.query + row_of(0), b = pair.key + column_of(g, 0), c = job.batch, d = 0;
        uint32_t low = (uint32_t)seed, high = (uint32_t)(seed >> 32);
        FOR_UNROLLED (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
            uint64_t first = (uint64_t)a * 0xD2511F53, second = (uint64_t)c * 0xCD9E8D57;
            a = (uint32_t)(second >> 32) ^ b ^ low, b = (uint32_t)second;
            c = (uint32_t)(first >> 32) ^ d ^ high, d = (uint32_t)first;
        }
        const uint32_t words[] = {a, b, c, d};
        FOR_UNROLLED (int i = 0; i < 8; i++)
            kept |= (uint32_t)((words[i / 2] >> i % 2 * 16 & 0xffff) >= threshold) << (4 * g + i);
    }
    return kept;
}

DEVICE Real gain_of(const Job &job, uint32_t kept, int g, int i) {
    return kept >> (4 * g + i) & 1 && job.dropout < 1 ? (Real)(1 / (1 - job.dropout)) : 0;
}

DEVICE int visible_keys(const Job &job, int query) {
    return job.causal ? smaller(job.keys, query + TILE) : job.keys;
}

DEVICE int tiles_in(int size) {
    return (size + TILE - 1) / TILE;
}

// ---- forward: a block has a tile of the output ----

LAZY void attend_with_dropout(const Job &job, int block) {
    __shared__ Tile tiles[2];
    int across = tiles_in(job.value_depth), column = block % across * TILE;
    Pair pair = {job, tiles, block / across * TILE, 0};
    Fragment sums = {};
    Real highest[2] = {hidden(), hidden()}, base[2] = {}, total[2] = {};
    for (; pair.key < visible_keys(job, pair.query); pair.key += TILE) {
        Fragment weights = scores_of(pair);
        Real decay[2] = {highest[0], highest[1]};
        FOR_EACH_ELEMENT (g, i)
            highest[i / 2] = larger(highest[i / 2], weights.at[g][i]);
        FOR_UNROLLED (int row = 0; row < 2; row++) {
            highest[row] = larger(highest[row], __shfl_xor_sync(~0u, highest[row], 1));
            highest[row] = larger(highest[row], __shfl_xor_sync(~0u, highest[row], 2));
            base[row] = highest[row] == hidden() ? 0 : highest[row];
            decay[row] = exp(decay[row] - base[row]);
            total[row] *= decay[row];
        }
        uint32_t kept = kept_elements(pair);
        FOR_EACH_ELEMENT (g, i) {
            Real weight = quick_exp(weights.at[g][i] - base[i / 2]);
            total[i / 2] += weight;
            weights.at[g][i] = weight * gain_of(job, kept, g, i);
            sums.at[g][i] *= decay[i / 2];
        }
        add_product<false, false>(sums, tiles, weights, pair.of_keys(job.value, column, job.value_depth));
    }
    FOR_UNROLLED (int row = 0; row < 2; row++) {
        total[row] = sum_along_row(total[row]);
        total[row] = total[row] == 0 ? 1 : total[row];
        int query = pair.query + row_of(2 * row);
        if (HAS_LOGSUMEXP && column + column_of(0, 0) == 0 && query < job.queries)
            ((Real *)job.logsumexp.data)[query] = base[row] + log(total[row]);
        total[row] = 1 / total[row];
    }
    FOR_EACH_ELEMENT (g, i)
        sums.at[g][i] *= total[i / 2];
    store(pair.of_queries(job.output, column, job.value_depth), sums, 1);
}

// ---- backward: a block has a tile of the query's gradient, or of the key's and the value's ----

// For this thread's two queries. `expected` is the mean of the weights' gradients, weighted by the weights.
struct Totals {
    Real logsumexp[2], expected[2];
};

LAZY Totals totals_of(const Pair &pair) {
    const Job &job = pair.job;
    Totals totals = {};
    FOR_UNROLLED (int row = 0; row < 2; row++) {
        int i = row_of(2 * row);
#pragma unroll 2
        for (int j = threadIdx.x % 4 * PIECE; j < job.value_depth; j += 4 * PIECE) {
            Piece output = load_piece(pair.of_queries(job.output, 0, job.value_depth), i, j);
            Piece gradient = load_piece(pair.of_queries(job.output_gradient, 0, job.value_depth), i, j);
            FOR_UNROLLED (int k = 0; k < PIECE; k++)
                totals.expected[row] =
                    fma(Format::decode(output.at[k]), Format::decode(gradient.at[k]), totals.expected[row]);
        }
        totals.expected[row] = sum_along_row(totals.expected[row]);
        if (pair.query + i < job.queries)
            totals.logsumexp[row] = ((const Real *)job.logsumexp.data)[pair.query + i];
    }
    return totals;
}

// Returns the gradients of the scores, and the weights after dropout.
LAZY Fragment slopes_of(const Pair &pair, const Totals &totals, Fragment &weights) {
    const Job &job = pair.job;
    weights = scores_of(pair);
    Fragment slopes = dot_products(pair, job.output_gradient, job.value, job.value_depth);
    uint32_t kept = kept_elements(pair);
    FOR_EACH_ELEMENT (g, i) {
        Real weight = quick_exp(weights.at[g][i] - totals.logsumexp[i / 2]), gain = gain_of(job, kept, g, i);
        slopes.at[g][i] = weight * (slopes.at[g][i] * gain - totals.expected[i / 2]);
        weights.at[g][i] = weight * gain;
    }
    return slopes;
}

// The scores are computed twice, so that no sum is shared between blocks and the order is fixed.
LAZY void differentiate_attention(const Job &job, int block) {
    __shared__ Tile tiles[2];
    int across = tiles_in(larger(job.depth, job.value_depth)), key_blocks = tiles_in(job.keys) * across;
    bool for_keys = block < key_blocks;
    if (!for_keys)
        across = tiles_in(job.depth), block -= key_blocks;
    int own = block / across * TILE, column = block % across * TILE;
    Pair pair = {job, tiles, for_keys && !job.causal ? 0 : own, for_keys ? own : 0};
    int keys = for_keys || HAS_MASK_GRADIENT ? job.keys : visible_keys(job, own);
    Fragment sums = {}, value_sums = {}, weights;
    Totals totals;
    for (; pair.query < job.queries && pair.key < keys;
         pair.query += for_keys * TILE, pair.key += !for_keys * TILE) {
        if (for_keys || pair.key == 0)
            totals = totals_of(pair);
        Fragment slopes = slopes_of(pair, totals, weights);
        if (!for_keys) {
            if (HAS_MASK_GRADIENT && column == 0)
                store(pair.of_queries(job.mask_gradient, pair.key, job.keys), slopes, 1);
            add_product<false, false>(sums, tiles, slopes, pair.of_keys(job.key, column, job.depth));
            continue;
        }
        if (HAS_VALUE_GRADIENT)
            add_product<true, false>(value_sums, tiles, weights,
                                     pair.of_queries(job.output_gradient, column, job.value_depth));
        if (HAS_KEY_GRADIENT)
            add_product<true, false>(sums, tiles, slopes, pair.of_queries(job.query, column, job.depth));
    }
    if (for_keys && HAS_VALUE_GRADIENT)
        store(pair.of_keys(job.value_gradient, column, job.value_depth), value_sums, 1);
    if (!for_keys || HAS_KEY_GRADIENT)
        store(for_keys ? pair.of_keys(job.key_gradient, column, job.depth)
                       : pair.of_queries(job.query_gradient, column, job.depth),
              sums, job.scale);
}
