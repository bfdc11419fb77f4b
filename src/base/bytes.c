#include "base/bytes.h"

#include <stdlib.h>

static bool make_room(struct moe_bytes *bytes, size_t length)
{
    if (length < bytes->capacity)
        return true;
    char *larger = realloc(bytes->data, 2 * length + 64);
    if (!larger)
        return false;
    bytes->data = larger;
    bytes->capacity = 2 * length + 64;
    return true;
}

void moe_bytes_add(struct moe_bytes *bytes, struct moe_span more)
{
    bytes->failed = bytes->failed || !make_room(bytes, bytes->length + more.length);
    if (bytes->failed)
        return;
    memcpy(bytes->data + bytes->length, more.text, more.length);
    bytes->length += more.length;
    bytes->data[bytes->length] = '\0';
}

void moe_bytes_drop_first(struct moe_bytes *bytes, size_t count)
{
    bytes->length -= count;
    if (count > 0)
        memmove(bytes->data, bytes->data + count, bytes->length + 1);
}

struct moe_span moe_bytes_span(const struct moe_bytes *bytes)
{
    return (struct moe_span){.text = bytes->data ? bytes->data : "", .length = bytes->length};
}
