// What all programs share on one GPU, for the life of the process.
#ifndef BRAZE_RUNTIME_CUDA_CARD_H
#define BRAZE_RUNTIME_CUDA_CARD_H

#include "runtime/cuda/driver.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct Card {
    // The primary context, which PyTorch uses too.
    void *context;
    // Guards the rest, and keeps captures apart from waits for the whole context, which would break them.
    // It is never held during a call into the host.
    pthread_mutex_t lock;
    // Only ever captured; nothing runs on it.
    void *capture_stream;
    struct Instance *instances;
    struct FaultPage *_Atomic fault_pages;
    void *merge_kernel, *restride_kernel;
    // Memory for packages whose caller has no allocator.
    void *_Atomic pool;
} Card;

braze_code card_open(int32_t device, Card **card, braze_status *status);
// Make the card's context current on this thread, and then the one that was.
braze_code card_enter(const Card *card, braze_status *status);
void card_leave(void);
// Opens the card and enters it.
braze_code card_visit(int32_t device, Card **card, braze_status *status);

// While any thread captures, CUDA refuses calls such as allocations that a graph could not repeat. Between
// these two it allows them, for things that are set up once.
int card_lock(Card *card);
void card_unlock(Card *card, int capture_mode);
// Waits for every stream of a card that has been entered, and returns the driver's result.
int card_wait(Card *card);

// One of the runtime's own kernels, loaded the first time into `kept`, a field of the card.
braze_code card_kernel(Card *card, const char *ptx, const char *name, void **kept, void **function,
                       braze_status *status);

#endif
