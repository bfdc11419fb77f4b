/* softcap: out = cap * tanh(in / cap) = 2 cap * sigmoid(2 in / cap) - cap. A cap of 0 is none. */
#include <string.h>

#include "codelets/cuda_ops.h"

enum { CAP };
enum { TILE_VALUES = 2048 };

/* A row may be a whole vocabulary, so tiles are not rows. */
static void cap_tile(void *context, int tile)
{
    static const struct moe_activation sigmoid = {.kind = MOE_SIGMOID};
    const struct moe_job *job = context;
    size_t start = (size_t)tile * TILE_VALUES,
           left = (size_t)job->rows * job->stage.out.width - start;
    int count = left < TILE_VALUES ? (int)left : TILE_VALUES;
    const float *in = (const float *)job->in[0] + start;
    float *out = (float *)job->out + start, cap = (float)job->stage.options[CAP],
          gates[TILE_VALUES] = {0};
    if (cap == 0) {
        memcpy(out, in, count * sizeof *out);
        return;
    }
    for (int i = 0; i < count; i++) {
        gates[i] = in[i] * (2 / cap);
        out[i] = 2 * cap;
    }
    job->kernels->activate(&sigmoid, gates, out, count);
    for (int i = 0; i < count; i++)
        out[i] -= cap;
}

static void cpu(const struct moe_job *job)
{
    size_t values = (size_t)job->rows * job->stage.out.width;
    int tiles = (int)((values + TILE_VALUES - 1) / TILE_VALUES);
    moe_parallel_for(job, (struct moe_loop){.tiles = tiles,
                                            .nanoseconds = (double)values,
                                            .run = cap_tile,
                                            .context = (void *)job});
}

const struct moe_op moe_op_softcap = {
    .name = "softcap",
    .summary = "bends each value smoothly to lie within a cap",
    .result = MOE_ACTIVATIONS,
    .ports = {MOE_ROWS_PORT("in", "the rows")},
    .options = {[CAP] = MOE_NUMBER_OPTION("cap", "that no value reaches; 0 is none", 0, 1000,
                                          MOE_REQUIRED)},
    .shape = moe_shape_of_input,
    .cost = moe_elementwise_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_softcap),
};
