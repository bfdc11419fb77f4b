/* What routed and shared experts have in common: hidden = f(gate in) * (up in) */
#pragma once

#include "codelets/cuda/matmul.cuh"

extern "C" {
#include "codelets/expert.h"
}

namespace moe_cuda
{

struct expert_work {
    operand in, hidden;
    float *ups; /* used unless `up` is streamed with the gate */
};

/* `assignments` is the number of hidden rows. */
inline expert_work alloc_expert(moe_bump *bump, const moe_stage *stage, const moe_limits *limits,
                                size_t assignments)
{
    const moe_weight *weights = stage->weights;
    expert_work work = {
        .in = alloc_quantized(bump, limits->rows,
                              {&weights[MOE_GATE], &weights[MOE_UP], &weights[MOE_SCALE]}),
        .hidden = alloc_quantized(bump, assignments, {&weights[MOE_DOWN]}),
    };
    work.hidden.values = alloc<float>(bump, assignments, work.hidden.width);
    work.ups = alloc<float>(bump, assignments, work.hidden.width);
    return work;
}

/* With an expert cache, a stage's matrices lie in the cache's slots. */
inline weight expert_weight(const moe_job *job, const span &rows, const moe_weight &source)
{
    weight made = weight_of(source);
    made.values.slots = rows.slots;
    if (job->locations.slots)
        made.values.expert_stride = rows.slots ? job->locations.slot_bytes : 0;
    return made;
}

/* `beside` is another product of the same input, which can share the launch. */
inline void make_hidden(const moe_job *job, const expert_work &work, const span &rows,
                        const matrix &scales, const product &beside = {})
{
    moe_expert halves = moe_expert_of(&job->stage);
    weight gate = expert_weight(job, rows, halves.gate), up = expert_weight(job, rows, halves.up);
    gating how = {.activation = halves.activation, .scales = scales};
    if (!streams(job, rows, gate) || !streams(job, rows, up)) {
        multiply(
            job, work.in, rows,
            {{.main = gate, .out = work.hidden.values}, {.main = up, .out = work.ups}, beside});
        prepare_gated(job, work.hidden, rows, how, up.values.data ? work.ups : nullptr);
        return;
    }
    multiply(job, work.in, rows,
             {{.main = gate,
               .out = work.hidden.values,
               .gated = true,
               .how = how,
               .up = up,
               .quantized = work.hidden.quantized},
              beside});
}

} // namespace moe_cuda
