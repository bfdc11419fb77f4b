#include "codelets/op.h"

extern const struct moe_op moe_op_attention, moe_op_combine, moe_op_embedding, moe_op_group,
    moe_op_linear, moe_op_rmsnorm, moe_op_routed_experts, moe_op_router, moe_op_rows,
    moe_op_shared_expert;

const struct moe_op *const moe_ops[] = {
    &moe_op_embedding,
    &moe_op_rmsnorm,
    &moe_op_attention,
    &moe_op_router,
    &moe_op_group,
    &moe_op_routed_experts,
    &moe_op_shared_expert,
    &moe_op_combine,
    &moe_op_linear,
    &moe_op_rows,
    NULL,
};
_Static_assert(MOE_COUNT(moe_ops) - 1 <= MOE_MAX_OPS, "the runtime has a codelet for each op");

static void append_extent(struct moe_error *error, struct moe_extent extent)
{
    moe_error_append(error, "[%d", extent.columns);
    if (extent.rows > 1 || extent.count > 1)
        moe_error_append(error, ", %d", extent.rows);
    if (extent.count > 1)
        moe_error_append(error, ", %d", extent.count);
    moe_error_append(error, "]");
}

static bool expect(const struct moe_tensor *tensor, struct moe_extent expected,
                   struct moe_error *error)
{
    if (!tensor->format || (tensor->columns == expected.columns && tensor->rows == expected.rows &&
                            tensor->count == expected.count))
        return true;
    moe_error_set(error, false, "tensor '%s' has shape ", tensor->name);
    append_extent(error, (struct moe_extent){tensor->columns, tensor->rows, tensor->count});
    moe_error_append(error, ", but this stage needs ");
    append_extent(error, expected);
    return false;
}

bool moe_expect_weight(const struct moe_weight *weight, struct moe_extent expected,
                       struct moe_error *error)
{
    return expect(&weight->matrix, expected, error) &&
           expect(&weight->bias, (struct moe_extent){expected.rows, expected.count, 1}, error);
}
