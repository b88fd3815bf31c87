// From sm_90 on a kernel starts while the one before it is still running, which hides its launch and lets
// it fetch weights meanwhile. The runtime allows that exactly when the program is for such a card.

LAZY void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Unless the compiler thinks that a buffer may change here, it is free to read it earlier.
DEVICE void may_change(const void *buffer) {
    asm volatile("" ::"l"(buffer) : "memory");
}

template <class... Buffers> DEVICE void await_earlier_kernels(Buffers... buffers) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    (may_change(buffers), ...);
#endif
}

// Into the cache that all processors share, so it cannot go stale.
LAZY void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}
