#pragma once

#include <stddef.h>
#include <stdint.h>

/* The bytes of the UTF-8 character that `text` starts with: 0 if it needs more than `length`, which
 * is at least 1, and -1 if it is no character. */
int moe_utf8_length(const char *text, size_t length);
