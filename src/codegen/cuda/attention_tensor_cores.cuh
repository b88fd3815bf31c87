// Attention of 16-bit floats on tensor cores. Each warp keeps its queries, their scores and their results in
// registers, while tiles of keys and values pass through shared memory for all of them.

template <bool TRANSPOSED> DEVICE Words load_fragments(const int16_t *own_row) {
    uint32_t address = __cvta_generic_to_shared(own_row);
    Words words;
#define LOAD_FRAGMENTS(suffix)                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];"  \
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3]) \
                 : "r"(address)                                                               \
                 : "memory")
    if constexpr (TRANSPOSED)
        LOAD_FRAGMENTS(".trans");
    else
        LOAD_FRAGMENTS("");
    return words;
}

DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <class Combine> DEVICE float across_row(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(~0u, value, 1));
    return combine(value, __shfl_xor_sync(~0u, value, 2));
}

template <class Mask> constexpr bool is_mask = true;
template <> constexpr bool is_mask<NoMask> = false;

// A warp has BANDS of 16 queries. In each, a thread has two rows, and two columns of every eight.
template <class Format, int DEPTH, int BANDS, int KEYS, class Mask> struct TensorAttention {
    static constexpr int STEPS = (DEPTH + 15) / 16, CHUNKS = 2 * STEPS, WARP_QUERIES = 16 * BANDS;
    // A bias may be the lowest finite number, so scores with one are scaled only once their maximum is gone.
    static constexpr float LOG2_E = 1.44269504f, EARLY = is_mask<Mask> ? 1 : LOG2_E, LATE = LOG2_E / EARLY;
    // The extra 16 bytes put neighbouring rows into different banks.
    typedef int16_t Row[16 * STEPS + 8];
    typedef float Scores[BANDS][KEYS / 8][4];

    int first_query;
    Words queries[BANDS][STEPS];
    float highest[BANDS][2], weight[BANDS][2], sums[BANDS][CHUNKS][4];

    static DEVICE int lane() {
        return threadIdx.x % WARP;
    }
    static DEVICE int own_row(int band, int half) {
        return 16 * band + 8 * half + lane() / 4;
    }

    // Rows from `end` on are zeros.
    template <int ROWS, class Source> static DEVICE void start_copy(Row *rows, Source source, int first, int end) {
#pragma unroll
        for (int start = 0; start < ROWS * CHUNKS; start += THREADS) {
            int row = (start + threadIdx.x) / CHUNKS, column = (start + threadIdx.x) % CHUNKS * 8;
            bool inside = first + row < end && column < DEPTH;
            if (ROWS * CHUNKS % THREADS == 0 || row < ROWS)
                start_copy_or_zeros(&rows[row][column], source.data + (inside ? (first + row) * source.stride + column : 0),
                                    inside);
        }
    }

    static DEVICE void await_copies() {
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
    }

    DEVICE void score(const Row *keys, Scores &scores) const {
#pragma unroll
        for (int step = 0; step < STEPS; step++)
#pragma unroll
            for (int j = 0; j < KEYS / 8; j += 2) {
                Words key = load_fragments<false>(&keys[8 * j + lane() / 16 * 8 + lane() % 8][16 * step + lane() / 8 % 2 * 8]);
#pragma unroll
                for (int i = 0; i < 2 * BANDS; i++)
                    multiply_tile(Format(), scores[i / 2][j + i % 2], queries[i / 2][step], key.at[i % 2 * 2],
                                  key.at[i % 2 * 2 + 1]);
            }
    }

    // Calls `visit` with each score, its query and its key.
    template <class Visit> DEVICE void each_score(Scores &scores, int first_key, Visit visit) const {
#pragma unroll
        for (int row = 0; row < 2 * BANDS; row++)
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++)
                visit(scores[row / 2][i / 2][row % 2 * 2 + i % 2], first_query + own_row(row / 2, row % 2),
                      first_key + i / 2 * 8 + lane() % 4 * 2 + i % 2);
    }

    DEVICE void scale_and_hide(const Attention<float> &job, Mask mask, int first_key, Scores &scores) const {
        bool is_whole = first_key + KEYS <= job.keys;
        float scale = job.scale * EARLY;
        if (!is_mask<Mask>)
            each_score(scores, first_key, [&](float &score, int, int) { score *= scale; });
        else if (is_whole)
            each_score(scores, first_key, [&](float &score, int query, int key) {
                score = fma(score, scale, (float)mask.at(smaller(query, job.queries - 1), key));
            });
        else
            each_score(scores, first_key, [&](float &score, int query, int key) {
                score = fma(score, scale, (float)mask.at(smaller(query, job.queries - 1), smaller(key, job.keys - 1)));
            });
        if (!is_whole || (job.causal && first_key + KEYS > first_query))
            each_score(scores, first_key, [&](float &score, int query, int key) {
                score = key >= job.keys || (job.causal && key > query) ? minus_infinity<float>() : score;
            });
    }

    // Turns the scores into weights. A NaN passes the maximum by, and reaches the result through its weight.
    DEVICE void weigh(Scores &scores) {
#pragma unroll
        for (int row = 0; row < 2 * BANDS; row++) {
            int band = row / 2, half = row % 2;
            float top = highest[band][half];
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++)
                top = fmaxf(top, scores[band][i / 2][2 * half + i % 2]);
            top = across_row(top, [](float a, float b) { return fmaxf(a, b); });
            float reference = reference_for(top), decay = quick_exp2((highest[band][half] - reference) * LATE);
            highest[band][half] = top;
            weight[band][half] *= decay;
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                float &score = scores[band][i / 2][2 * half + i % 2];
                score = quick_exp2((score - reference) * LATE);
                weight[band][half] += score;
            }
#pragma unroll
            for (int i = 0; i < 2 * CHUNKS; i++)
                sums[band][i / 2][2 * half + i % 2] *= decay;
        }
    }

    DEVICE void add_values(const Row *values, const Scores &weights) {
#pragma unroll
        for (int j = 0; j < KEYS / 16; j++) {
            Words pairs[BANDS];
#pragma unroll
            for (int i = 0; i < 4 * BANDS; i++) {
                const float *two = &weights[i / 4][2 * j + i / 2 % 2][i % 2 * 2];
                pairs[i / 4].at[i % 4] = rounded_pair(Format(), two[0], two[1]);
            }
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                Words value = load_fragments<true>(&values[16 * j + lane() % 16][16 * step + lane() / 16 * 8]);
#pragma unroll
                for (int i = 0; i < 2 * BANDS; i++)
                    multiply_tile(Format(), sums[i / 2][2 * step + i % 2], pairs[i / 2], value.at[i % 2 * 2],
                                  value.at[i % 2 * 2 + 1]);
            }
        }
    }

    // Through the warp's rows of shared memory, so that the stores are whole vectors.
    template <class Result> DEVICE void store(const Attention<float> &job, Row *rows, Result result) const {
#pragma unroll
        for (int row = 0; row < 2 * BANDS; row++) {
            int band = row / 2, half = row % 2, query = first_query + own_row(band, half);
            float total = across_row(weight[band][half], [](float a, float b) { return a + b; });
            float share = total == 0 ? 0 : 1 / total;
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                *(uint32_t *)&rows[own_row(band, half)][8 * chunk + lane() % 4 * 2] =
                    rounded_pair(Format(), sums[band][chunk][2 * half] * share, sums[band][chunk][2 * half + 1] * share);
            if (job.logsumexp && lane() % 4 == 0 && query < job.queries)
                job.logsumexp[query] = total == 0 ? job.empty_logsumexp : highest[band][half] / EARLY + log(total);
        }
        __syncwarp();
#pragma unroll
        for (int start = 0; start < WARP_QUERIES * CHUNKS; start += WARP) {
            int row = (start + lane()) / CHUNKS, column = (start + lane()) % CHUNKS * 8;
            if (first_query + row < job.queries && column < DEPTH)
                *(Words *)(result.data + (first_query + row) * result.stride + column) = *(Words *)&rows[row][column];
        }
    }

    template <class Operand, class Result>
    DEVICE void run(const Attention<float> &job, Operand query, Operand key, Operand value, Mask mask, Result result) {
        constexpr int BLOCK_QUERIES = WARPS * WARP_QUERIES;
        static_assert(BLOCK_QUERIES <= 2 * KEYS, "the queries pass through one stage");
        __shared__ alignas(16) Row stages[2][2 * KEYS];
        // The last queries come first, since under a causal mask they take longest.
        int block_query = ((job.queries - 1) / BLOCK_QUERIES - job.block) * BLOCK_QUERIES;
        int keys = job.causal ? smaller(job.keys, block_query + BLOCK_QUERIES) : job.keys;
        int warp_row = threadIdx.x / WARP * WARP_QUERIES;
        auto start_tile = [&](int first_key) {
            start_copy<KEYS>(stages[first_key / KEYS % 2], key, first_key, keys);
            start_copy<KEYS>(stages[first_key / KEYS % 2] + KEYS, value, first_key, keys);
        };
        first_query = block_query + warp_row;
        start_copy<BLOCK_QUERIES>(stages[1], query, block_query, job.queries);
        if (keys > 0)
            start_tile(0);
        await_copies();
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            highest[band][0] = highest[band][1] = minus_infinity<float>();
#pragma unroll
            for (int step = 0; step < STEPS; step++)
                queries[band][step] =
                    load_fragments<false>(&stages[1][warp_row + 16 * band + lane() % 16][16 * step + lane() / 16 * 8]);
        }
#pragma unroll 1
        for (int first_key = 0; first_key < keys; first_key += KEYS) {
            await_copies();
            if (first_key + KEYS < keys)
                start_tile(first_key + KEYS);
            if (first_query >= job.queries || (job.causal && first_key >= first_query + WARP_QUERIES))
                continue;
            const Row *tile = stages[first_key / KEYS % 2];
            Scores scores = {};
            score(tile, scores);
            scale_and_hide(job, mask, first_key, scores);
            weigh(scores);
            add_values(tile + KEYS, scores);
        }
        __syncthreads();
        store(job, stages[0] + warp_row, result);
    }
};

template <int DEPTH, int BANDS, int KEYS, class Format, class Mask, class Result>
DEVICE void attend_on_tensor_cores(const Attention<float> &job, Matrix<Format, const int16_t> query,
                                   Matrix<Format, const int16_t> key, Matrix<Format, const int16_t> value, Mask mask,
                                   Result result) {
    TensorAttention<Format, DEPTH, BANDS, KEYS, Mask> attention = {};
    attention.run(job, query, key, value, mask, result);
}
