/* Brings one file's blob into the cache. */
#pragma once

#include "hub/cache.h"

/* Goes on from what an earlier try has left, and checks the whole against its hash. It does nothing
 * if the blob is there. */
bool moe_download(struct moe_http *http, const struct moe_hub_cache *cache, const char *url,
                  const struct moe_hub_file *file, struct moe_error *error);
