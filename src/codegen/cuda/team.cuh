// TEAM threads share a row. With a TEAM_STRIDE of 1 they are neighbours, and either fit a warp or are the
// whole block. Otherwise they are that far apart, and neighbouring threads have neighbouring rows.
constexpr int WARP = 32, TEAM_WARPS = (TEAM + WARP - 1) / WARP;

template <class Index> DEVICE Index team_number(Index block) {
    return block * (THREADS / TEAM) +
           (TEAM_STRIDE == 1 ? threadIdx.x / TEAM : threadIdx.x % TEAM_STRIDE);
}

DEVICE int team_member() {
    return TEAM_STRIDE == 1 ? threadIdx.x % TEAM : threadIdx.x / TEAM_STRIDE;
}

// Where a thread's first lane is, when its lanes lie a warp apart.
template <class Index> DEVICE Index interleaved(Index trip) {
    return trip / WARP * (WARP * LANES) + trip % WARP;
}

template <class Index> DEVICE int lanes_left(Index elements, int lane_step) {
    return elements >= LANES * lane_step ? LANES : ((int)elements + lane_step - 1) / lane_step;
}

// The team's threads in this warp. The others may have left already.
DEVICE uint32_t team_mask() {
    return TEAM >= WARP ? ~0u : ((1u << TEAM % WARP) - 1) << (threadIdx.x % WARP / TEAM * TEAM);
}

DEVICE void team_wait() {
    if (TEAM_STRIDE == 1 && TEAM <= WARP)
        __syncwarp(team_mask());
    else
        __syncthreads();
}

template <class T> DEVICE Vector<T> splat(T value) LANEWISE(Vector<T>, value)

// One block of shared memory serves all of a kernel's column reductions.
LAZY void *column_scratch() {
    __shared__ Vector<double> scratch[THREADS];
    return scratch;
}

// Every member gets the same result, since `combine` is commutative.
template <class T, class Combine> DEVICE T warp_reduce(T value, int width, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < width; distance *= 2) {
        T other = __shfl_xor_sync(team_mask(), value, distance);
        value = combine(splat(value), splat(other))[0];
    }
    return value;
}

template <class T, class Combine> DEVICE Vector<T> reduce_in_team(Vector<T> values, Combine combine) {
    if constexpr (TEAM_STRIDE == 1) {
        T value = warp_reduce(values[0], smaller(TEAM, WARP), combine);
        if constexpr (TEAM > WARP) {
            __shared__ T partials[TEAM_WARPS];
            if (threadIdx.x % WARP == 0)
                partials[threadIdx.x / WARP] = value;
            __syncthreads();
            value = warp_reduce(partials[threadIdx.x % TEAM_WARPS], TEAM_WARPS, combine);
        }
        return splat(value);
    } else {
        Vector<T> *partials = (Vector<T> *)column_scratch();
        __syncthreads();
        partials[threadIdx.x] = values;
        __syncthreads();
        values = partials[threadIdx.x % TEAM_STRIDE];
        for (int member = 1; member < TEAM; member++)
            values = combine(values, partials[member * TEAM_STRIDE + threadIdx.x % TEAM_STRIDE]);
        return values;
    }
}

// `carried` is all that came before this step, and afterwards includes it.
template <class T, class Combine>
DEVICE Vector<T> scan_in_team(Vector<T> value, Vector<T> &carried, Combine combine) {
    constexpr int WIDTH = TEAM < WARP ? TEAM : WARP;
#pragma unroll
    for (int distance = 1; distance < WIDTH; distance *= 2) {
        Vector<T> earlier = splat((T)__shfl_up_sync(team_mask(), value[0], distance, WIDTH));
        if (threadIdx.x % WIDTH >= distance)
            value = combine(earlier, value);
    }
    Vector<T> before = carried;
    if constexpr (TEAM > WARP) {
        __shared__ T totals[TEAM_WARPS];
        __syncthreads();
        if (threadIdx.x % WARP == WARP - 1)
            totals[threadIdx.x / WARP] = value[0];
        __syncthreads();
        for (int warp = 0; warp < TEAM_WARPS; warp++) {
            if (warp == threadIdx.x / WARP)
                before = carried;
            carried = combine(carried, splat(totals[warp]));
        }
    } else {
        carried = combine(carried, splat((T)__shfl_sync(team_mask(), value[0], WIDTH - 1, WIDTH)));
    }
    return combine(before, value);
}

// Each use has a lambda type of its own, and so shared memory of its own.
#define team_reduce(values, combine) reduce_in_team(values, [](auto a, auto b) { return combine(a, b); })
#define team_scan(value, carried, combine) \
    scan_in_team(value, carried, [](auto a, auto b) { return combine(a, b); })
