/* The patterns of JSON Schema, which are in ECMAScript's syntax, on PCRE2. */
#pragma once

#include "base/bytes.h"
#include "text/budget.h"
#include "text/pattern.h"

enum { MOE_MOST_PATTERN_BYTES = 1024 }; /* in a client's schema */

/* The pattern that a `format` stands for, or NULL if `name` is NULL or only an annotation. */
const char *moe_format_pattern(const char *name);

/* Reads flags such as (?i), (?s-i) or (?i: at the start of `text`, and updates `is_set` for one of
 * them. Returns their length, or 0 if there are none, or others than i and s. */
size_t moe_regex_flags(struct moe_span text, char flag, bool *is_set);

/* Spells out what PCRE2 would read otherwise, such as \s and the dot. */
void moe_regex_translate(struct moe_span pattern, struct moe_bytes *translated);

/* The caller frees the code. */
pcre2_code *moe_regex_compile(struct moe_span pattern, struct moe_error *error);

enum moe_search { MOE_NOT_FOUND, MOE_FOUND, MOE_GAVE_UP, MOE_OUT_OF_BUDGET };

/* `error` is set with MOE_OUT_OF_BUDGET. `budget` is NULL for a search that cannot be long. */
enum moe_search moe_regex_search(const pcre2_code *code, struct moe_span text,
                                 struct moe_budget *budget, struct moe_error *error);
