/* A growing string of any bytes. The struct starts as zeros, and its owner frees `data`. */
#pragma once

#include "base/error.h"
#include "base/span.h"

/* Once memory has run out nothing more is added, so a writer need only check `failed` at its end.
 */
struct moe_bytes {
    char *data;
    size_t length, capacity;
    bool failed;
};

void moe_bytes_add(struct moe_bytes *bytes, struct moe_span more);
MOE_PRINTF(2) void moe_put(struct moe_bytes *bytes, const char *format, ...);
void moe_bytes_free(struct moe_bytes *bytes); /* and makes it zeros again */
void moe_bytes_drop_first(struct moe_bytes *bytes, size_t count);

/* Makes room for `more` bytes and a zero, for a caller that writes them and adds to `length`. */
bool moe_bytes_reserve(struct moe_bytes *bytes, size_t more);

/* The text is followed by a zero, and lasts until the next change. */
struct moe_span moe_bytes_span(const struct moe_bytes *bytes);
