// The tensor cores' instruction, which takes pairs of 16-bit numbers in one register.

struct alignas(16) Words {
    uint32_t at[4];
};

#define PAIR_FORMAT(D)                                                                                      \
    DEVICE uint32_t rounded_pair(format_##D, float low, float high) {                                       \
        uint32_t pair;                                                                                      \
        asm("cvt.rn." #D "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));                          \
        return pair;                                                                                        \
    }                                                                                                       \
    DEVICE void multiply_tile(format_##D, float(&sums)[4], Words a, uint32_t b0, uint32_t b1) {             \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." #D "." #D ".f32 "                                      \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                               \
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                    \
            : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1));                    \
    }
PAIR_FORMAT(bf16)
PAIR_FORMAT(f16)

// Sixteen bytes into shared memory, without waiting for them. `from` must be an address even for zeros.
DEVICE void start_copy_or_zeros(void *to, const void *from, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint32_t)__cvta_generic_to_shared(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
                 : "memory");
}
