#include "codelets/op.h"

const struct moe_activity moe_attention_activity = {
    .rows = {"attention"}, .colour = "#0072b2", .order = 10};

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
    append_extent(error, (struct moe_extent){.columns = tensor->columns,
                                             .rows = tensor->rows,
                                             .count = tensor->count});
    moe_error_append(error, ", but this stage needs ");
    append_extent(error, expected);
    return false;
}

bool moe_expect_weight(const struct moe_weight *weight, struct moe_extent expected,
                       struct moe_error *error)
{
    return expect(&weight->matrix, expected, error) &&
           expect(&weight->bias,
                  (struct moe_extent){.columns = expected.rows, .rows = expected.count, .count = 1},
                  error);
}

bool moe_shape_of_input(struct moe_stage *stage, struct moe_error *error)
{
    (void)error;
    stage->out.width = stage->in[0].width;
    stage->out.top_k = stage->in[0].top_k;
    return true;
}

double moe_elementwise_cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return 3.0 * stage->out.width;
}

double moe_copying_cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return stage->out.width;
}

double moe_first_weight_cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return moe_weight_values(&stage->weights[0]);
}

int moe_result_width(const struct moe_stage *stage)
{
    return stage->out.width;
}

int moe_groups_port(const struct moe_stage *stage)
{
    for (int port = 0; port < MOE_MAX_INPUTS; port++)
        if (stage->in[port].kind == MOE_GROUPS)
            return port;
    return -1;
}

struct moe_shape moe_groups_shape(const struct moe_stage *stage)
{
    int port = moe_groups_port(stage);
    return port < 0 ? (struct moe_shape){.kind = MOE_ABSENT} : stage->in[port];
}

double moe_per_expert_cost(const struct moe_stage *stage)
{
    double sum = 0;
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
        sum += stage->weights[i].per_expert ? moe_weight_values(&stage->weights[i]) : 0;
    return sum;
}
