#include "base/bytes.h"

#include <stdarg.h>

#include "base/list.h"

bool moe_bytes_reserve(struct moe_bytes *bytes, size_t more)
{
    bytes->failed = bytes->failed ||
                    !moe_grow((void **)&bytes->data, &bytes->capacity, bytes->length + more + 1, 1);
    return !bytes->failed;
}

void moe_bytes_add(struct moe_bytes *bytes, struct moe_span more)
{
    if (!moe_bytes_reserve(bytes, more.length))
        return;
    memcpy(bytes->data + bytes->length, more.text, more.length);
    bytes->length += more.length;
    bytes->data[bytes->length] = '\0';
}

void moe_put(struct moe_bytes *bytes, const char *format, ...)
{
    size_t room = 0, length = 64; /* a guess, which nearly always spares a second pass */
    while (length >= room && moe_bytes_reserve(bytes, length)) {
        room = bytes->capacity - bytes->length;
        va_list arguments;
        va_start(arguments, format);
        length = vsnprintf(bytes->data + bytes->length, room, format, arguments);
        va_end(arguments);
    }
    bytes->length += bytes->failed ? 0 : length;
}

void moe_bytes_free(struct moe_bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct moe_bytes){0};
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
