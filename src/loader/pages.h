/* Which pages of a mapped file are in memory. Each function takes any bytes of a mapping. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Returns once the pages are all there. */
void moe_pages_load(const void *data, size_t bytes);

/* Puts a private copy at the same address, which the system cannot drop as it can a file's pages.
 * If there is no memory for that, the pages stay as they are. */
void moe_pages_keep(const void *data, size_t bytes);

/* Takes the pages out of the process's resident memory. The bytes can still be read. */
void moe_pages_release(const void *data, size_t bytes);
