/* A child process that answers requests, one at a time, on its standard input and output.
 *
 * Each way, a *packet* is its length and then its fields, and a field is its length and then its
 * bytes. Lengths are uint64_t, in the machine's byte order. The child is not trusted. */
#pragma once

#include <sys/types.h>

#include "base/bytes.h"
#include "base/error.h"

struct moe_child {
    pid_t pid; /* 0 if there is none */
    int socket;
    int signal;   /* that ended the last child; SIGKILL if moe_child_stop did */
    bool hung_up; /* the last child went of itself, or was killed by another process */
};

/* The child gets little of the environment, and its own process group, which Ctrl-C misses. */
bool moe_child_start(struct moe_child *child, char *const *arguments, struct moe_error *error);
void moe_child_stop(struct moe_child *child);

/* After a failure, the child has been stopped. A received packet replaces what `fields` held. */
bool moe_child_send(struct moe_child *child, const struct moe_bytes *fields,
                    struct moe_error *error);
bool moe_child_receive(struct moe_child *child, size_t most_bytes, struct moe_bytes *fields,
                       struct moe_error *error);

void moe_fields_add(struct moe_bytes *fields, struct moe_span field);

/* Takes the first field off `fields`. Returns false if there is no whole one. */
bool moe_fields_next(struct moe_span *fields, struct moe_span *field);
