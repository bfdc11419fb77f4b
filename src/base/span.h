/* Stretches of bytes that need not end with a zero. */
#pragma once

#include <string.h>

#include "base/utf8.h"
#include "moe_sched.h"

/* In any locale. */
static inline bool moe_is_space(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static inline struct moe_span moe_span_at(const char *text, size_t length)
{
    return (struct moe_span){.text = text, .length = length};
}

/* NULL is empty. */
static inline struct moe_span moe_span_of(const char *text)
{
    return text ? (struct moe_span){.text = text, .length = strlen(text)}
                : (struct moe_span){.text = ""};
}

static inline struct moe_span moe_span_from(struct moe_span span, size_t first)
{
    return (struct moe_span){
        .text = span.text + first, .length = span.length - first, .markup = span.markup};
}

static inline struct moe_span moe_span_trim(struct moe_span span)
{
    while (span.length > 0 && moe_is_space(*span.text))
        span = moe_span_from(span, 1);
    while (span.length > 0 && moe_is_space(span.text[span.length - 1]))
        span.length--;
    return span;
}

static inline bool moe_span_begins(struct moe_span span, struct moe_span start)
{
    return span.length >= start.length && memcmp(span.text, start.text, start.length) == 0;
}

static inline bool moe_begins(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static inline bool moe_span_ends(struct moe_span span, struct moe_span end)
{
    return span.length >= end.length &&
           moe_span_begins(moe_span_from(span, span.length - end.length), end);
}

static inline bool moe_span_equals(struct moe_span a, struct moe_span b)
{
    return a.length == b.length && moe_span_begins(a, b);
}
