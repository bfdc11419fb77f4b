/* Stop strings, and the search for them in a reply that comes a token at a time. */
#pragma once

#include "base/arena.h"
#include "base/bytes.h"

enum { MOE_MAX_STOPS = 64, MOE_MAX_STOP_BYTES = 1024 };

struct moe_stops {
    struct moe_span strings[MOE_MAX_STOPS];
    int count;
};

bool moe_stops_add(struct moe_stops *stops, struct moe_span string, struct moe_arena *arena,
                   struct moe_error *error);

/* A search starts as zeros but for `stops`, and its owner frees `text.data`. */
struct moe_stop_search {
    const struct moe_stops *stops;
    struct moe_bytes text; /* what was last cleared, and then what may yet begin a stop string */
    size_t cleared;
    const struct moe_span *found; /* NULL until one is */
};

/* Takes the next token, and returns the plain text that is now known to come before any stop
 * string. The string that is complete first wins, however the text is cut into tokens. A special
 * token is no text: it clears all before it, and matches only its whole spelling. */
struct moe_span moe_stop_search_feed(struct moe_stop_search *search, struct moe_span token);
