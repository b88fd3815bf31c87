// Attention for one query a block, as in decoding. GROUP neighbouring threads share a key and its value, a
// vector each. A hidden key is never read, so the cost follows the keys in use.

template <int GROUP, class Real> DEVICE Real across_groups_of_warp(Real value) {
#pragma unroll
    for (int distance = GROUP; distance < WARP; distance *= 2)
        value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

template <int GROUP, class Real, class Result>
DEVICE void combine_groups(const Attention<Real> &job, const Running<Real, LANES> &running, Result result) {
    __shared__ Real highests[WARPS], weights[WARPS], values[WARPS][GROUP * LANES];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    auto keep_larger = [](Real a, Real b) { return larger(a, b); };
    Real highest = across_warp(running.highest, keep_larger);
    if (lane == 0)
        highests[warp] = highest;
    __syncthreads();
    highest = across_warp(highests[lane % WARPS], keep_larger);

    Real decay = exp(running.highest - reference_for(highest));
    Real weight = across_groups_of_warp<GROUP>(running.weight * decay);
    if (lane == 0)
        weights[warp] = weight;
    EACH_LANE {
        Real value = across_groups_of_warp<GROUP>(running.values[i] * decay);
        if (lane < GROUP)
            values[warp][lane * LANES + i] = value;
    }
    __syncthreads();
    for (int column = threadIdx.x; column < job.value_depth; column += THREADS) {
        Real value = weight = 0;
#pragma unroll
        for (int w = 0; w < WARPS; w++)
            weight += weights[w], value += values[w][column];
        result.set(job.block, column, weight == 0 ? 0 : value / weight);
        if (job.logsumexp && column == 0)
            job.logsumexp[job.block] = weight == 0 ? job.empty_logsumexp : highest + log(weight);
    }
}

template <int GROUP, class Real, class Query, class Key, class Value, class Mask, class Result>
DEVICE void attend_alone(const Attention<Real> &job, Query query, Key key, Value value, Mask mask,
                         Result result) {
    constexpr int GROUPS = THREADS / GROUP, IN_FLIGHT = 4;
    int group = threadIdx.x / GROUP, column = threadIdx.x % GROUP * LANES;
    int keys = job.causal ? smaller(job.keys, job.block + 1) : job.keys;
    Vector<Real> wanted = query.unpack(query.packet(job.block, column, column < job.depth));
    Running<Real, LANES> running = {minus_infinity<Real>()};

    for (int first = 0; first < keys; first += GROUPS * IN_FLIGHT) {
        Real scores[IN_FLIGHT];
        bool any_visible = false;
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            int position = first + j * GROUPS + group;
            scores[j] = position < keys ? (Real)mask.at(job.block, position) : minus_infinity<Real>();
            any_visible |= scores[j] != minus_infinity<Real>();
        }
        if (!__any_sync(~0u, any_visible))
            continue;
        decltype(key.packet(0, 0, false)) key_packets[IN_FLIGHT], value_packets[IN_FLIGHT];
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            int position = first + j * GROUPS + group;
            bool visible = scores[j] != minus_infinity<Real>();
            key_packets[j] = key.packet(position, column, visible && column < job.depth);
            value_packets[j] = value.packet(position, column, visible && column < job.value_depth);
        }
        Real highest = running.highest;
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            Vector<Real> found = key.unpack(key_packets[j]);
            Real product = 0;
            EACH_LANE product = fma(wanted[i], found[i], product);
#pragma unroll
            for (int distance = 1; distance < GROUP; distance *= 2)
                product += __shfl_xor_sync(~0u, product, distance);
            scores[j] += product * job.scale;
            highest = larger(highest, scores[j]);
        }
        Real decay = exp(running.highest - reference_for(highest));
        running.highest = highest;
        running.weight *= decay;
        EACH_LANE running.values[i] *= decay;
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            Vector<Real> found = value.unpack(value_packets[j]);
            Real weight = exp(scores[j] - reference_for(highest));
            running.weight += weight;
            EACH_LANE running.values[i] = fma(weight, found[i], running.values[i]);
        }
    }
    combine_groups<GROUP>(job, running, result);
}
