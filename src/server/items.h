/* The recent output items of /v1/responses, which a later request may name by their ids. Any thread
 * may use them. Past a limit on their bytes, the least recently used are dropped. */
#pragma once

#include <pthread.h>

#include "base/json.h"

/* Starts as zeros. */
struct server_items {
    pthread_mutex_t lock;
    json_t *texts; /* from "OWNER ID" to an item's JSON, in the order of their last use */
    size_t bytes;
};

/* `owner` tells API keys apart. An item that there is no memory for is not kept. */
void server_items_put(struct server_items *items, int owner, const json_t *item);

/* Returns a new copy, or NULL. Adds the item's size to `*bytes`. */
json_t *server_items_get(struct server_items *items, int owner, const char *id, size_t *bytes);

void server_items_free(struct server_items *items);
