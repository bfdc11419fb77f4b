/* The program that uses the library may have a locale with decimal commas. Numbers in files,
 * StarPU's among them, are read and written between these two calls. */
#pragma once

#include <locale.h>

/* Returns the thread's own locale. The C library has the plain locale ready, and allocates nothing.
 */
static inline locale_t moe_plain_begin(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static inline void moe_plain_end(locale_t own)
{
    uselocale(own);
}
