#include "runtime/cuda/card.h"

enum { MOST_CARDS = 256 };

static Card cards[MOST_CARDS];
static atomic_bool is_open[MOST_CARDS];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static braze_code set_up(Card *card, int32_t ordinal, braze_status *status) {
    int device;
    braze_code code = driver_open(status);
    if (code == BRAZE_OK)
        code = driver_check(driver.find_device(&device, ordinal), "find the GPU", status);
    if (code == BRAZE_OK)
        code = driver_check(driver.retain_context(&card->context, device), "open the GPU", status);
    if (code == BRAZE_OK)
        pthread_mutex_init(&card->lock, NULL);
    return code;
}

braze_code card_open(int32_t device, Card **card, braze_status *status) {
    if (device < 0 || device >= MOST_CARDS)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "GPU %d is not between 0 and %d", device,
                          MOST_CARDS - 1);
    *card = &cards[device];
    if (is_open[device])
        return BRAZE_OK;
    pthread_mutex_lock(&opening);
    braze_code code = is_open[device] ? BRAZE_OK : set_up(*card, device, status);
    is_open[device] = code == BRAZE_OK;
    pthread_mutex_unlock(&opening);
    return code;
}

braze_code card_enter(const Card *card, braze_status *status) {
    return driver_check(driver.push_context(card->context), "switch to the GPU", status);
}

void card_leave(void) {
    void *context;
    driver.pop_context(&context);
}

braze_code card_visit(int32_t device, Card **card, braze_status *status) {
    braze_code code = card_open(device, card, status);
    return code == BRAZE_OK ? card_enter(*card, status) : code;
}

int card_lock(Card *card) {
    pthread_mutex_lock(&card->lock);
    int mode = DRIVER_CAPTURE_RELAXED;
    driver.exchange_capture_mode(&mode);
    return mode;
}

void card_unlock(Card *card, int capture_mode) {
    driver.exchange_capture_mode(&capture_mode);
    pthread_mutex_unlock(&card->lock);
}

int card_wait(Card *card) {
    int mode = card_lock(card), result = driver.wait_for_context();
    card_unlock(card, mode);
    return result;
}

braze_code card_kernel(Card *card, const char *ptx, const char *name, void **kept, void **function,
                       braze_status *status) {
    int mode = card_lock(card), result = 0;
    if (!*kept) {
        void *module;
        result = driver.load_module(&module, ptx);
        if (!result)
            result = driver.find_function(kept, module, name);
    }
    *function = *kept;
    card_unlock(card, mode);
    return driver_check(result, "load a kernel", status);
}
