/* delta_rule: the gated delta rule. With q and k scaled to a length of 1, for each head and row,
 *
 *     S   = e^(decay * softplus(step + step_bias)) S
 *     S   = S + sigmoid(rate) k (v - S'k)'
 *     out = S'q / sqrt(key_width) */
#include "codelets/cuda/cuda.h"
#include "codelets/scan/scan.h"

const struct moe_op moe_op_delta_rule = {
    .name = "delta_rule",
    .summary = "linear attention by the gated delta rule",
    .result = MOE_ACTIVATIONS,
    .ports =
        {
            [MOE_SCAN_IN] = {"in", "all queries, then all keys, then all values", MOE_ACTIVATIONS},
            [MOE_SCAN_STEP] = {"step", "for each value head, how much it forgets", MOE_ACTIVATIONS},
            [MOE_SCAN_RATE] = {"rate", "and how much it learns", MOE_ACTIVATIONS},
        },
    .weights = {MOE_SCAN_WEIGHTS},
    .options =
        {
            [MOE_SCAN_KEY_HEADS] = {"key_heads", "heads of queries and keys", MOE_INTEGER, 1,
                                    MOE_MOST_SCAN_HEADS},
            [MOE_SCAN_DEPTH] = {"key_width", "of each of those", MOE_INTEGER, 1,
                                MOE_MOST_SCAN_DEPTH},
            [MOE_SCAN_SHARING] = {"sharing", "which value heads share a key head", MOE_CHOICE,
                                  .choices = "neighbours, in_turn", .fallback = "neighbours"},
            [MOE_SCAN_EPS] = {"eps", "added to the squared length of a query or key", MOE_NUMBER, 0,
                              1, .fallback = "1e-6"},
        },
    .activity = MOE_ACTIVITY_ATTENTION,
    .shape = moe_scan_shape,
    .workspace = moe_scan_workspace,
    .state = moe_scan_state,
    .cost = moe_scan_cost,
    .cpu = moe_scan_cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_scan),
    .all_rows = true,
};
