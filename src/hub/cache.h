/* One repository in the cache that Hugging Face's own client uses:
 *
 *     models--OWNER--NAME/blobs/HASH                a file's bytes
 *                         snapshots/COMMIT/PATH     a link to its blob
 *                         refs/REVISION             the commit that a branch or a tag had
 *                         default-models/REVISION   our own: the PATH that no tag stands for
 *     .locks/models--OWNER--NAME/HASH.lock          held, with flock, while that blob is made
 *
 * A blob gets its name only once its hash is right, and a link is made only to such a blob. */
#pragma once

#include "hub/listing.h"

#define MOE_MAIN_REVISION "main"

struct moe_hub_cache {
    const char *folder, *locks;
    const char *revision; /* the one in hand */
    struct moe_arena *arena;
};

bool moe_hub_cache_init(struct moe_hub_cache *cache, const char *root, const char *repository,
                        const char *revision, struct moe_arena *arena, struct moe_error *error);

/* Each returns NULL if memory has run out. */
const char *moe_blob_path(const struct moe_hub_cache *cache, const char *hash,
                          struct moe_error *error);
const char *moe_snapshot_path(const struct moe_hub_cache *cache, const char *commit,
                              const char *path, struct moe_error *error);

/* Waits for a blob's lock. Returns a descriptor to close, or -1. */
int moe_lock_blob(const struct moe_hub_cache *cache, const char *hash, struct moe_error *error);

/* Links the files of a listing, whose blobs are there, and makes its commit the revision's. */
bool moe_publish(const struct moe_hub_cache *cache, const struct moe_listing *listing,
                 struct moe_error *error);

/* The path of the model that the hub's listing last gave for no tag, or NULL. The cache may hold
 * only models that were asked for by a tag, so its own files cannot show that choice. */
const char *moe_default_model(const struct moe_hub_cache *cache);
void moe_set_default_model(const struct moe_hub_cache *cache, const char *path);

/* As moe_choose_model, among the files that are here, at the revision's commit. Getting one model
 * moves main for all, so main also takes the newest other commit that no revision names. */
bool moe_choose_cached(const struct moe_hub_cache *cache, struct moe_wish wish,
                       struct moe_listing *listing, struct moe_error *error);
