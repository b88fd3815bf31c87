#include "runtime/model/memory.h"

#include "runtime/stream/carrier.h"
#include "runtime/workspace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BUCKETS = 1 << 12 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Memory *published[BUCKETS];

static int64_t whole_pages(int64_t bytes) {
    int64_t page = sysconf(_SC_PAGESIZE);
    return bytes ? (bytes + page - 1) / page * page : page;
}

static Memory *describe(int32_t gpu, int64_t bytes) {
    static atomic_uint_fast64_t made;
    Memory *memory = malloc(sizeof *memory);
    if (memory)
        *memory = (Memory){.bytes = bytes, .gpu = gpu, .key = {0, ++made}, .references = 1};
    return memory;
}

static braze_code refuse(int64_t bytes, braze_status *status) {
    return status_set(status, BRAZE_OUT_OF_MEMORY,
                      "out of memory: could not allocate %" PRId64 " bytes for weights", bytes);
}

static braze_code allocate_on_host(const int64_t *bytes, int count, Memory **pieces, braze_status *status) {
    int64_t left = 0;
    for (int i = 0; i < count; i++) {
        if (bytes[i] < 0 || bytes[i] > INT64_MAX / 2 - left)
            return refuse(bytes[i], status);
        left += whole_pages(bytes[i]);
    }
    char *next = mmap(NULL, (size_t)left, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (next == MAP_FAILED)
        return refuse(left, status);
    prefer_huge_pages(next, left);
    for (int i = 0; i < count; i++) {
        pieces[i] = describe(ON_HOST, bytes[i]);
        if (!pieces[i]) {
            (void)munmap(next, (size_t)left);
            return refuse(left, status);
        }
        pieces[i]->data = next;
        next += whole_pages(bytes[i]);
        left -= whole_pages(bytes[i]);
    }
    return BRAZE_OK;
}

static braze_code allocate_on_gpu(const Session *session, int64_t bytes, Memory **piece,
                                  braze_status *status) {
    Memory *memory = *piece = describe(session->gpu.device, bytes);
    if (!memory)
        return refuse(bytes, status);
    void *data = NULL;
    int result = driver.allocate(&data, bytes ? (size_t)bytes : 1);
    memory->data = result ? NULL : data;
    if (!result && bytes)
        result = driver.fill(data, 0, (size_t)bytes, session->gpu.stream);
    return driver_check(result, "allocate memory for weights", status);
}

static braze_code allocate_pinned(int32_t place, const int64_t *bytes, int count, Memory **pieces,
                                  braze_status *status) {
    for (int i = 0; i < count; i++) {
        void *data;
        if (!(pieces[i] = describe(place, bytes[i])))
            return refuse(bytes[i], status);
        braze_code code = pinned_allocate(pinned_for(place), bytes[i], &data, status);
        if (code != BRAZE_OK)
            return code;
        pieces[i]->data = memset(data, 0, (size_t)bytes[i]);
    }
    return BRAZE_OK;
}

braze_code memory_allocate(int32_t gpu, const int64_t *bytes, int count, Memory **pieces,
                           braze_status *status) {
    if (gpu == ON_HOST)
        return count ? allocate_on_host(bytes, count, pieces, status) : BRAZE_OK;
    if (gpu < ON_HOST)
        return allocate_pinned(gpu, bytes, count, pieces, status);
    Session session;
    braze_code code = session_begin(&session, &(braze_gpu){.device = gpu}, status);
    for (int i = 0; code == BRAZE_OK && i < count; i++)
        code = allocate_on_gpu(&session, bytes[i], &pieces[i], status);
    if (code == BRAZE_OK)
        code = session_wait(&session, status);
    session_end(&session);
    return code;
}

void memory_populate(Memory *const *pieces, int count, int threads) {
    enum { HUGE_PAGE = 2 << 20, WORTH_THREADS = 4 * HUGE_PAGE };
    if (!count || pieces[0]->gpu != ON_HOST)
        return;
    volatile char *first = pieces[0]->data;
    int64_t bytes = pieces[count - 1]->data + pieces[count - 1]->bytes - pieces[0]->data;
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (bytes > WORTH_THREADS)
    for (int64_t at = 0; at < bytes; at += HUGE_PAGE)
        first[at] = 0;
}

// Calls that did not wait may still be reading it.
static void free_on_gpu(const Memory *memory) {
    Session session;
    braze_status ignored;
    if (session_begin(&session, &(braze_gpu){.device = memory->gpu}, &ignored) == BRAZE_OK) {
        int mode = card_lock(session.card);
        driver.wait_for_context();
        driver.free(memory->data);
        card_unlock(session.card, mode);
    }
    session_end(&session);
}

// Where the memory with this key is linked, or would be.
static Memory **find_link(Hash key, int32_t gpu) {
    Memory **link = &published[key.low % BUCKETS];
    while (*link && !(hash_equal((*link)->key, key) && (*link)->gpu == gpu))
        link = &(*link)->next_in_bucket;
    return link;
}

Memory *memory_retain(Memory *memory) {
    pthread_mutex_lock(&lock);
    if (memory)
        memory->references++;
    pthread_mutex_unlock(&lock);
    return memory;
}

void memory_release(Memory *memory) {
    if (!memory)
        return;
    pthread_mutex_lock(&lock);
    bool is_last = --memory->references == 0;
    if (is_last && memory->is_published)
        *find_link(memory->key, memory->gpu) = memory->next_in_bucket;
    pthread_mutex_unlock(&lock);
    if (!is_last)
        return;
    if (memory->gpu == ON_HOST)
        (void)munmap(memory->data, (size_t)whole_pages(memory->bytes));
    else if (memory->data && memory->gpu < ON_HOST)
        pinned_free(pinned_for(memory->gpu), memory->data);
    else if (memory->data)
        free_on_gpu(memory);
    free(memory);
}

Memory *memory_find(Hash key, int32_t gpu) {
    pthread_mutex_lock(&lock);
    Memory *memory = *find_link(key, gpu);
    if (memory)
        memory->references++;
    pthread_mutex_unlock(&lock);
    return memory;
}

Memory *memory_publish(Memory *memory, Hash key) {
    pthread_mutex_lock(&lock);
    Memory **link = find_link(key, memory->gpu), *first = *link;
    if (first) {
        first->references++;
    } else {
        memory->key = key;
        memory->is_published = true;
        *link = memory;
    }
    pthread_mutex_unlock(&lock);
    if (!first)
        return memory;
    memory_release(memory);
    return first;
}

braze_code memory_copy(int32_t gpu, Placed to, Placed from, braze_status *status) {
    Session session = {0};
    if (!to.on_gpu && !from.on_gpu)
        return session_copy(&session, to, from, status);
    braze_code code = session_begin(&session, &(braze_gpu){.device = gpu}, status);
    if (code == BRAZE_OK && from.on_gpu)
        code = session_settle(&session, status);
    if (code == BRAZE_OK)
        code = session_copy(&session, to, from, status);
    if (code == BRAZE_OK)
        code = session_wait(&session, status);
    session_end(&session);
    return code;
}
