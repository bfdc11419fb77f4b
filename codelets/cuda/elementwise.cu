/* gate, softcap and slice: a thread for each value of the result. */
#include "codelets/cuda/warp.cuh"

extern "C" {
#include "codelets/slice.h"
}

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 512; /* so that the widest row is under 65,535 blocks */

template <class Rule> struct mapping {
    const int32_t *rows;
    int width;
    float *out;
    Rule rule;
};

template <class Rule>
KERNEL(THREADS, 1)
map_values(ARGUMENT mapping<Rule> work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    size_t row = blockIdx.x;
    int column = (int)blockIdx.y * THREADS + thread();
    if ((int)row < *work.rows && column < work.width)
        work.out[row * work.width + column] = work.rule.value(row * work.width + column);
}

template <class Rule> void launch_map(const moe_job *job, Rule rule)
{
    int width = job->stage.out.width;
    mapping<Rule> work = {.rows = job->cuda->rows,
                          .width = width,
                          .out = static_cast<float *>(job->out),
                          .rule = rule};
    launch(job->cuda, map_values<Rule>,
           {.blocks = dim3(job->rows, ceil_div(width, THREADS)), .threads = THREADS}, work);
}

const float *input(const moe_job *job, int port)
{
    return static_cast<const float *>(job->in[port]);
}

struct gating {
    const float *in, *by;
    moe_activation activation;

    __device__ float value(size_t at) const
    {
        return moe_activate(&activation, by[at], in[at]);
    }
};

struct capping {
    const float *in;
    float cap;

    __device__ float value(size_t at) const
    {
        return cap == 0 ? in[at] : cap * tanhf(in[at] / cap);
    }
};

struct slicing {
    const float *in;
    moe_columns columns;

    __device__ float value(size_t at) const
    {
        return in[at / columns.count * columns.stride + columns.first + at % columns.count];
    }
};

void launch_gate(const moe_job *job)
{
    launch_map(job, gating{.in = input(job, 0),
                           .by = input(job, 1),
                           .activation = moe_plain_activation(*job->stage.options)});
}

void launch_softcap(const moe_job *job)
{
    launch_map(job, capping{.in = input(job, 0), .cap = (float)*job->stage.options});
}

void launch_slice(const moe_job *job)
{
    launch_map(job, slicing{.in = input(job, 0), .columns = moe_sliced_columns(&job->stage)});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_gate = {.launch = launch_gate};
extern "C" const moe_cuda_op moe_cuda_softcap = {.launch = launch_softcap};
extern "C" const moe_cuda_op moe_cuda_slice = {.launch = launch_slice};
