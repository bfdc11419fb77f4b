/* convolution: a thread takes one channel through a segment, with its last inputs in registers. */
#include "codelets/cuda/matrix.cuh"

extern "C" {
#include "codelets/convolution.h"
}

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 128;

struct convolving {
    const moe_batch *batch;
    const float *in;
    float *out, *state;
    matrix weights, bias; /* a row for each tap, and one row */
    moe_activation activation;
};

/* Index `age` of a thread's arrays is for the input `age` positions back. */
KERNEL(THREADS, 1) convolve(ARGUMENT convolving work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int channel = (int)blockIdx.y * THREADS + thread(), taps = work.weights.rows;
    size_t width = work.weights.columns;
    if ((int)blockIdx.x >= work.batch->segments || channel >= (int)width)
        return;
    moe_segment segment = moe_batch_segments(work.batch)[blockIdx.x];
    moe_handover pages = moe_recurrent_pages(work.batch, (int)blockIdx.x);
    auto state_at = [&](size_t page, int age) {
        return work.state + (page * (taps - 1) + taps - 2 - age) * width + channel;
    };
    float weights[MOST_TAPS] = {}, inputs[MOST_TAPS] = {};
#pragma unroll
    for (int age = 0; age < MOST_TAPS; age++) {
        if (age < taps)
            weights[age] = read<float>(row_of(work.weights, 0, taps - 1 - age), channel);
        if (age < taps - 1 && pages.from != MOE_NO_PAGE)
            inputs[age] = *state_at(pages.from, age);
    }
    float bias = work.bias.data ? decode_one(work.bias, work.bias.data, channel) : 0;
    for (int row = segment.first_row; row < segment.first_row + segment.rows; row++) {
        float sum = bias, present = work.in[row * width + channel];
#pragma unroll
        for (int age = MOST_TAPS - 1; age >= 0; age--) {
            inputs[age] = age ? inputs[age - 1] : present;
            sum = age < taps ? fmaf(weights[age], inputs[age], sum) : sum;
        }
        work.out[row * width + channel] = moe_activate(&work.activation, sum, 1);
    }
#pragma unroll
    for (int age = 0; age < MOST_TAPS; age++)
        if (age < taps - 1)
            *state_at(pages.to, age) = inputs[age];
}

void launch_all(const moe_job *job)
{
    const moe_weight &weight = job->stage.weights[WEIGHT];
    dim3 blocks(job->limits->sequences, ceil_div(job->stage.out.width, THREADS));
    launch(job->cuda, convolve, {.blocks = blocks, .threads = THREADS},
           convolving{.batch = job->batch,
                      .in = static_cast<const float *>(job->in[0]),
                      .out = static_cast<float *>(job->out),
                      .state = static_cast<float *>(job->state),
                      .weights = matrix_of(weight.matrix),
                      .bias = matrix_of(weight.bias),
                      .activation = moe_plain_activation(job->stage.options[ACTIVATION])});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_convolution = {.page_bytes = moe_convolution_page_bytes,
                                                     .launch = launch_all};
