#include "runtime/cuda/faults.h"

#include <stdlib.h>
#include <string.h>

enum { PAGE_WORDS = 1024 };

typedef struct Check {
    braze_code code;
    int32_t call;
    const char *message;
} Check;

// What the numbers in one word mean.
typedef struct Site {
    // NULL while the word is free.
    const void *owner;
    const Check *checks;
    int count;
} Site;

typedef struct FaultPage {
    // At the same address on the GPU.
    volatile int32_t *words;
    // No word from here on has ever been claimed.
    atomic_int used;
    struct FaultPage *_Atomic next;
    Site sites[PAGE_WORDS];
} FaultPage;

static FaultPage *create_page(Arena *arena) {
    void *words;
    braze_status status;
    if (driver_check(driver.allocate_on_host(&words, PAGE_WORDS * sizeof(int32_t), DRIVER_HOST_MEMORY_MAPPED),
                     "allocate pinned memory", &status) != BRAZE_OK)
        arena_rethrow(arena, &status);
    FaultPage *page = calloc(1, sizeof *page);
    if (!page)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory while loading a program");
    page->words = memset(words, 0, PAGE_WORDS * sizeof(int32_t));
    return page;
}

int32_t *faults_claim(Card *card, Arena *arena, const void *owner, const Program *program,
                      const ProgramStep *step) {
    Check *checks = NEW_ARRAY(arena, Check, step->faults.count);
    for (int i = 0; i < step->faults.count; i++) {
        const ProgramFault *fault = &program->faults.items[step->faults.first + i];
        checks[i] = (Check){
            (braze_code)fault->code, fault->call,
            arena_format(arena, "%.*s", fault->message.count, program->bytes.items + fault->message.first)};
    }
    for (FaultPage *_Atomic *link = &card->fault_pages;;) {
        if (!*link)
            *link = create_page(arena);
        FaultPage *page = *link;
        for (int i = 0; i < PAGE_WORDS; i++) {
            if (page->sites[i].owner)
                continue;
            page->sites[i] = (Site){owner, checks, step->faults.count};
            if (i == page->used)
                page->used++;
            return (int32_t *)&page->words[i];
        }
        link = &page->next;
    }
}

void faults_release(Card *card, const void *owner) {
    for (FaultPage *page = card->fault_pages; page; page = page->next)
        for (int i = 0, used = page->used; i < used; i++)
            if (page->sites[i].owner == owner) {
                page->sites[i] = (Site){0};
                page->words[i] = 0;
            }
}

static bool any_failed(const Card *card) {
    int32_t any = 0;
    for (const FaultPage *page = card->fault_pages; page; page = page->next)
        for (int i = 0, used = page->used; i < used; i++)
            any |= page->words[i];
    return any;
}

// Describes the first failure and forgets all, as the others may well follow from it.
static braze_code take_failure(const Card *card, const void *owner, braze_status *status) {
    braze_code code = BRAZE_OK;
    for (FaultPage *page = card->fault_pages; page; page = page->next) {
        for (int i = 0; i < page->used; i++) {
            int32_t number = page->words[i];
            if (!number)
                continue;
            page->words[i] = 0;
            const Site *site = &page->sites[i];
            if (code != BRAZE_OK || number < 1 || number > site->count)
                continue;
            const Check *check = &site->checks[number - 1];
            code = status_set(status, check->code, "%s%s",
                              site->owner == owner ? "" : "in an earlier call on this GPU: ", check->message);
            status->call = site->owner == owner ? check->call : -1;
        }
    }
    return code;
}

braze_code faults_report(Card *card, const void *owner, braze_status *status) {
    if (!any_failed(card))
        return BRAZE_OK;
    int mode = card_lock(card);
    // Otherwise the kernel's other threads would report the same failure again.
    braze_code code = driver_check(driver.wait_for_context(), "finish the GPU's work", status);
    if (code == BRAZE_OK)
        code = take_failure(card, owner, status);
    card_unlock(card, mode);
    return code;
}
