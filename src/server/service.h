/* What all requests share. Only `metrics` and `items` change once it serves, and any thread may
 * change those. */
#pragma once

#include <time.h>

#include "server/items.h"
#include "server/metrics.h"
#include "server/request.h"

struct server_service {
    struct moe_model *model;
    const struct moe_vocab *vocab;
    struct moe_engine *engine;
    json_t *name;                   /* of the model, for clients */
    int context;                    /* the most tokens in a prompt and its reply */
    int room;                       /* the most choices that may run or wait */
    struct server_request defaults; /* see server_request_begin */
    json_t *variables;              /* for the template, where a request does not set them */
    void (*warn)(const char *left_out);
    time_t created;
    struct server_metrics metrics;
    struct server_items items;
};
