#include "runtime/core/paging.h"

#include "loader/pages.h"

static bool load_tensor(const struct moe_file *file, const struct moe_tensor *tensor, bool keeps,
                        struct moe_error *error)
{
    const size_t at_once = 64 << 20, matrix_bytes = tensor->bytes / moe_max(tensor->count, 1);
    for (int i = 0; tensor->format && !tensor->scaled && i < tensor->count; i++) {
        const uint8_t *matrix = moe_tensor_row(tensor, (size_t)i * tensor->rows);
        for (size_t at = 0; moe_file_holds(file, matrix) && at < matrix_bytes; at += at_once) {
            if (moe_interrupted())
                return moe_fail(error, "interrupted");
            size_t bytes = matrix_bytes - at < at_once ? matrix_bytes - at : at_once;
            if (keeps)
                moe_pages_keep(matrix + at, bytes);
            else
                moe_pages_load(matrix + at, bytes);
        }
    }
    return true;
}

bool moe_load_weights(const struct moe_plan *plan, bool dense_alone, struct moe_error *error)
{
    const struct moe_network *network = plan->network;
    for (int node = 0; node < network->count; node++) {
        for (int i = 0; i < MOE_MAX_WEIGHTS; i++) {
            const struct moe_weight *weight = &network->nodes[node].stage.weights[i];
            if (moe_host_reading(plan, node, i) >= (dense_alone ? MOE_DENSE : MOE_SPARSE) &&
                !(load_tensor(network->model, &weight->matrix, dense_alone, error) &&
                  load_tensor(network->model, &weight->bias, dense_alone, error)))
                return false;
        }
        moe_progress("loading", (node + 1.0) / network->count);
    }
    return true;
}
