/* delta_rule: the gated delta rule. With q and k scaled to a length of 1, for each head and row,
 *
 *     S   = e^(decay * softplus(step + step_bias)) S
 *     S   = S + sigmoid(rate) k (v - S'k)'
 *     out = S'q / sqrt(key_width) */
#include "codelets/cuda_ops.h"
#include "codelets/scan/scan.h"

const struct moe_op moe_op_delta_rule = {
    .name = "delta_rule",
    .summary = "linear attention by the gated delta rule",
    .result = MOE_ACTIVATIONS,
    .ports =
        {
            [MOE_SCAN_IN] = {.key = "in",
                             .summary = "all queries, then all keys, then all values",
                             .kind = MOE_ACTIVATIONS},
            [MOE_SCAN_STEP] = {.key = "step",
                               .summary = "for each value head, how much it forgets",
                               .kind = MOE_ACTIVATIONS},
            [MOE_SCAN_RATE] = {.key = "rate",
                               .summary = "and how much it learns",
                               .kind = MOE_ACTIVATIONS},
        },
    .weights = {MOE_SCAN_WEIGHTS},
    .options =
        {
            [MOE_SCAN_KEY_HEADS] = {.key = "key_heads",
                                    .summary = "heads of queries and keys",
                                    .type = MOE_INTEGER,
                                    .least = 1,
                                    .most = MOE_MOST_SCAN_HEADS},
            [MOE_SCAN_DEPTH] = {.key = "key_width",
                                .summary = "of each of those",
                                .type = MOE_INTEGER,
                                .least = 1,
                                .most = MOE_MOST_SCAN_DEPTH},
            [MOE_SCAN_SHARING] = {.key = "sharing",
                                  .summary = "which value heads share a key head",
                                  .type = MOE_CHOICE,
                                  .choices = "neighbours, in_turn",
                                  .fallback = "neighbours"},
            [MOE_SCAN_EPS] = {.key = "eps",
                              .summary = "added to the squared length of a query or key",
                              .type = MOE_NUMBER,
                              .least = 0,
                              .most = 1,
                              .fallback = "1e-6"},
        },
    .activity = &moe_attention_activity,
    .shape = moe_scan_shape,
    .workspace = moe_scan_workspace,
    .state = moe_scan_state,
    .cost = moe_scan_cost,
    .cpu = moe_scan_cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_scan),
    .all_rows = true,
};
