/* The files of a repository at one commit, and the choice of a model among them. */
#pragma once

#include "base/list.h"
#include "hub/http.h"

enum { MOE_SHA1_DIGITS = 40, MOE_SHA256_DIGITS = 64 };

struct moe_hub_file {
    const char *path; /* within the repository */
    /* The hash and the size are unknown in a listing of the cache. */
    const char *hash; /* a large file's SHA-256, or else git's SHA-1 */
    uint64_t size;
};

/* A listing starts as zeros, and its owner frees `files.items`. */
struct moe_listing {
    const char *commit;
    MOE_LIST(struct moe_hub_file) files;
};

bool moe_is_hex(const char *text, size_t digits);

/* Whether a path stays inside the folder that it is joined to. */
bool moe_stays_inside(const char *path);

/* Asks the hub for the revision `name`: a branch, a tag or a commit. */
bool moe_list_hub(struct moe_listing *listing, struct moe_http *http, const char *repository,
                  const char *name, struct moe_arena *arena, struct moe_error *error);

/* Which model of a listing is wanted. Either field may be NULL. */
struct moe_wish {
    const char *tag;  /* such as Q4_K_M */
    const char *path; /* of a file; which overrides the tag */
};

/* Keeps just the files of the model that is wished for: one, or all of its shards in order. */
bool moe_choose_model(struct moe_listing *listing, struct moe_wish wish, struct moe_error *error);
