/* A model's *MTP head*: a small network that guesses the token after the next, from the next one
 * and the model's hidden state.
 *
 * The head attends over all earlier positions, so its state must keep up with every batch of the
 * model. The head's cache-writing stages are therefore copied into the model's network. That state
 * then lies in the sequence's pages, so the prefix cache and preemption need not know of it. The
 * head's own network runs only to draft, a row for each sequence at a time, on those pages. */
#pragma once

#include "network/network.h"

struct moe_mtp_head {
    struct moe_resolved_graph resolved;
    struct moe_network network;
    struct moe_network with_mtp_cache; /* the model's */
    size_t weight_bytes;               /* that only the head's own network reads */
};

/* Whether the graph has a head, and the model's file has any tensor of its layer. */
bool moe_has_mtp_head(const struct moe_network *model);

/* `params` are the model's. Fails if the graph or the file has no head. */
struct moe_mtp_head *moe_mtp_head_make(const struct moe_network *model, struct moe_params params,
                                       struct moe_arena *arena, struct moe_error *error);
