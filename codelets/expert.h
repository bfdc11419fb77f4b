/* What routed and shared experts have in common: expert(x) = down (f(gate x) * (up x))
 *
 *     x [width]        gate, up [hidden][width]        down [outputs][hidden]
 *
 * With no `up`, an expert is down f(gate x). kernels/activation.h defines each f. */
#pragma once

#include "codelets/matmul.h"

/* The order of an expert op's weights, of which the scale is each op's own; of its options; and of
 * the routed experts' ports. */
enum { MOE_GATE, MOE_UP, MOE_DOWN, MOE_SCALE };
enum { MOE_ACTIVATION, MOE_ALPHA, MOE_BETA, MOE_LIMIT, MOE_FUSION };
enum { MOE_ROUTED_ROWS, MOE_ROUTED_SORTED };

// clang-format off
#define MOE_EXPERT_OPTIONS {                                                                       \
    MOE_ACTIVATION_OPTION("of the gate", "silu"),                                                  \
    MOE_FACTOR_OPTION("alpha", "multiplies the gate within swiglu's sigmoid"),                     \
    MOE_NUMBER_OPTION("beta", "swiglu adds it to up", -1e15, 1e15, "0"),                           \
    MOE_NUMBER_OPTION("limit", "swiglu caps the gate and clamps up", 0, INFINITY, "inf"),          \
    MOE_INTEGER_OPTION("fusion",                                                                   \
        "1 if gate and up alternate in the gate's rows, 2 if they are its halves", 0, 2, "0")}
// clang-format on

/* A stage's first two products, however its tensors hold them. `up` may be absent. */
struct moe_expert {
    struct moe_weight gate, up;
    struct moe_activation activation;
};

struct moe_expert moe_expert_of(const struct moe_stage *stage);

/* The gate's product, for any rows. The result points into `expert`. */
struct moe_product moe_expert_product(const struct moe_expert *expert);

/* A fused tensor has the gate's rows, and then up's. */
struct moe_share moe_gate_share(const struct moe_stage *stage);
struct moe_share moe_up_share(const struct moe_stage *stage);

bool moe_expert_shape(struct moe_stage *stage, int experts, struct moe_error *error);

/* Multiply-adds for one row through one expert. */
double moe_expert_cost(const struct moe_stage *stage);
