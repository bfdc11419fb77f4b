/* Attention in prefill. The queries of a KV head are numbered row * group + head within its
 * group, so the heads of a group share each pass over the cache. */
#include "codelets/cuda/attend.cuh"

namespace moe_cuda
{
namespace
{

KERNEL(ATTEND_THREADS, 1) turn_and_store(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int index = (int)blockIdx.x, kv_head = (int)blockIdx.y, head = kv_head * work.group;
    if (index < work.batch->count)
        store_key_and_value(work, index, kv_head);
    if (work.queries && index < *work.rows)
        store_queries(work, moe_batch_row(work.batch, work.picks, index), head, work.group,
                      work.queries + ((size_t)index * work.heads + head) * work.padded);
}

template <bool INT8>
KERNEL(ATTEND_THREADS, 2)
attend_rows(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int kv_head = (int)blockIdx.y, count = *work.rows * work.group;
    int first = ((int)blockIdx.x * ATTEND_WARPS + warp()) * QUERIES;
    if (first >= count)
        return;
    running_sums sums = {.slice = (int)blockIdx.z * SLICE};
    moe_row rows[2];
    float *out[2];
    const float *gates[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int number = first + 8 * i + lane() / 4, query = min(number, count - 1);
        size_t index = query / work.group;
        size_t head = index * work.heads + kv_head * work.group + query % work.group;
        int row = moe_batch_row(work.batch, work.picks, (int)index);
        rows[i] = work.batch->rows[row];
        gates[i] =
            work.gated ? gates_of(work, row, (int)(head % work.heads)) + sums.slice : nullptr;
        sums.queries[i] = work.queries + head * work.padded;
        add_sink(sums, work, i, (int)(head % work.heads));
        out[i] = number < count ? work.out + head * work.width + sums.slice : nullptr;
    }
    int lowest = (int)reduce_min(min(rows[0].segment, rows[1].segment));
    int highest = (int)reduce_max(max(rows[0].segment, rows[1].segment));
    for (int segment = lowest; segment <= highest; segment++) {
        int upper = rows[0].segment == segment ? rows[0].position + 1 : 0;
        int lower = rows[1].segment == segment ? rows[1].position + 1 : 0;
        int end = (int)reduce_max(max(upper, lower));
        int earliest = (int)reduce_min(min(upper ? upper : end, lower ? lower : end));
        for (int start = first_block(work, max(earliest - 1, 0)) * KEYS; start < end;
             start += KEYS) {
            const uint8_t *block = block_at(work, segment, kv_head, start / KEYS);
            if (start + KEYS < end)
                prefetch_block(work, block_at(work, segment, kv_head, start / KEYS + 1));
            add_keys<INT8>(sums, work, block, upper - start, lower - start);
        }
    }
    store_slice(sums, 0, out[0], work.width - sums.slice, gates[0]);
    store_slice(sums, 1, out[1], work.width - sums.slice, gates[1]);
}

} // namespace

void store_rows(const moe_job *job, const attending &work)
{
    launch(job->cuda, turn_and_store, {dim3(job->limits->rows, work.kv_heads), ATTEND_THREADS},
           work);
}

void attend_prefill(const moe_job *job, const attending &work)
{
    dim3 tiles(ceil_div(job->rows * work.group, ATTEND_WARPS * QUERIES), work.kv_heads,
               ceil_div(work.padded, SLICE));
    store_rows(job, work);
    launch(job->cuda, work.int8_keys || work.int8_values ? attend_rows<true> : attend_rows<false>,
           {tiles, ATTEND_THREADS}, work);
}

} // namespace moe_cuda
