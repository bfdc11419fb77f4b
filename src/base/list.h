/* Growing arrays. One starts as zeros, and its owner frees `items`. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#define MOE_LIST(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* Is false, and leaves the list as it was, if memory has run out. */
#define moe_append(list, ...)                                                                      \
    (moe_list_grow((void **)&(list)->items, (list)->count, &(list)->capacity,                      \
                   sizeof *(list)->items) &&                                                       \
     ((list)->items[(list)->count++] = (__VA_ARGS__), true))

static inline bool moe_list_grow(void **items, size_t count, size_t *capacity, size_t size)
{
    if (*items && count < *capacity)
        return true;
    void *larger = reallocarray(*items, 2 * count + 256, size);
    if (!larger)
        return false;
    *items = larger;
    *capacity = 2 * count + 256;
    return true;
}
