// Matrix-vector products. A block is one team, which takes several rows of the weights.

template <class Bits> DEVICE Packet<Bits> load_packet(const Bits *p) {
    return *(const Packet<Bits> *)p;
}

// Weights pass through once, so they give way in the caches to what is used again.
template <class Bits> DEVICE Packet<Bits> load_once(const Bits *p) {
    Packet<Bits> packet;
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof packet % 16 == 0) {
        uint64_t policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#pragma unroll
        for (int i = 0; i < sizeof packet / 4; i += 4)
            asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                         : "=r"(packet.words[i]), "=r"(packet.words[i + 1]), "=r"(packet.words[i + 2]),
                           "=r"(packet.words[i + 3])
                         : "l"(__cvta_generic_to_global(p) + 4 * i), "l"(policy));
        return packet;
    }
#endif
    return load_packet(p);
}

template <class Format> DEVICE auto unpack(Format, Packet<typename Format::Bits> packet) {
    LANEWISE(Vector<typename Format::Value>, unpack_lane(Format(), packet, i))
}

// The subtraction cancels the addition in f32_from_short, which leaves two instructions for a lane.
LAZY vi32 unpack(format_i8, Packet<int8_t> packet) {
    LANEWISE(vi32, __byte_perm(packet.words[i / 4] ^ 0x80808080, SHORT_BIAS, 0x7650 + i % 4) - SHORT_BIAS)
}

LAZY float add_products(float sum, vf32 a, vf32 b) {
    EACH_LANE sum = fma(a[i], b[i], sum);
    return sum;
}

// Thread t gets the team's total for row t % ROWS. Each exchange halves the rows that a thread holds.
template <int ROWS> DEVICE vf32 sum_rows(float (&sums)[ROWS], float (*partials)[ROWS]) {
#pragma unroll
    for (int half = ROWS / 2; half; half /= 2)
#pragma unroll
        for (int r = 0; r < half; r++) {
            bool upper = threadIdx.x & half;
            float kept = upper ? sums[r + half] : sums[r], given = upper ? sums[r] : sums[r + half];
            sums[r] = kept + __shfl_xor_sync(~0u, given, half);
        }
    float total = sums[0];
#pragma unroll
    for (int distance = ROWS; distance < WARP; distance *= 2)
        total += __shfl_xor_sync(~0u, total, distance);
    if (threadIdx.x % WARP < ROWS)
        partials[threadIdx.x / WARP][threadIdx.x % WARP] = total;
    __syncthreads();
    total = partials[0][threadIdx.x % ROWS];
#pragma unroll
    for (int warp = 1; warp < TEAM_WARPS; warp++)
        total += partials[warp][threadIdx.x % ROWS];
    return splat(total);
}
