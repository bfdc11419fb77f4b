/* Writes JSON a piece at a time. A tree of Jansson's takes about ten times the room of its text, so
 * a long list in an answer is *lazy*: each item is made as it is written, and then freed. */
#pragma once

#include "base/json.h"

struct server_lazy_list {
    /* Returns item number `list->next` as a new value, or NULL if memory has run out. */
    json_t *(*make)(struct server_lazy_list *list);
    const void *source; /* must last until the list has been written */
    size_t next, end;
    size_t carried; /* for `make` to keep from one item to the next */
};

/* A new value that stands for the list. Only a server_writer can write it. */
json_t *server_lazy(struct server_lazy_list list);

enum { SERVER_WRITER_DEPTH = 12 }; /* the deepest that a lazy list may lie */

/* Starts as `{.next = value}`, and takes over that value. NULL stands for memory that ran out. */
struct server_writer {
    json_t *next; /* the value that is to be written now, or NULL */
    struct server_writer_level {
        json_t *value; /* a list or an object that has been begun */
        void *member;  /* an object's next */
        struct server_lazy_list items;
        bool has_any;
    } levels[SERVER_WRITER_DEPTH];
    int depth;
};

/* Writes the next piece. Returns whether more is to come; if memory has run out, `out` says so. */
bool server_writer_step(struct server_writer *writer, struct moe_bytes *out);
void server_writer_close(struct server_writer *writer); /* zeros pass */
