/* Attention in prefill. The queries of a KV head are numbered row * group + head within its
 * group, so the heads of a group share each pass over the cache. */
#include "codelets/cuda/heads.cuh"
#include "codelets/cuda/softmax.cuh"

namespace moe_cuda
{
namespace
{

constexpr int STORE_THREADS = 8 * WARP;

/* A block takes a row's keys and values, or a result's queries. */
KERNEL(STORE_THREADS, 2) rotate_and_store(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int index = (int)blockIdx.x;
    bool takes_queries = blockIdx.y == 1;
    if (index >= (takes_queries ? *work.rows : work.batch->count))
        return;
    row_heads heads = {.index =
                           moe_batch_row(work.batch, takes_queries && work.outputs_only, index)};
    heads.row = work.batch->rows[heads.index];
    if (takes_queries) {
        heads.queries.count = work.heads;
        heads.out = work.queries + (size_t)index * work.heads * work.padded;
    } else {
        heads.kv.count = work.kv_heads;
        heads.block = block_at(work, heads.row.segment, 0, heads.row.position / KEYS);
    }
    make_rotation(work, heads.row.position);
    __syncthreads();
    prepare_heads(work, heads);
}

/* A warp team of several warps has a block to itself, since its barriers are the block's. */
__host__ __device__ int count_warp_teams(const attending &work)
{
    return work.team_warps == 1 ? 4 : 1;
}

/* The last rows have the longest contexts, so they go first. */
template <bool INT8>
KERNEL(MOST_ATTEND_THREADS, 1)
attend_rows(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int kv_head = (int)blockIdx.x % work.kv_heads, count = *work.rows * work.group;
    int tile = (int)(gridDim.x - 1 - blockIdx.x) / work.kv_heads;
    running_sums sums = start_sums(work);
    int first = (tile * count_warp_teams(work) + sums.warp_team) * QUERIES;
    if (first >= count)
        return;
    auto result = [&](int which) {
        int number = first + 8 * which + lane() / 4, query = min(number, count - 1);
        int index = query / work.group;
        return result_head{.index = (size_t)index,
                           .row = (size_t)moe_batch_row(work.batch, work.outputs_only, index),
                           .head = kv_head * work.group + query % work.group,
                           .exists = number < count};
    };
    moe_row rows[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
        result_head own = result(i);
        rows[i] = work.batch->rows[own.row];
        load_query(sums, i, work.queries + (own.index * work.heads + own.head) * work.padded);
        add_sink(sums, work, i, own.head);
    }
    int lowest = (int)reduce_min(min(rows[0].segment, rows[1].segment));
    int highest = (int)reduce_max(max(rows[0].segment, rows[1].segment));
    for (int segment = lowest; segment <= highest; segment++) {
        int upper = rows[0].segment == segment ? rows[0].position + 1 : 0;
        int lower = rows[1].segment == segment ? rows[1].position + 1 : 0;
        int end = (int)reduce_max(max(upper, lower));
        int earliest = (int)reduce_min(min(upper ? upper : end, lower ? lower : end));
        int start = first_block(work, max(earliest - 1, 0)) * KEYS;
        const uint8_t *next =
            start < end ? block_at(work, segment, kv_head, start / KEYS) : nullptr;
        for (; start < end; start += KEYS) {
            const uint8_t *block = next;
            next = block_at(work, segment, kv_head, min(start + KEYS, end - 1) / KEYS);
            add_keys<INT8>(sums, work, block, upper - start, lower - start,
                           static_cast<partial_scores *>(ptx::shared_memory()));
        }
    }
#pragma unroll
    for (int i = 0; i < 2; i++)
        each_result(sums, i, [&, own = result(i)](int at, eight values) {
            store_attended(work, own, at, values);
        });
}

} // namespace

void store_rows(const moe_job *job, const attending &work)
{
    launch(job->cuda, rotate_and_store,
           {.blocks = dim3(job->limits->rows, work.queries ? 2 : 1),
            .threads = STORE_THREADS,
            .shared_bytes = sizeof(float) * rotation_floats(work)},
           work);
}

void attend_prefill(const moe_job *job, const attending &work)
{
    int warp_teams = count_warp_teams(work),
        tiles = ceil_div(job->rows * work.group, warp_teams * QUERIES);
    size_t shared = work.team_warps > 1 ? work.team_warps * sizeof(partial_scores) : 0;
    store_rows(job, work);
    launch(job->cuda, work.int8_keys || work.int8_values ? attend_rows<true> : attend_rows<false>,
           {.blocks = tiles * work.kv_heads,
            .threads = warp_teams * work.team_warps * WARP,
            .shared_bytes = shared},
           work);
}

} // namespace moe_cuda
