/* The sampler's interface is in the public header; this is what the engine needs besides. */
#pragma once

#include "base/candidates.h"
#include "text/chat/syntax.h"
#include "text/grammar/masker.h"
#include "text/stops.h"

int moe_sampler_vocabulary(const struct moe_sampler *sampler);

/* Two generations that drew from one sampler would change each other's replies. Both take NULL.
 * A claim begins a new reply. */
bool moe_sampler_claim(struct moe_sampler *sampler, struct moe_error *error);
void moe_sampler_release(struct moe_sampler *sampler);

/* Whether the sampler always takes the best token, and so needs no logits on the host. True for
 * NULL. */
bool moe_sampler_is_greedy(const struct moe_sampler *sampler);

/* Whether a draw from the list gives the token that one from the whole row would. */
bool moe_candidates_suffice(const struct moe_sampler *sampler, const struct moe_candidates *list);
int32_t moe_sample_candidates(struct moe_sampler *sampler, const struct moe_candidates *list);

/* Takes a token in place of a draw, unless the grammar forbids it. True for NULL. */
bool moe_sampler_force(struct moe_sampler *sampler, int32_t token);

/* Keeps a token, or none with -1, out of the draws until the next call or release. Takes NULL. */
void moe_sampler_exclude(struct moe_sampler *sampler, int32_t token);

/* From now on the sampler opens no call in this syntax: see barring.h. */
bool moe_sampler_bar_syntax(struct moe_sampler *sampler, const struct moe_syntax *syntax,
                            const struct moe_vocab *vocab, const json_t *tools,
                            struct moe_error *error);

/* NULL if `sampler` is NULL, or has no grammar. */
struct moe_masker *moe_sampler_masker(const struct moe_sampler *sampler);
json_t *moe_sampler_checks(const struct moe_sampler *sampler);

/* An empty list if `sampler` is NULL. */
const struct moe_stops *moe_sampler_stops(const struct moe_sampler *sampler);
