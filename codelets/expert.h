/* What routed and shared experts have in common: expert(x) = down (silu(gate x) * (up x)) */
#ifndef MOE_CODELETS_EXPERT_H
#define MOE_CODELETS_EXPERT_H

#include "codelets/matmul.h"

/* The order of an expert op's weights, of which the scale is a shared expert's, and of the routed
 * experts' ports. */
enum { MOE_GATE, MOE_UP, MOE_DOWN, MOE_SCALE };
enum { MOE_ROUTED_ROWS, MOE_ROUTED_GROUPS };

static inline bool moe_expert_shape(struct moe_stage *stage, int experts, struct moe_error *error)
{
    const struct moe_weight *weights = stage->weights;
    int width = stage->in[0].width, hidden = weights[MOE_GATE].matrix.rows;
    stage->out.width = weights[MOE_DOWN].matrix.rows;
    struct moe_extent into = {width, hidden, experts}, out_of = {hidden, stage->out.width, experts};
    return moe_expect_weight(&weights[MOE_GATE], into, error) &&
           moe_expect_weight(&weights[MOE_UP], into, error) &&
           moe_expect_weight(&weights[MOE_DOWN], out_of, error);
}

/* Multiply-adds for one row through one expert. */
static inline double moe_expert_cost(const struct moe_stage *stage)
{
    return 2 * moe_weight_values(&stage->weights[MOE_UP]) +
           moe_weight_values(&stage->weights[MOE_DOWN]);
}

#endif
