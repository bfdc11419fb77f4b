#include "disk/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/arith.h"

enum { MOST_IN_RING = 16 }; /* reads; each is mostly of megabytes, so a few keep a disk busy */

/* `lock` guards the ring's submissions and all below it. Only the thread takes completions. */
struct moe_reader {
    struct io_uring ring;
    bool has_ring;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed; /* without a ring */
    TAILQ_HEAD(, moe_read) waiting;
    int in_ring;
    bool closing;
};

/* Some file systems open a file for direct reads, and then refuse them. */
static bool can_read_directly(int descriptor)
{
    _Alignas(MOE_READ_ALIGNMENT) char probe[MOE_READ_ALIGNMENT];
    return descriptor >= 0 && pread(descriptor, probe, sizeof probe, 0) >= 0;
}

bool moe_source_open(struct moe_source *source, int descriptor, struct moe_error *error)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    int direct = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
    *source = (struct moe_source){.descriptor = direct, .is_direct = can_read_directly(direct)};
    if (source->is_direct)
        return true;
    if (direct >= 0)
        close(direct);
    if ((source->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) < 0)
        return moe_fail(error, "%s", strerror(errno));
    posix_fadvise(source->descriptor, 0, 0, POSIX_FADV_RANDOM);
    return true;
}

static size_t aligned_bytes(const struct moe_extent_read *extent)
{
    return moe_round_up(extent->bytes, MOE_READ_ALIGNMENT);
}

/* Reads here and now whatever of an extent lies past the first `done` bytes. */
static void finish(struct moe_extent_read *extent, size_t done)
{
    int descriptor = extent->source.descriptor, *failure = &extent->whole->failure;
    while (done < extent->bytes && !*failure) {
        size_t from = done - done % MOE_READ_ALIGNMENT;
        ssize_t count = pread(descriptor, (char *)extent->to + from, aligned_bytes(extent) - from,
                              extent->offset + (off_t)from);
        if (count < 0 && errno != EINTR)
            *failure = errno;
        else if (count >= 0 && from + count <= done)
            *failure = MOE_SHORT_READ;
        else if (count >= 0)
            done = from + count;
    }
    if (!extent->source.is_direct)
        posix_fadvise(descriptor, extent->offset, (off_t)aligned_bytes(extent),
                      POSIX_FADV_DONTNEED);
}

/* ---- With a ring ---- */

/* With the ring far from full, a refusal can only be for want of memory, which passes. */
static void submit(struct moe_reader *reader)
{
    while (io_uring_sq_ready(&reader->ring) > 0 && io_uring_submit(&reader->ring) < 0)
        usleep(100);
}

/* Under the lock. */
static void fill_ring(struct moe_reader *reader)
{
    for (struct moe_read *read;
         reader->in_ring < MOST_IN_RING && (read = TAILQ_FIRST(&reader->waiting));) {
        TAILQ_REMOVE(&reader->waiting, read, link);
        reader->in_ring++;
        for (struct moe_extent_read *it = read->extents; it < read->extents + read->count; it++) {
            struct io_uring_sqe *entry = io_uring_get_sqe(&reader->ring);
            io_uring_prep_read(entry, it->source.descriptor, it->to, aligned_bytes(it), it->offset);
            io_uring_sqe_set_data(entry, it);
        }
    }
    submit(reader);
}

/* An entry with no extent ends the thread. */
static void submit_nothing(struct moe_reader *reader)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&reader->ring);
    io_uring_prep_nop(entry);
    io_uring_sqe_set_data(entry, NULL);
    submit(reader);
}

/* The lock also orders what the submitter wrote before what this thread reads. */
static void *take_completions(void *argument)
{
    struct moe_reader *reader = argument;
    for (;;) {
        struct io_uring_cqe *completion;
        if (io_uring_wait_cqe(&reader->ring, &completion) != 0) /* a signal */
            continue;
        struct moe_extent_read *extent = io_uring_cqe_get_data(completion);
        size_t done = moe_max(completion->res, 0);
        io_uring_cqe_seen(&reader->ring, completion);
        if (!extent)
            return NULL;
        pthread_mutex_lock(&reader->lock);
        struct moe_read *read = extent->whole;
        bool is_last = --read->unfinished == 0;
        reader->in_ring -= is_last;
        fill_ring(reader);
        pthread_mutex_unlock(&reader->lock);
        finish(extent, done);
        if (is_last)
            read->on_end(read);
    }
}

/* ---- Without one ---- */

static struct moe_read *await_read(struct moe_reader *reader)
{
    pthread_mutex_lock(&reader->lock);
    while (TAILQ_EMPTY(&reader->waiting) && !reader->closing)
        pthread_cond_wait(&reader->changed, &reader->lock);
    struct moe_read *read = TAILQ_FIRST(&reader->waiting);
    if (read)
        TAILQ_REMOVE(&reader->waiting, read, link);
    pthread_mutex_unlock(&reader->lock);
    return read;
}

static void *make_reads(void *argument)
{
    for (struct moe_read *read; (read = await_read(argument));) {
        for (int i = 0; i < read->count; i++)
            finish(&read->extents[i], 0);
        read->on_end(read);
    }
    return NULL;
}

/* ---- Either way ---- */

void moe_reader_start(struct moe_reader *reader, struct moe_read *read)
{
    read->failure = 0;
    read->unfinished = read->count;
    for (int i = 0; i < read->count; i++)
        read->extents[i].whole = read;
    pthread_mutex_lock(&reader->lock);
    TAILQ_INSERT_TAIL(&reader->waiting, read, link);
    if (reader->has_ring)
        fill_ring(reader);
    else
        pthread_cond_signal(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
}

/* A container may let a ring be made, and then refuse its use. */
static bool open_ring(struct io_uring *ring)
{
    if (io_uring_queue_init(MOST_IN_RING * MOE_MOST_EXTENTS, ring, 0) != 0)
        return false;
    io_uring_prep_nop(io_uring_get_sqe(ring));
    bool works = io_uring_submit_and_wait(ring, 1) == 1 && io_uring_cq_ready(ring) == 1;
    if (works)
        io_uring_cq_advance(ring, 1);
    else
        io_uring_queue_exit(ring);
    return works;
}

struct moe_reader *moe_reader_open(struct moe_error *error)
{
    struct moe_reader *reader = moe_calloc(1, sizeof *reader, error);
    if (!reader)
        return NULL;
    *reader =
        (struct moe_reader){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&reader->waiting);
    reader->has_ring = open_ring(&reader->ring);
    int status = pthread_create(&reader->thread, NULL,
                                reader->has_ring ? take_completions : make_reads, reader);
    if (status == 0)
        return reader;
    moe_error_set(error, false, "cannot start the thread that reads experts: %s", strerror(status));
    if (reader->has_ring)
        io_uring_queue_exit(&reader->ring);
    free(reader);
    return NULL;
}

void moe_reader_close(struct moe_reader *reader)
{
    if (!reader)
        return;
    pthread_mutex_lock(&reader->lock);
    reader->closing = true;
    if (reader->has_ring)
        submit_nothing(reader);
    pthread_cond_signal(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
    pthread_join(reader->thread, NULL);
    if (reader->has_ring)
        io_uring_queue_exit(&reader->ring);
    free(reader);
}
