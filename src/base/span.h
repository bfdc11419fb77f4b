/* Stretches of bytes that need not end with a zero. */
#ifndef MOE_BASE_SPAN_H
#define MOE_BASE_SPAN_H

#include <string.h>

#include "moe_sched.h"

/* NULL is empty. */
static inline struct moe_span moe_span_of(const char *text)
{
    return text ? (struct moe_span){text, strlen(text)} : (struct moe_span){""};
}

#endif
