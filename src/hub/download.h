/* Brings one file's blob into the cache. */
#pragma once

#include "hub/cache.h"

/* Resumes any earlier try, and checks the file against its hash. Does nothing if the blob exists.
 */
bool moe_download(struct moe_http *http, const struct moe_hub_cache *cache, const char *url,
                  const struct moe_hub_file *file, struct moe_error *error);
