/* A growing string of any bytes. It starts as zeros, and its owner frees `data`. */
#pragma once

#include "base/span.h"

/* Once memory has run out it takes no more, so a writer need only look at `failed` at its end. */
struct moe_bytes {
    char *data;
    size_t length, capacity;
    bool failed;
};

void moe_bytes_add(struct moe_bytes *bytes, struct moe_span more);
void moe_bytes_drop_first(struct moe_bytes *bytes, size_t count);

/* It is followed by a zero, and lasts until the next change. */
struct moe_span moe_bytes_span(const struct moe_bytes *bytes);
