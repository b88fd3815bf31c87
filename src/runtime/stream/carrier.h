// What moves weights to one kind of device. Copies come in numbered batches, the tickets of ring.h, which
// are sent in order, and awaited and released in the same order.
#ifndef BRAZE_RUNTIME_STREAM_CARRIER_H
#define BRAZE_RUNTIME_STREAM_CARRIER_H

#include "runtime/stream/itinerary.h"
#include "runtime/stream/ring.h"

#include <sys/stat.h>

typedef struct Transfer {
    char *to;
    const char *from;
    int64_t bytes;
} Transfer;

typedef struct Carrier Carrier;

struct Carrier {
    // A run begins. With `waits`, all that its stream was given before has ended when this returns.
    braze_code (*begin)(Carrier *carrier, const braze_gpu *gpu, bool waits, braze_status *status);
    // Replaces the device memory. Nothing is under way.
    braze_code (*reserve)(Carrier *carrier, int64_t bytes, char **memory, braze_status *status);
    // The copies start once `blocker` is released, which has been asked for unless it is negative. The list
    // stays valid until the ticket is released.
    braze_code (*send)(Carrier *carrier, int64_t ticket, int64_t blocker, const Transfer *transfers,
                       int count, braze_status *status);
    // Later steps wait for the ticket's copies.
    braze_code (*await)(Carrier *carrier, int64_t ticket, braze_status *status);
    // The steps so far are the last that read them.
    braze_code (*release)(Carrier *carrier, int64_t ticket, braze_status *status);
    // Returns when no copy and no step is under way, which also counts as releasing every ticket.
    void (*settle)(Carrier *carrier);
    void (*destroy)(Carrier *carrier);

    // The GPU that it serves, or -1.
    int32_t gpu;
    // Whether a step can also read a weight where it comes from.
    bool sources_are_readable;
    // Nominal, for planning.
    Link link;
    double flops_per_second, bytes_per_second;
};

// Both return NULL when out of memory.

// Sources are pinned. The device memory comes from the run's allocator if `uses_allocator`.
Carrier *carrier_for_gpu(int32_t gpu, bool uses_allocator);

// A file that is mapped at `data`, but is read without that mapping.
typedef struct MappedFile {
    int descriptor;
    const char *data, *label;
    struct stat as_opened;
} MappedFile;

// Fails unless the file is still as it was opened, and so as its checksums found it.
braze_code mapped_file_check(const MappedFile *file, braze_status *status);

// Sources lie in the file, which must stay open, or with NULL in ordinary memory.
Carrier *carrier_for_cpu(const MappedFile *file);

// Host memory that every GPU can read at the same address, and copy from while it computes.
braze_code pinned_allocate(int32_t gpu, int64_t bytes, void **memory, braze_status *status);
// Waits for the GPU first.
void pinned_free(int32_t gpu, void *memory);

#endif
