/* Reads from files in the background, past the page cache.
 *
 * Reads go through io_uring, and a thread of the reader's own sleeps until one ends. Where the
 * kernel or a container refuses io_uring, that thread makes them itself. Where the file system
 * refuses direct reads, they pass through the page cache, and are dropped from it. */
#pragma once

#include <sys/queue.h>
#include <sys/types.h>

#include "base/error.h"

enum { MOE_READ_ALIGNMENT = 4096, MOE_MOST_EXTENTS = 8 };

struct moe_source {
    int descriptor;
    bool is_direct;
};

/* Opens the file of another descriptor, even if that has since been renamed. */
bool moe_source_open(struct moe_source *source, int descriptor, struct moe_error *error);

/* `offset` and `to` are aligned. Up to the next alignment, more than `bytes` may be written. */
struct moe_extent_read {
    struct moe_source source;
    off_t offset;
    size_t bytes;
    void *to;
    struct moe_read *whole; /* the reader's own */
};

enum { MOE_SHORT_READ = -1 };

struct moe_read {
    struct moe_extent_read extents[MOE_MOST_EXTENTS];
    int count;
    void (*on_end)(struct moe_read *read); /* called on the reader's thread */
    int failure;                           /* by then 0, an errno, or MOE_SHORT_READ */
    /* The reader's own: */
    int unfinished;
    TAILQ_ENTRY(moe_read) link;
};

struct moe_reader;

struct moe_reader *moe_reader_open(struct moe_error *error);

/* No read may be under way. */
void moe_reader_close(struct moe_reader *reader);

/* For any thread. The read has at least one extent, and must last until it ends. */
void moe_reader_start(struct moe_reader *reader, struct moe_read *read);
