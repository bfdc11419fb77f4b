/* Tells a slip of the pen from an annotation. */
#pragma once

#include <stdbool.h>

/* Whether `key`, which is no keyword, was most likely meant to be `keyword`. */
bool moe_is_misspelling(const char *key, const char *keyword);
