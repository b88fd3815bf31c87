#include "runtime/cpu/variant/softmax.h"

#include "runtime/cpu/variant/exponential.h"

void softmax_begin(Softmax *softmax) {
    for (int query = 0; query < BLOCK_QUERIES; query += LANES) {
        store(softmax->highest + query, HIDDEN);
        store(softmax->total + query, splat(0));
    }
}

// Scales and masks the scores of the queries in one vector, and returns their highest.
INLINE Vector adjust_column(const Scores *scores, int64_t query, const bool masked, const bool causal) {
    const Scores s = *scores;
    Vector highest = HIDDEN, other = HIDDEN;
    for (int64_t key = 0, at = query; key < s.keys; key++, at += s.stride) {
        Vector score = load(s.data + at) * s.scale;
        if (masked)
            score += s.mask_shared ? splat(s.mask[key]) : load(s.mask + at);
        if (causal)
            score = choose(first_lanes(key - s.diagonal - query), HIDDEN, score);
        store(s.data + at, score);
        // Two running maxima take turns, so that neither waits for itself.
        Vector updated = maximum(score, other);
        other = highest;
        highest = updated;
    }
    return maximum(highest, other);
}

void softmax_update_columns(Softmax *softmax, const Scores *scores) {
    const int64_t keys = scores->keys, stride = scores->stride;
    for (int64_t query = 0; query < scores->queries; query += LANES) {
        bool masked = scores->mask != NULL, causal = query + scores->diagonal < keys - 1;
        Vector before = load(softmax->highest + query);
        Vector highest = maximum(causal   ? adjust_column(scores, query, masked, true)
                                 : masked ? adjust_column(scores, query, true, false)
                                          : adjust_column(scores, query, false, false),
                                 before);
        Vector base = score_base(highest), total = splat(0), shrink = exponential(before - base);
        real *at = scores->data + query;
        UNROLL(2)
        for (int64_t key = 0; key < keys; key++, at += stride) {
            Vector weight = exponential(load(at) - base);
            store(at, weight);
            total += weight;
        }
        store(softmax->highest + query, highest);
        store(softmax->shrink + query, shrink);
        store(softmax->total + query, multiply_add(load(softmax->total + query), shrink, total));
    }
}

void softmax_update_rows(Softmax *softmax, const Scores *scores) {
    for (int64_t query = 0; query < scores->queries; query++) {
        real *row = scores->data + query * scores->stride;
        int64_t visible = smaller(scores->keys, query + scores->diagonal + 1);
        Vector before = splat(softmax->highest[query]), highest = before;
        for (int64_t key = 0; key < scores->keys; key += LANES) {
            int64_t count = smaller(scores->keys - key, LANES);
            Vector score = load_first(row + key, count) * scores->scale;
            if (scores->mask)
                score += load_first(scores->mask + (scores->mask_shared ? 0 : query * scores->stride) + key,
                                    count);
            score = choose(first_lanes(visible - key), score, HIDDEN);
            store(row + key, score);
            highest = maximum(score, highest);
        }
        for (int lane = 0; lane < LANES; lane++)
            if (highest[lane] > softmax->highest[query])
                softmax->highest[query] = highest[lane];
        Vector base = score_base(splat(softmax->highest[query])), total = splat(0);
        for (int64_t key = 0; key < scores->keys; key += LANES) {
            Vector weight = exponential(load(row + key) - base);
            store(row + key, weight);
            total += weight;
        }
        real sum = 0;
        for (int lane = 0; lane < LANES; lane++)
            sum += total[lane];
        softmax->shrink[query] = exponential(before - base)[0];
        softmax->total[query] = softmax->total[query] * softmax->shrink[query] + sum;
    }
}

bool mask_hides_all(Rows mask, int64_t rows, int64_t columns) {
    // From the corner that a causal mask shows first.
    for (int64_t i = rows - 1; i >= 0; i--) {
        const real *row = mask.data + i * mask.stride;
        if (row[0] != HIDDEN[0])
            return false;
        Bits shown = {0};
        for (int64_t j = 0; j < columns; j += LANES)
            shown |=
                first_lanes(columns - j) & (Bits)(load_first(row + j, smaller(columns - j, LANES)) != HIDDEN);
        real_bits any = 0;
        for (int lane = 0; lane < LANES; lane++)
            any |= shown[lane];
        if (any)
            return false;
    }
    return true;
}
