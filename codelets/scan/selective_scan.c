/* selective_scan: Mamba-2's. With d = softplus(step + step_bias), for each head and row,
 *
 *     S   = e^(decay * d) S + d B x'
 *     out = S'C + skip x */
#include "codelets/cuda_ops.h"
#include "codelets/scan/scan.h"

// clang-format off
const struct moe_op moe_op_selective_scan = {
    .name = "selective_scan",
    .summary = "a state-space model whose step depends on its input",
    .result = MOE_ACTIVATIONS,
    .ports = {
        [MOE_SCAN_IN] = MOE_ROWS_PORT("in", "x of all heads, then B and then C of all groups"),
        [MOE_SCAN_STEP] = MOE_ROWS_PORT("step", "one for each head"),
    },
    .weights = {
        MOE_SCAN_WEIGHTS,
        [MOE_SCAN_SKIP] = MOE_OPTIONAL_FLAT_WEIGHT("weights.skip",
            "for each head, how much of x joins the result"),
    },
    .options = {
        [MOE_SCAN_KEY_HEADS] = MOE_INTEGER_OPTION("groups",
            "of neighbouring heads, which share B and C", 1, MOE_MOST_SCAN_HEADS, MOE_REQUIRED),
        [MOE_SCAN_DEPTH] = MOE_INTEGER_OPTION("state_size", "the width of B and of C",
            1, MOE_MOST_SCAN_DEPTH, MOE_REQUIRED),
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
