// A bitonic sort of one row's positions by a block. Every exchange puts the smaller key first, so the
// positions past the end, which stand for the largest keys, never move and need no memory.
DEVICE void sort_row(const int64_t *keys, int64_t *positions, int64_t length) {
    keys += blockIdx.x * length;
    positions += blockIdx.x * length;
    for (int64_t i = threadIdx.x; i < length; i += THREADS)
        positions[i] = i;
    for (int64_t half = 1; half < length; half *= 2)
        for (int64_t distance = half; distance > 0; distance /= 2) {
            __syncthreads();
            for (int64_t pair = threadIdx.x;; pair += THREADS) {
                int64_t low = 2 * pair - (pair & (distance - 1));
                if (low >= length)
                    break;
                int64_t high = low ^ (distance == half ? 2 * half - 1 : distance);
                if (high >= length)
                    continue;
                int64_t first = positions[low], second = positions[high];
                if (keys[second] < keys[first] || (keys[second] == keys[first] && second < first)) {
                    positions[low] = second;
                    positions[high] = first;
                }
            }
        }
}
