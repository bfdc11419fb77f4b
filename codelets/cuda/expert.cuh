/* What routed and shared experts have in common: hidden = silu(gate in) * (up in) */
#ifndef MOE_CUDA_EXPERT_CUH
#define MOE_CUDA_EXPERT_CUH

#include "codelets/cuda/matmul.cuh"

extern "C" {
#include "codelets/expert.h"
}

namespace moe_cuda
{

struct expert_work {
    operand in, hidden;
    float *gates; /* NULL when the gate is streamed with `up` */
};

/* `places` is the number of hidden rows. */
inline expert_work carve_expert(moe_carver *carver, const moe_stage *stage,
                                const moe_limits *limits, size_t places)
{
    const moe_weight *weights = stage->weights;
    expert_work work = {
        carve_quants(carver, limits, limits->rows,
                     {&weights[MOE_GATE], &weights[MOE_UP], &weights[MOE_SCALE]}),
        carve_quants(carver, limits, places, {&weights[MOE_DOWN]}),
    };
    work.hidden.values = carve<float>(carver, places, work.hidden.width);
    if (!streams(limits, work.in.width))
        work.gates = carve<float>(carver, places, work.hidden.width);
    return work;
}

/* `beside` is another product of the same input, which can share the launch. */
inline void make_hidden(const moe_job *job, const expert_work &work, const span &rows,
                        const product &beside = {})
{
    weight gate = weight_of(job->stage.weights[MOE_GATE]);
    weight up = weight_of(job->stage.weights[MOE_UP]);
    if (work.gates)
        multiply(job, work.in, rows, {{gate, work.gates}, {up, work.hidden.values}, beside});
    else
        multiply(job, work.in, rows,
                 {{.main = up, .out = work.hidden.values, .gate = gate}, beside});
    prepare(job, work.hidden, rows, work.gates);
}

} // namespace moe_cuda

#endif
