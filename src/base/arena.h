/* An arena: many allocations that end together. Starts as zeros. */
#pragma once

#include "base/error.h"

struct moe_arena {
    struct moe_arena_block *blocks;
};

/* The functions return NULL, and set the error, when memory runs out. Memory is zeroed. */
void *moe_arena_array(struct moe_arena *arena, size_t count, size_t size, struct moe_error *error);
char *moe_arena_text(struct moe_arena *arena, const char *text, size_t length,
                     struct moe_error *error);
MOE_PRINTF(3)
char *moe_arena_format(struct moe_arena *arena, struct moe_error *error, const char *format, ...);

#define moe_new(arena, type, count, error)                                                         \
    ((type *)moe_arena_array(arena, count, sizeof(type), error))

void moe_arena_free(struct moe_arena *arena);

/* calloc that sets the error, for the object that holds an arena. */
void *moe_calloc(size_t count, size_t size, struct moe_error *error);
