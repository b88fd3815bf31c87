// A thread reads ahead, a piece at a time, and a step that has to wait reads pieces too. The file is never
// read through its mapping, where a missing page would end the process.
#include "runtime/stream/carrier.h"
#include "runtime/workspace.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PIECE_BYTES = 1 << 20, CUT_SHORT = -1 };

static const char cut_short[] = "the file has been cut short";

typedef struct Batch {
    const Transfer *transfers;
    int count;
    int64_t bytes_left;
    // An errno value, or CUT_SHORT.
    int error;
} Batch;

typedef struct CpuCarrier {
    Carrier carrier;
    // No data if the sources are ordinary memory.
    MappedFile file;
    Block memory;
    // The process that has the reader, or zero.
    pid_t process;
    pthread_t reader;

    // Guards the rest.
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_ended_batch;
    bool is_closing;
    Batch batches[MOST_TICKETS];
    // The tickets that have been sent, and where the next piece begins.
    int64_t end_ticket, next_ticket, next_byte;
    int next_transfer;
} CpuCarrier;

// ---- reading ----

static int read_piece(const MappedFile *file, Transfer piece) {
    if (!file->data) {
        memcpy(piece.to, piece.from, (size_t)piece.bytes);
        return 0;
    }
    for (int64_t done = 0; done < piece.bytes;) {
        ssize_t count = pread(file->descriptor, piece.to + done, (size_t)(piece.bytes - done),
                              piece.from - file->data + done);
        if (count == 0 || (count < 0 && errno != EINTR))
            return count ? errno : CUT_SHORT;
        done += count > 0 ? count : 0;
    }
    return 0;
}

// Called with the lock, which it lets go of meanwhile.
static void read_next_piece(CpuCarrier *self) {
    Batch *batch = &self->batches[self->next_ticket % MOST_TICKETS];
    const Transfer *whole = &batch->transfers[self->next_transfer];
    Transfer piece = {whole->to + self->next_byte, whole->from + self->next_byte,
                      size_combine(SIZE_MINIMUM, whole->bytes - self->next_byte, PIECE_BYTES)};
    self->next_byte = (self->next_byte + piece.bytes) % whole->bytes;
    if (!self->next_byte)
        self->next_transfer = (self->next_transfer + 1) % batch->count;
    self->next_ticket += !self->next_byte && !self->next_transfer;

    pthread_mutex_unlock(&self->lock);
    int error = read_piece(&self->file, piece);
    pthread_mutex_lock(&self->lock);
    batch->error = error ? error : batch->error;
    batch->bytes_left -= piece.bytes;
    if (!batch->bytes_left)
        pthread_cond_signal(&self->has_ended_batch);
}

static void *read_ahead(void *context) {
    CpuCarrier *self = context;
    pthread_mutex_lock(&self->lock);
    while (!self->is_closing) {
        if (self->next_ticket < self->end_ticket)
            read_next_piece(self);
        else
            pthread_cond_wait(&self->has_work, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void finish(CpuCarrier *self, const Batch *batch) {
    pthread_mutex_lock(&self->lock);
    while (batch->bytes_left) {
        if (self->next_ticket < self->end_ticket)
            read_next_piece(self);
        else
            pthread_cond_wait(&self->has_ended_batch, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

// A child of a fork has no reader, and lacks the piece that the reader was at. So it reads again whatever had
// not ended.
static void take_over(CpuCarrier *self) {
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->has_work, NULL);
    pthread_cond_init(&self->has_ended_batch, NULL);
    int64_t first = self->end_ticket;
    for (int64_t ticket = size_combine(SIZE_MAXIMUM, first - MOST_TICKETS, 0); ticket < self->end_ticket;
         ticket++) {
        Batch *batch = &self->batches[ticket % MOST_TICKETS];
        first = batch->bytes_left && ticket < first ? ticket : first;
        batch->bytes_left = 0;
        for (int i = 0; ticket >= first && i < batch->count; i++)
            batch->bytes_left += batch->transfers[i].bytes;
    }
    self->next_ticket = first;
    self->next_byte = self->next_transfer = 0;
}

// Signals are for the host's own threads.
static int start_reader(CpuCarrier *self) {
    take_over(self);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&self->reader, NULL, read_ahead, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    self->process = error ? 0 : getpid();
    return error;
}

// ---- the carrier ----

static braze_code refuse(const MappedFile *file, const char *cause, braze_status *status) {
    return status_set(status, BRAZE_IO_FAILED, "cannot stream weights from %s: %s", file->label, cause);
}

braze_code mapped_file_check(const MappedFile *file, braze_status *status) {
    const struct stat *then = &file->as_opened;
    struct stat now;
    if (fstat(file->descriptor, &now) != 0)
        return refuse(file, strerror(errno), status);
    if (now.st_ino != then->st_ino || (then->st_nlink && !now.st_nlink))
        return refuse(file, "the file has been deleted or replaced", status);
    if (now.st_size < then->st_size)
        return refuse(file, cut_short, status);
    if (now.st_mtim.tv_sec != then->st_mtim.tv_sec || now.st_mtim.tv_nsec != then->st_mtim.tv_nsec)
        return refuse(file, "the file has been written to since it was opened", status);
    return BRAZE_OK;
}

static braze_code begin(Carrier *carrier, const braze_gpu *gpu, bool waits, braze_status *status) {
    (void)gpu, (void)waits;
    CpuCarrier *self = (CpuCarrier *)carrier;
    int error = self->process == getpid() ? 0 : start_reader(self);
    return error ? status_set(status, BRAZE_OUT_OF_MEMORY,
                              "could not start the thread that reads weights: %s", strerror(error))
                 : BRAZE_OK;
}

static braze_code reserve(Carrier *carrier, int64_t bytes, char **memory, braze_status *status) {
    *memory = block_reserve(&((CpuCarrier *)carrier)->memory, bytes);
    return *memory ? BRAZE_OK
                   : status_set(status, BRAZE_OUT_OF_MEMORY,
                                "out of memory: could not allocate %" PRId64 " bytes of the weight budget",
                                bytes);
}

// A step has ended by the time that its ticket is released, so nothing waits for the blocker.
static braze_code send(Carrier *carrier, int64_t ticket, int64_t blocker, const Transfer *transfers,
                       int count, braze_status *status) {
    (void)blocker, (void)status;
    CpuCarrier *self = (CpuCarrier *)carrier;
    Batch batch = {transfers, count, 0, 0};
    for (int i = 0; i < count; i++)
        batch.bytes_left += transfers[i].bytes;
    pthread_mutex_lock(&self->lock);
    self->batches[ticket % MOST_TICKETS] = batch;
    self->end_ticket = ticket + 1;
    pthread_cond_signal(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    return BRAZE_OK;
}

static braze_code await(Carrier *carrier, int64_t ticket, braze_status *status) {
    CpuCarrier *self = (CpuCarrier *)carrier;
    const Batch *batch = &self->batches[ticket % MOST_TICKETS];
    finish(self, batch);
    if (batch->error)
        return refuse(&self->file, batch->error == CUT_SHORT ? cut_short : strerror(batch->error), status);
    return self->file.data ? mapped_file_check(&self->file, status) : BRAZE_OK;
}

static braze_code release(Carrier *carrier, int64_t ticket, braze_status *status) {
    (void)carrier, (void)ticket, (void)status;
    return BRAZE_OK;
}

static void settle(Carrier *carrier) {
    CpuCarrier *self = (CpuCarrier *)carrier;
    if (self->process != getpid())
        take_over(self);
    for (int i = 0; i < MOST_TICKETS; i++)
        finish(self, &self->batches[i]);
}

static void destroy(Carrier *carrier) {
    CpuCarrier *self = (CpuCarrier *)carrier;
    if (self->process == getpid()) {
        pthread_mutex_lock(&self->lock);
        self->is_closing = true;
        pthread_cond_signal(&self->has_work);
        pthread_mutex_unlock(&self->lock);
        pthread_join(self->reader, NULL);
    }
    block_free(&self->memory);
    free(self);
}

Carrier *carrier_for_cpu(const MappedFile *file) {
    CpuCarrier *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->carrier = (Carrier){begin,
                              reserve,
                              send,
                              await,
                              release,
                              settle,
                              destroy,
                              .gpu = -1,
                              .sources_are_readable = !file,
                              .link = {.bytes_per_second = 3e9, .latency = 20e-6},
                              .flops_per_second = 200e9,
                              .bytes_per_second = 20e9};
    if (file)
        self->file = *file;
    return &self->carrier;
}
