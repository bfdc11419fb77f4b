/* Looking up a name that a person typed, and saying what they may have meant. */
#pragma once

#include "base/error.h"

/* Start from `{.typed = name}`, offer every valid name, then add the hint to the error. */
struct moe_hint {
    const char *typed;
    char nearest[128];
    int distance, offered;
    char list[400]; /* the first few names */
};

void moe_hint_offer(struct moe_hint *hint, const char *name);

/* Appends the nearest name if one is close, else the list. Returns false. */
bool moe_hint_append(const struct moe_hint *hint, struct moe_error *error);

/* Whether `typed` is within an edit or two of `name`. A longer name leaves room for more edits. */
bool moe_is_slip(const char *typed, const char *name);

/* Adds a name to a list in words, "a, b, c", which ends in "..." once it is full. */
void moe_list_add(char *list, size_t size, const char *name);
