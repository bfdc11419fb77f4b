/* Attention for any rows. The queries of a KV head are numbered row * group + head within its
 * group, so the heads of a group share each pass over the cache. */
#include "codelets/cuda/attend.cuh"

namespace moe_cuda
{
namespace
{

KERNEL(ATTEND_THREADS, 1) turn_and_store(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int index = (int)blockIdx.x, kv_head = (int)blockIdx.y, head = kv_head * work.group;
    if (index < work.batch->count)
        store_key_and_value(work, index, kv_head);
    if (index < *work.rows)
        store_queries(work, moe_batch_row(work.batch, work.picks, index), head, work.group,
                      work.queries + ((size_t)index * work.heads + head) * work.padded);
}

template <bool INT8>
KERNEL(ATTEND_THREADS, 2)
attend_rows(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int kv_head = (int)blockIdx.y, count = *work.rows * work.group;
    int first = ((int)blockIdx.x * ATTEND_WARPS + warp()) * QUERIES;
    if (first >= count)
        return;
    running_sums sums = {.slice = (int)blockIdx.z * SLICE};
    moe_row rows[2];
    float *out[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int number = first + 8 * i + lane() / 4, query = min(number, count - 1);
        size_t index = query / work.group;
        size_t head = index * work.heads + kv_head * work.group + query % work.group;
        rows[i] = work.batch->rows[moe_batch_row(work.batch, work.picks, (int)index)];
        sums.queries[i] = work.queries + head * work.padded;
        add_sink(sums, work, i, (int)(head % work.heads));
        out[i] = number < count ? work.out + head * work.width : nullptr;
    }
    int lowest = __reduce_min_sync(ALL_LANES, min(rows[0].segment, rows[1].segment));
    int highest = __reduce_max_sync(ALL_LANES, max(rows[0].segment, rows[1].segment));
    for (int segment = lowest; segment <= highest; segment++) {
        int upper = rows[0].segment == segment ? rows[0].position + 1 : 0;
        int lower = rows[1].segment == segment ? rows[1].position + 1 : 0;
        int end = __reduce_max_sync(ALL_LANES, max(upper, lower));
        int earliest = __reduce_min_sync(ALL_LANES, min(upper ? upper : end, lower ? lower : end));
        for (int start = first_block(work, max(earliest - 1, 0)) * KEYS; start < end;
             start += KEYS) {
            const uint8_t *block = block_at(work, segment, kv_head, start / KEYS);
            if (start + KEYS < end)
                warp_prefetch(block_at(work, segment, kv_head, start / KEYS + 1), work.block_bytes);
            add_block<INT8>(sums, work, block, upper - start, lower - start);
        }
    }
    store_head(sums, 0, work.width, out[0]);
    store_head(sums, 1, work.width, out[1]);
}

} // namespace

void attend_prefill(const moe_job *job, const attending &work)
{
    dim3 tiles(ceil_div(job->rows * work.group, ATTEND_WARPS * QUERIES), work.kv_heads,
               ceil_div(work.padded, SLICE));
    launch(job->cuda, turn_and_store, {dim3(job->limits->rows, work.kv_heads), ATTEND_THREADS},
           work);
    launch(job->cuda, work.int8_keys || work.int8_values ? attend_rows<true> : attend_rows<false>,
           {tiles, ATTEND_THREADS}, work);
}

} // namespace moe_cuda
