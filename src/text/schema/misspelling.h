/* Tells a slip of the pen from an annotation. */
#ifndef MOE_TEXT_SCHEMA_MISSPELLING_H
#define MOE_TEXT_SCHEMA_MISSPELLING_H

#include <stdbool.h>

/* Whether `key`, which is no keyword, was most likely meant to be `keyword`. */
bool moe_is_misspelling(const char *key, const char *keyword);

#endif
