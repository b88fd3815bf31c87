// Attention with an online softmax, for short sequences and for what cuDNN does not take. A block has
// QUERIES queries and WARP * COLUMNS columns of their result. Its warps take turns at tiles of WARP keys, a
// key for each thread, and combine their partial results at the end.

template <class Format, class Bits> struct Matrix {
    Bits *data;
    int64_t stride;
    DEVICE typename Format::Value at(int64_t row, int64_t column) const {
        return Format::decode(data[row * stride + column]);
    }
    // A whole vector, or zeros. Unpacking comes later, so that several loads can be in flight.
    DEVICE Packet<typename Format::Bits> packet(int64_t row, int column, bool wanted) const {
        Packet<typename Format::Bits> packet = {};
        if (wanted)
            packet = *(const decltype(packet) *)(data + row * stride + column);
        return packet;
    }
    static DEVICE Vector<typename Format::Value> unpack(Packet<typename Format::Bits> packet) {
        LANEWISE(Vector<typename Format::Value>, unpack_lane(Format(), packet, i))
    }
    DEVICE void set(int64_t row, int64_t column, typename Format::Value value) const {
        data[row * stride + column] = Format::encode(Format::round(value));
    }
};

template <class Format, class Bits> DEVICE Matrix<Format, Bits> matrix(Bits *data, int64_t stride) {
    return {data, stride};
}

struct NoMask {
    DEVICE float at(int64_t, int64_t) const {
        return 0;
    }
};

template <class Real> struct Attention {
    int queries, keys, depth, value_depth, column_blocks, block;
    Real scale, empty_logsumexp;
    bool causal;
    Real *logsumexp;
};

constexpr int WARPS = THREADS / WARP;

// For one query: the largest score so far, and the sums of the weights and of the weighted values, both
// relative to that score. The weights are each thread's own until the end.
template <class Real, int COLUMNS> struct Running { Real highest, weight, values[COLUMNS]; };

template <class Real> DEVICE Real minus_infinity() {
    return -f64_from_bits(0x7ff0000000000000);
}

// What scores are measured from. While no key is visible, that is zero, which keeps the weights zero too.
template <class Real> DEVICE Real reference_for(Real highest) {
    return highest == minus_infinity<Real>() ? 0 : highest;
}

template <class Real, class Combine> DEVICE Real across_warp(Real value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

// The keys pass through shared memory, so that they are read along their rows and used across them.
template <int QUERIES, class Real, class Query, class Key>
DEVICE void score_tile(const Attention<Real> &job, Query query, Key key, int first_query, int first_key,
                       Real (*tile)[WARP + 1], Real *scores) {
    int lane = threadIdx.x % WARP;
    for (int start = 0; start < job.depth; start += WARP) {
        bool inside = start + lane < job.depth;
        __syncwarp();
#pragma unroll
        for (int j = 0; j < WARP; j++)
            tile[j][lane] = inside && first_key + j < job.keys ? key.at(first_key + j, start + lane) : 0;
        __syncwarp();
        Real mine[QUERIES];
#pragma unroll
        for (int q = 0; q < QUERIES; q++)
            mine[q] = inside && first_query + q < job.queries ? query.at(first_query + q, start + lane) : 0;
#pragma unroll 8
        for (int d = 0; d < WARP; d++)
#pragma unroll
            for (int q = 0; q < QUERIES; q++)
                scores[q] = fma(__shfl_sync(~0u, mine[q], d), tile[lane][d], scores[q]);
    }
}

template <int QUERIES, int COLUMNS, class Real, class Query, class Key, class Value, class Mask, class Result>
DEVICE void attend(const Attention<Real> &job, Query query, Key key, Value value, Mask mask, Result result) {
    __shared__ Real tiles[WARPS][WARP][WARP + 1];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int first_query = job.block / job.column_blocks * QUERIES;
    int first_column = job.block % job.column_blocks * COLUMNS * WARP + lane;
    int keys = job.causal ? smaller(job.keys, first_query + QUERIES) : job.keys;
    Running<Real, COLUMNS> running[QUERIES] = {};
#pragma unroll
    for (int q = 0; q < QUERIES; q++)
        running[q].highest = minus_infinity<Real>();

    for (int first_key = warp * WARP; first_key < keys; first_key += THREADS) {
        Real weights[QUERIES] = {};
        score_tile<QUERIES>(job, query, key, first_query, first_key, tiles[warp], weights);
#pragma unroll
        for (int q = 0; q < QUERIES; q++) {
            int row = first_query + q, column = first_key + lane;
            bool visible = row < job.queries && column < job.keys && !(job.causal && column > row);
            Real score =
                visible ? weights[q] * job.scale + (Real)mask.at(row, column) : minus_infinity<Real>();
            Real highest =
                larger(running[q].highest, across_warp(score, [](Real a, Real b) { return larger(a, b); }));
            Real decay = exp(running[q].highest - reference_for(highest));
            weights[q] = exp(score - reference_for(highest));
            running[q].highest = highest;
            running[q].weight = fma(running[q].weight, decay, weights[q]);
#pragma unroll
            for (int c = 0; c < COLUMNS; c++)
                running[q].values[c] *= decay;
        }
#pragma unroll(QUERIES == 1 ? WARP : 4)
        for (int j = 0; j < WARP; j++)
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) {
                int column = first_column + c * WARP;
                Real element =
                    first_key + j < keys && column < job.value_depth ? value.at(first_key + j, column) : 0;
#pragma unroll
                for (int q = 0; q < QUERIES; q++)
                    running[q].values[c] =
                        fma(__shfl_sync(~0u, weights[q], j), element, running[q].values[c]);
            }
    }

    Running<Real, COLUMNS>(*partials)[WARP] = (Running<Real, COLUMNS>(*)[WARP])tiles;
#pragma unroll
    for (int q = 0; q < QUERIES; q++) {
        running[q].weight = across_warp(running[q].weight, [](Real a, Real b) { return a + b; });
        __syncthreads();
        partials[warp][lane] = running[q];
        __syncthreads();
        if (warp != q % WARPS || first_query + q >= job.queries)
            continue;
        Running<Real, COLUMNS> total = {minus_infinity<Real>()};
        for (int w = 0; w < WARPS; w++)
            total.highest = larger(total.highest, partials[w][lane].highest);
        for (int w = 0; w < WARPS; w++) {
            Real decay = exp(partials[w][lane].highest - reference_for(total.highest));
            total.weight = fma(partials[w][lane].weight, decay, total.weight);
#pragma unroll
            for (int c = 0; c < COLUMNS; c++)
                total.values[c] = fma(partials[w][lane].values[c], decay, total.values[c]);
        }
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            if (first_column + c * WARP < job.value_depth)
                result.set(first_query + q, first_column + c * WARP,
                           total.weight == 0 ? 0 : total.values[c] / total.weight);
        if (job.logsumexp && first_column == 0)
            job.logsumexp[first_query + q] = total.weight == 0 ? job.empty_logsumexp : total.highest + log(total.weight);
    }
}
