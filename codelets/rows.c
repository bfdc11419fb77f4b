/* rows: out[row] = tensor[token of row], for a graph that runs from tensors to tensors.
 *
 * The op differs from `embedding` in where the tensor lies: a device gets only each batch's
 * rows. */
#include "codelets/op.h"

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    (void)error;
    stage->out.width = stage->weights->matrix.columns;
    return true;
}

const struct moe_op moe_op_rows = {
    .name = "rows",
    .summary = "takes its rows from a tensor, a batch at a time",
    .result = MOE_ACTIVATIONS,
    .weights = {MOE_KEY("tensor", "the rows, along all its axes but the last", .no_bias = true)},
    .shape = shape,
    .cost = moe_copying_cost,
    .looks_up_tokens = true,
    .host_input = true,
};
