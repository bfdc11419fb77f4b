/* The table of ops. */
#include <stdlib.h>

#include "codelets/op.h"

extern const struct moe_op moe_op_attention, moe_op_combine, moe_op_concat, moe_op_hidden_state,
    moe_op_convolution, moe_op_delta_rule, moe_op_embedding, moe_op_gate, moe_op_group,
    moe_op_latent_attention, moe_op_linear, moe_op_rmsnorm, moe_op_routed_experts, moe_op_router,
    moe_op_rows, moe_op_selective_scan, moe_op_shared_expert, moe_op_slice, moe_op_softcap;

const struct moe_op *const moe_ops[] = {
    &moe_op_embedding,   &moe_op_rmsnorm,        &moe_op_attention,      &moe_op_latent_attention,
    &moe_op_convolution, &moe_op_delta_rule,     &moe_op_selective_scan, &moe_op_router,
    &moe_op_group,       &moe_op_routed_experts, &moe_op_shared_expert,  &moe_op_combine,
    &moe_op_linear,      &moe_op_rows,           &moe_op_gate,           &moe_op_slice,
    &moe_op_softcap,     &moe_op_concat,         &moe_op_hidden_state,   NULL,
};
_Static_assert(MOE_COUNT(moe_ops) - 1 <= MOE_MAX_OPS, "the runtime has a codelet for each op");

static int by_order(const void *left, const void *right)
{
    const struct moe_activity *const *a = left, *const *b = right;
    return (*a)->order - (*b)->order;
}

int moe_list_activities(const struct moe_activity *list[MOE_MAX_OPS])
{
    int count = 0;
    for (const struct moe_op *const *op = moe_ops; *op; op++) {
        bool is_new = (*op)->activity != NULL;
        for (int i = 0; i < count; i++)
            is_new &= list[i] != (*op)->activity;
        if (is_new)
            list[count++] = (*op)->activity;
    }
    qsort((void *)list, count, sizeof(void *), by_order);
    return count;
}
