/* What all requests share. Only `metrics` and `items` change once requests come, and any thread may
 * change those two. */
#pragma once

#include <time.h>

#include "server/items.h"
#include "server/metrics.h"

enum { SERVER_NONE = -1 };

struct server_service {
    struct moe_model *model;
    const struct moe_vocab *vocab;
    struct moe_engine *engine;
    json_t *name; /* of the model, for clients */
    int context;  /* the most tokens in a prompt and its reply */
    int room;     /* the most choices that may run or wait */
    struct {
        struct moe_sampling sampling;
        struct moe_penalties penalties;
        int max_tokens, reasoning_budget; /* or SERVER_NONE */
    } defaults;
    json_t *variables; /* for the template, where a request does not set them */
    time_t created;
    struct server_metrics metrics;
    struct server_items items;
};
