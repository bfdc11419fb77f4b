/* One repository in the cache that Hugging Face's own client uses:
 *
 *     models--OWNER--NAME/blobs/HASH                a file's bytes
 *                         snapshots/COMMIT/PATH     a link to its blob
 *                         refs/main                 the commit
 *     .locks/models--OWNER--NAME/HASH.lock          held, with flock, while that blob is made
 *
 * A blob gets its name only once its hash is right, and a link is made only to such a blob. */
#ifndef MOE_HUB_CACHE_H
#define MOE_HUB_CACHE_H

#include "hub/listing.h"

struct moe_hub_cache {
    const char *folder, *locks;
    struct moe_arena *arena;
};

bool moe_hub_cache_init(struct moe_hub_cache *cache, const char *root, const char *repository,
                        struct moe_arena *arena, struct moe_error *error);

/* Each returns NULL if memory has run out. */
const char *moe_blob_path(const struct moe_hub_cache *cache, const char *hash,
                          struct moe_error *error);
const char *moe_snapshot_path(const struct moe_hub_cache *cache, const char *commit,
                              const char *path, struct moe_error *error);

/* Waits for a blob's lock. Returns a descriptor to close, or -1. */
int moe_lock_blob(const struct moe_hub_cache *cache, const char *hash, struct moe_error *error);

/* Links the files of a listing, whose blobs are there, and makes its commit the main one. */
bool moe_publish(const struct moe_hub_cache *cache, const struct moe_listing *listing,
                 struct moe_error *error);

/* As moe_choose_model, among the files that are here: at the main commit, or else at any other. */
bool moe_choose_cached(const struct moe_hub_cache *cache, struct moe_wish wish,
                       struct moe_listing *listing, struct moe_error *error);

#endif
