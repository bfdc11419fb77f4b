/* attention: Q, K and V in one launch; attend; then the output projection, with the residual. */
#include "codelets/cuda/attend.cuh"
#include "codelets/cuda/matmul.cuh"

extern "C" {
#include "codelets/attention/attention.h"
}

using namespace moe_cuda;

namespace
{

/* Thread blocks in decode: enough for the largest GPU, and few enough to merge quickly. */
constexpr int WANTED_BLOCKS = 384, MOST_PARTITIONS = 32;

static_assert(MAX_HEADS <= (int)MOE_CUDA_COUNTERS);

attending describe(const moe_stage *stage, const moe_limits *limits)
{
    moe_attention attention = moe_attention_of(stage);
    moe_kv_cache cache = attention.cache;
    moe_rope rope = moe_rope_of(moe_attention_rope(stage));
    attending work = {attention.heads, cache.kv_heads, attention.heads / cache.kv_heads,
                      cache.head_width};
    work.padded = round_up(work.width, CHUNK);
    work.query_stride = attention.query_stride;
    work.kind = cache.kind;
    int blocks = ceil_div(limits->context, KEYS);
    work.partitions = moe_min(ceil_div(moe_min(blocks, attention.window / KEYS + 2), ATTEND_WARPS),
                              moe_min(ceil_div(WANTED_BLOCKS, work.kv_heads), MOST_PARTITIONS));
    work.window = attention.window;
    work.pairs = rope.pairs;
    work.adjacent = rope.adjacent;
    work.magnitude = (float)rope.magnitude;
    work.scale = (float)(M_LOG2E * attention.scale);
    work.sinks = matrix_of(stage->weights[SINKS].matrix);
    return work;
}

struct attention_work {
    operand in, attended;
    attending attend;
};

attention_work alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    const moe_weight *weights = stage->weights;
    size_t rows = limits->rows;
    attention_work work = {
        alloc_quants(bump, limits, rows, {&weights[Q], &weights[K], &weights[V]}),
        alloc_quants(bump, limits, rows, {&weights[OUT]}),
        describe(stage, limits),
    };
    attending &attend = work.attend;
    attend.q = alloc<float>(bump, rows, weights[Q].matrix.rows);
    attend.k = alloc<float>(bump, rows, weights[K].matrix.rows);
    attend.v = alloc<float>(bump, rows, weights[V].matrix.rows);
    attend.out = work.attended.values = alloc<float>(bump, rows, work.attended.width);
    if (moe_is_lone_step(limits)) {
        attend.parts = alloc<float>(bump, count_decode_parts(attend), work.attended.width);
        attend.logs = alloc<float>(bump, count_decode_parts(attend), attend.heads);
    } else {
        attend.queries = alloc<__half>(bump, rows * attend.heads, attend.padded);
    }
    return work;
}

size_t page_bytes(const moe_stage *stage)
{
    const moe_limits any = {};
    attending work = describe(stage, &any);
    return block_halves(work) * sizeof(__half) * PAGE_BLOCKS * work.kv_heads;
}

size_t table(const moe_stage *stage, void *out)
{
    double frequencies[MOE_MAX_HEAD_WIDTH / 2] = {};
    int pairs = moe_rope_of(moe_attention_rope(stage)).pairs;
    moe_rope_frequencies(moe_attention_rope(stage), frequencies);
    for (int i = 0; out && i < pairs; i++)
        static_cast<uint64_t *>(out)[i] = (uint64_t)ldexp(fmod(frequencies[i] / (2 * M_PI), 1), 64);
    return pairs * sizeof(uint64_t);
}

KERNEL(ATTEND_THREADS, 1) gate_heads(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    if ((int)blockIdx.x >= *work.rows)
        return;
    size_t row = moe_batch_row(work.batch, work.picks, (int)blockIdx.x);
    const float *gates = work.q + (row * work.heads + blockIdx.y) * work.query_stride + work.width;
    float *out = work.out + ((size_t)blockIdx.x * work.heads + blockIdx.y) * work.width;
    for (int at = thread(); at < work.width; at += ATTEND_THREADS)
        out[at] /= 1 + expf(-gates[at]);
}

void launch_all(const moe_job *job)
{
    const moe_weight *weights = job->stage.weights;
    auto [in, attended, attend] = alloc_workspace<alloc_all>(job);
    attend.batch = job->batch;
    attend.rows = job->cuda->rows;
    attend.picks = job->picks;
    attend.turns = static_cast<const uint64_t *>(job->cuda->table);
    attend.cache = static_cast<__half *>(job->state);
    attend.counters = job->cuda->counters;
    attend.fault = faults_of(job);

    span all_rows = {job->limits->rows, &job->batch->count};
    in = with_values(in, job->in[IN]);
    prepare(job, in, all_rows);
    multiply(job, in, all_rows,
             {{weight_of(weights[Q]), attend.q},
              {weight_of(weights[K]), attend.k},
              {weight_of(weights[V]), attend.v}});
    normalize_heads(job, attend, matrix_of(weights[Q_NORM].matrix),
                    matrix_of(weights[K_NORM].matrix), job->stage.options[VALUE_NORM] != 0,
                    (float)job->stage.options[NORM_EPS]);
    if (moe_is_lone_step(job->limits))
        attend_decode(job, attend);
    else
        attend_prefill(job, attend);
    if (job->stage.options[GATED] != 0)
        launch(job->cuda, gate_heads, {dim3(job->rows, attend.heads), ATTEND_THREADS}, attend);
    prepare(job, attended, rows_of(job));
    multiply(job, attended, rows_of(job),
             {{weight_of(weights[OUT]), static_cast<float *>(job->out),
               static_cast<const float *>(job->in[RESIDUAL]), nullptr,
               (float)job->stage.options[BRANCH_SCALE]}});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_attention = {
    .workspace = measure<alloc_all>,
    .page_bytes = page_bytes,
    .table = table,
    .launch = launch_all,
};
