/* Growing arrays. A list starts as zeros, and its owner frees `items`. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

#define MOE_LIST(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* Both are false, and leave the list as it was, if memory has run out. */
#define moe_reserve(list, count)                                                                   \
    moe_grow((void **)&(list)->items, &(list)->capacity, count, sizeof *(list)->items)
#define moe_append(list, ...)                                                                      \
    (moe_reserve(list, (list)->count + 1) && ((list)->items[(list)->count++] = (__VA_ARGS__), true))

/* Makes room for `count` items of `size` bytes. Every buffer that grows does so here. */
static inline bool moe_grow(void **items, size_t *capacity, size_t count, size_t size)
{
    if (*items && count <= *capacity)
        return true;
    size_t room = 2 * count + 64;
    int cause = errno;
    void *larger = reallocarray(*items, room, size);
    if (!larger)
        return false;
    errno = cause; /* glibc leaves ENOMEM if its second way succeeded, and the server reads that */
    *items = larger;
    *capacity = room;
    return true;
}
