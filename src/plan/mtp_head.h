/* A model's *MTP head*: a small network that guesses the token after the next, from the next
 * one and the model's hidden state.
 *
 * It attends over all earlier positions, so its state must keep up with every batch of the model.
 * Those of its stages that write the state are therefore *guests* in the model's network. Its own
 * network runs only to draft, a row for each sequence at a time, on the guests' pages. */
#pragma once

#include "plan/network.h"

struct moe_mtp_head {
    struct moe_resolved_graph resolved;
    struct moe_network network;
    struct moe_network with_mtp_cache; /* the model's */
    size_t weight_bytes;               /* that only its own network reads */
};

/* Whether the graph has a head, and the model's file has any tensor of its layer. */
bool moe_has_mtp_head(const struct moe_network *model);

/* Makes a head's resolved graph, and checks it against the model's. `params` are the model's. */
bool moe_resolve_mtp_graph(struct moe_resolved_graph *head, const struct moe_resolved_graph *model,
                           struct moe_params params, struct moe_arena *arena,
                           struct moe_error *error);

/* `params` are the model's. Fails if the graph or the file has no head. */
struct moe_mtp_head *moe_mtp_head_make(const struct moe_network *model, struct moe_params params,
                                       struct moe_arena *arena, struct moe_error *error);
