/* Attention for a lone sequence's decode step, in one kernel: RoPE, the cache's new entry, and the
 * context in partitions.
 *
 * The window's blocks are dealt in turn to the warps of a KV head. Each warp writes a *part*: its
 * own result in `parts`, [part][head][width], and the log2 of its weight in `logs`. A thread block
 * merges its warps' parts into one, and the last to finish merges those, in a fixed order. */
#include "codelets/cuda/attend.cuh"

namespace moe_cuda
{
namespace
{

struct part {
    float *values, *logs;
};

__device__ part part_at(const attending &work, int index)
{
    size_t head = (size_t)index * work.heads;
    return {work.parts + head * work.width, work.logs + head};
}

__device__ void merge(const attending &work, int first, int count, part out, bool with_logs)
{
    int pairs = work.width / 2;
    for (int i = thread(); i < work.group * pairs; i += ATTEND_THREADS) {
        int head = (int)blockIdx.y * work.group + i / pairs, at = head * pairs + i % pairs;
        float largest = -FLT_MAX, total = 0;
        float2 sum = {};
#pragma unroll 4
        for (int index = first; index < first + count; index++)
            largest = fmaxf(largest, __ldcg(part_at(work, index).logs + head));
#pragma unroll 4
        for (int index = first; index < first + count; index++) {
            part in = part_at(work, index);
            float weight = exp2f(__ldcg(in.logs + head) - largest);
            float2 values = __ldcg(reinterpret_cast<const float2 *>(in.values) + at);
            sum = {fmaf(weight, values.x, sum.x), fmaf(weight, values.y, sum.y)};
            total += weight;
        }
        reinterpret_cast<float2 *>(out.values)[at] = {sum.x / total, sum.y / total};
        if (with_logs && i % pairs == 0)
            out.logs[head] = largest + log2f(total);
    }
}

__device__ void prefetch_block(const attending &work, moe_row row, int block)
{
    if (block * KEYS <= row.position)
        warp_prefetch(block_at(work, row.segment, (int)blockIdx.y, block), work.block_bytes);
}

/* One warp's part, for `heads` heads whose queries are in shared memory. */
template <bool INT8>
__device__ void write_part(const attending &work, moe_row row, int first_head, int heads, int slice)
{
    int own = (int)blockIdx.x * ATTEND_WARPS + warp(), warps = work.partitions * ATTEND_WARPS;
    const auto *queries = static_cast<const __half *>(ptx::shared_memory());
    running_sums sums = {.slice = slice};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int head = min(8 * i + lane() / 4, heads - 1);
        sums.queries[i] = queries + (size_t)head * work.padded;
        if (own == 0)
            add_sink(sums, work, i, first_head + head);
    }
    for (int block = first_block(work, row.position) + own; block * KEYS <= row.position;
         block += warps) {
        int visible = row.position + 1 - block * KEYS;
        prefetch_block(work, row, block + warps);
        add_block<INT8>(sums, work, block_at(work, row.segment, (int)blockIdx.y, block), visible,
                        visible);
    }
    part out = part_at(work, own);
#pragma unroll
    for (int i = 0; i < 2; i++) {
        size_t head = first_head + 8 * i + lane() / 4;
        bool real = 8 * i + lane() / 4 < heads;
        float log =
            store_head(sums, i, work.width, real ? out.values + head * work.width : nullptr);
        if (real && lane() % 4 == 0)
            out.logs[head] = log;
    }
}

template <bool INT8>
KERNEL(ATTEND_THREADS, 2)
attend_one_row(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    moe_row row = work.batch->rows[0];
    int partition = (int)blockIdx.x, kv_head = (int)blockIdx.y;
    int oldest = first_block(work, row.position), blocks = row.position / KEYS + 1 - oldest;
    int first_warp = partition * ATTEND_WARPS, warps = min(ATTEND_WARPS, blocks - first_warp);
    if (warps <= 0)
        return;
    prefetch_block(work, row, oldest + first_warp + warp());
    if (partition ==
        (blocks - 1) / ATTEND_WARPS % work.partitions) /* which alone reads the new entry */
        store_key_and_value(work, 0, kv_head);
    for (int done = 0; done < work.group; done += QUERIES) {
        int first_head = kv_head * work.group + done, heads = min(QUERIES, work.group - done);
        store_queries(work, 0, first_head, heads, static_cast<__half *>(ptx::shared_memory()));
        __syncthreads();
        for (int slice = 0; warp() < warps && slice < work.padded; slice += SLICE)
            write_part<INT8>(work, row, first_head, heads, slice);
        __syncthreads();
    }
    int partitions = min(work.partitions, ceil_div(blocks, ATTEND_WARPS));
    int merged = work.partitions * ATTEND_WARPS; /* where the thread blocks' parts begin */
    part own = part_at(work, merged + partition), whole = {work.out, own.logs};
    merge(work, first_warp, warps, partitions == 1 ? whole : own, true);
    if (partitions > 1 && is_last_block(&work.counters[kv_head], partitions))
        merge(work, merged, partitions, whole, false);
}

} // namespace

int count_decode_parts(const attending &work)
{
    return work.partitions * (ATTEND_WARPS + 1);
}

void attend_decode(const moe_job *job, const attending &work)
{
    size_t shared = moe_min(work.group, QUERIES) * sizeof(__half) * work.padded;
    launch(job->cuda,
           work.int8_keys || work.int8_values ? attend_one_row<true> : attend_one_row<false>,
           {dim3(work.partitions, work.kv_heads), ATTEND_THREADS, shared}, work);
}

} // namespace moe_cuda
