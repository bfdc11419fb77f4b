/* Makes one reply's token masks. One mask can take seconds, so an engine has them made on the
 * masker's own thread, and the reply sits out the steps that start meanwhile.
 *
 * One thread at a time calls these functions. */
#pragma once

#include "moe_sched.h"

struct moe_masker;

/* The masker starts at the grammar's beginning, and may outlast the grammar. */
struct moe_masker *moe_masker_new(const struct moe_grammar *grammar, int vocabulary,
                                  struct moe_error *error);

/* Cancels a mask that is being made. Takes NULL. */
void moe_masker_close(struct moe_masker *masker);

/* The masker's thread calls `on_mask` after each mask. With NULL, no call is running or to come. */
void moe_masker_listen(struct moe_masker *masker, void (*on_mask)(void *user), void *user);

/* Has the masker's thread make the next mask, unless that is made or ordered already. */
void moe_masker_order(struct moe_masker *masker);

/* Whether the ordered mask is made, or has failed. Waits until a millisecond after the order. */
bool moe_masker_await(struct moe_masker *masker);

/* Token t may come next if bit t % 32 of word t / 32 is set. A mask that was not ordered is made on
 * the caller's thread. NULL after a failure, or once the reply has ended. */
const uint32_t *moe_masker_mask(struct moe_masker *masker);

/* Why `moe_masker_mask` has just given NULL; or NULL if it has not. */
const struct moe_error *moe_masker_failure(const struct moe_masker *masker);

/* Moves past a token that the mask allows. */
void moe_masker_accept(struct moe_masker *masker, int32_t token);
