/* selective_scan: Mamba-2's. With d = softplus(step + step_bias), for each head and row,
 *
 *     S   = e^(decay * d) S + d B x'
 *     out = S'C + skip x */
#include "codelets/cuda_ops.h"
#include "codelets/scan/scan.h"

const struct moe_op moe_op_selective_scan = {
    .name = "selective_scan",
    .summary = "a state-space model whose step depends on its input",
    .result = MOE_ACTIVATIONS,
    .ports =
        {
            [MOE_SCAN_IN] = {.key = "in",
                             .summary = "x of all heads, then B and then C of all groups",
                             .kind = MOE_ACTIVATIONS},
            [MOE_SCAN_STEP] = {.key = "step",
                               .summary = "one for each head",
                               .kind = MOE_ACTIVATIONS},
        },
    .weights = {MOE_SCAN_WEIGHTS, [MOE_SCAN_SKIP] =
                                      {.key = "weights.skip",
                                       .summary = "for each head, how much of x joins the result",
                                       .optional = true,
                                       .no_bias = true,
                                       .form = MOE_FLAT}},
    .options =
        {
            [MOE_SCAN_KEY_HEADS] = {.key = "groups",
                                    .summary = "of neighbouring heads, which share B and C",
                                    .type = MOE_INTEGER,
                                    .least = 1,
                                    .most = MOE_MOST_SCAN_HEADS},
            [MOE_SCAN_DEPTH] = {.key = "state_size",
                                .summary = "the width of B and of C",
                                .type = MOE_INTEGER,
                                .least = 1,
                                .most = MOE_MOST_SCAN_DEPTH},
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
