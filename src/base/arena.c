#include "base/arena.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

/* One allocation a block, so that sanitizers see every overrun. */
struct moe_arena_block {
    struct moe_arena_block *next;
    max_align_t data[];
};

void *moe_calloc(size_t count, size_t size, struct moe_error *error)
{
    size_t bytes = moe_size_mul(count, size);
    void *memory = bytes < PTRDIFF_MAX ? calloc(1, bytes ? bytes : 1) : NULL;
    if (!memory)
        moe_error_set(error, false, "out of memory: %zu bytes are not to be had", bytes);
    return memory;
}

void *moe_arena_array(struct moe_arena *arena, size_t count, size_t size, struct moe_error *error)
{
    size_t bytes = moe_size_add(sizeof(struct moe_arena_block), moe_size_mul(count, size));
    struct moe_arena_block *block = moe_calloc(1, bytes, error);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

char *moe_arena_text(struct moe_arena *arena, const char *text, size_t length,
                     struct moe_error *error)
{
    char *copy = moe_new(arena, char, moe_size_add(length, 1), error);
    return copy ? memcpy(copy, text, length) : NULL;
}

char *moe_arena_format(struct moe_arena *arena, struct moe_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = moe_new(arena, char, size, error);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void moe_arena_free(struct moe_arena *arena)
{
    while (arena->blocks) {
        struct moe_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}
