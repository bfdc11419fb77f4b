/* delta_rule: the gated delta rule. With q and k scaled to a length of 1, for each head and row,
 *
 *     S   = e^(decay * softplus(step + step_bias)) S
 *     S   = S + sigmoid(rate) k (v - S'k)'
 *     out = S'q / sqrt(key_width) */
#include "codelets/cuda_ops.h"
#include "codelets/scan/scan.h"

// clang-format off
const struct moe_op moe_op_delta_rule = {
    .name = "delta_rule",
    .summary = "linear attention by the gated delta rule",
    .result = MOE_ACTIVATIONS,
    .ports = {
        [MOE_SCAN_IN] = MOE_ROWS_PORT("in", "all queries, then all keys, then all values"),
        [MOE_SCAN_STEP] = MOE_ROWS_PORT("step", "for each value head, how much it forgets"),
        [MOE_SCAN_RATE] = MOE_ROWS_PORT("rate", "and how much it learns"),
    },
    .weights = {MOE_SCAN_WEIGHTS},
    .options = {
        [MOE_SCAN_KEY_HEADS] = MOE_INTEGER_OPTION("key_heads", "heads of queries and keys",
            1, MOE_MOST_SCAN_HEADS, MOE_REQUIRED),
        [MOE_SCAN_DEPTH] = MOE_INTEGER_OPTION("key_width", "of each of those",
            1, MOE_MOST_SCAN_DEPTH, MOE_REQUIRED),
        [MOE_SCAN_SHARING] = MOE_CHOICE_OPTION("sharing", "which value heads share a key head",
            "neighbours, in_turn", "neighbours"),
        [MOE_SCAN_EPS] = MOE_NUMBER_OPTION("eps", "added to the squared length of a query or key",
            0, 1, "1e-6"),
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
// clang-format on
