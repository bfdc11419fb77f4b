/* Attention in decode, where each row has its own context to read.
 *
 * The window's blocks are dealt round the warp teams of several *partitions*. Each warp team makes
 * a *partial* result: its own values, and the log2 of its weight. A thread block merges its warp
 * teams' partials into the partition's, and then those are merged. Both orders are fixed, so no
 * other row changes a bit.
 *
 * For a lone row all that is one kernel, with the cache's new entry, and a block for each
 * partition. Many rows go a *slab* at a time, which bounds the memory for their partials. */
#include "codelets/cuda/heads.cuh"
#include "codelets/cuda/softmax.cuh"

namespace moe_cuda
{
namespace
{

constexpr int MERGE_THREADS = 4 * WARP;

/* For some heads: values are [partial][head][width], and logs [partial][head]. */
struct partials {
    float *values, *logs;
    int heads, width;

    __device__ float *values_of(int partial, int head) const
    {
        return values + (partial * heads + head) * width;
    }

    __device__ float &log_of(int partial, int head) const
    {
        return logs[partial * heads + head];
    }
};

__device__ partials partitions_of(const attending &work, int index)
{
    size_t first = (size_t)(index - work.first_row) * work.partitions * work.heads;
    return {.values = work.partials + first * work.padded,
            .logs = work.logs + first,
            .heads = work.heads,
            .width = work.padded};
}

/* After the rotation, shared memory holds the queries, then partial scores, and then the warp
 * teams' partials. */
template <class T> __device__ T *scratch(const attending &work)
{
    return reinterpret_cast<T *>(static_cast<float *>(ptx::shared_memory()) +
                                 rotation_floats(work));
}

size_t shared_bytes(const attending &work)
{
    size_t scores = sizeof(partial_scores) * work.warp_teams * work.team_warps;
    size_t partials = sizeof(float) * work.warp_teams * work.heads_at_once * (work.padded + 1);
    return sizeof(float) * rotation_floats(work) + (scores > partials ? scores : partials);
}

__device__ partials warp_team_partials(const attending &work)
{
    auto *values = scratch<float>(work);
    return {.values = values,
            .logs = values + work.warp_teams * work.heads_at_once * work.padded,
            .heads = work.heads_at_once,
            .width = work.padded};
}

/* Calls `use(head, at, values, log, exists)` for each eight values of some heads, merged from
 * `count` partials. All of a warp call together. The loads of AT_ONCE partials are in flight
 * together. */
template <int AT_ONCE, class Load, class Use>
__device__ void merge(const partials &from, int count, head_range heads, Load load, Use use)
{
    int eights = from.width / 8, all = heads.count * eights;
#pragma unroll 1
    for (int first = warp() * WARP; first < all; first += block_threads()) {
        int own = min(first + lane(), all - 1), head = floor_div(own, eights);
        int at = (own - head * eights) * 8;
        float largest = -FLT_MAX, total = 0;
        eight sum = {};
#pragma unroll AT_ONCE
        for (int partial = 0; partial < count; partial++)
            largest = fmaxf(largest, load(&from.log_of(partial, heads.first + head)));
#pragma unroll AT_ONCE
        for (int partial = 0; partial < count; partial++) {
            const auto *quads =
                reinterpret_cast<const float4 *>(from.values_of(partial, heads.first + head) + at);
            float weight = ptx::exp2(load(&from.log_of(partial, heads.first + head)) - largest);
            float4 a = load(quads), b = load(quads + 1);
            const float values[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
            for (int i = 0; i < 8; i++)
                sum.at[i] = fmaf(weight, values[i], sum.at[i]);
            total += weight;
        }
        float factor = 1 / total;
#pragma unroll
        for (float &value : sum.at)
            value *= factor;
        use(head, at, sum, largest + ptx::log2(total), first + lane() < all);
    }
}

/* What a block attends to: some queries of one KV head of one row, and that row's context. */
struct context {
    int index, kv_head;
    moe_row row;
    head_range heads;
    int oldest, blocks, partitions; /* that have any */
};

__host__ __device__ int count_head_ranges(const attending &work)
{
    return ceil_div(work.group, work.heads_at_once);
}

/* The result has no partitions if the batch has no such row. */
__device__ context context_of_block(const attending &work)
{
    int index = work.first_row + (int)blockIdx.z, ranges = count_head_ranges(work);
    if (index >= work.batch->count)
        return {};
    int kv_head = (int)blockIdx.y / ranges, done = (int)blockIdx.y % ranges * work.heads_at_once;
    moe_row row = work.batch->rows[index];
    int oldest = first_block(work, row.position), blocks = row.position / KEYS + 1 - oldest;
    return {.index = index,
            .kv_head = kv_head,
            .row = row,
            .heads = {.first = kv_head * work.group + done,
                      .count = min(work.heads_at_once, work.group - done)},
            .oldest = oldest,
            .blocks = blocks,
            .partitions = min(work.partitions, ceil_div(blocks, work.warp_teams))};
}

/* Block number `own` of a context; past the end, its last. */
__device__ uint8_t *block_at(const attending &work, const context &seen, int own)
{
    return block_at(work, seen.row.segment, seen.kv_head, seen.oldest + min(own, seen.blocks - 1));
}

/* All of a warp team call together. */
__device__ void prefetch_block(const attending &work, const uint8_t *block)
{
    prefetch(block, work.block_bytes, work.prefetch_bytes, thread() % (work.team_warps * WARP),
             work.team_warps * WARP);
}

/* Leaves each warp team's partial in shared memory. `block` is the warp team's first. */
template <bool INT8>
__device__ void write_partials(const attending &work, const context &seen, running_sums sums,
                               int partition, const uint8_t *block)
{
    int warp_team = sums.warp_team, stride = work.partitions * work.warp_teams;
#pragma unroll
    for (int i = 0; i < 2; i++)
        if (partition == 0 && warp_team == 0)
            add_sink(sums, work, i,
                     seen.heads.first + min(8 * i + lane() / 4, seen.heads.count - 1));
    for (int first = partition * work.warp_teams; first < seen.blocks; first += stride) {
        int own = first + warp_team, visible = seen.row.position + 1 - (seen.oldest + own) * KEYS;
        const uint8_t *next = block;
        if (own + stride < seen.blocks)
            prefetch_block(work, next = block_at(work, seen, own + stride));
        if (visible > 0 || work.team_warps > 1)
            add_keys<INT8>(sums, work, block, visible, visible, scratch<partial_scores>(work));
        block = next;
    }
    __syncthreads();
    partials out = warp_team_partials(work);
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int head = 8 * i + lane() / 4;
        if (8 * i >= seen.heads.count)
            break;
        float log = each_result(sums, i, [&](int at, eight values) {
            if (head < seen.heads.count)
                store_aligned_eight(out.values_of(warp_team, head) + at, values);
        });
        if (head < seen.heads.count && lane() % 4 == 0 && sums.first_dimension == 0)
            out.log_of(warp_team, head) = log;
    }
    __syncthreads();
}

__device__ result_head result_of(const context &seen, int head, bool exists)
{
    return {.index = (size_t)seen.index,
            .row = (size_t)seen.index,
            .head = seen.heads.first + head,
            .exists = exists};
}

/* To merge a single partition would change no bit, so a lone row's is stored at once. */
__device__ void merge_warp_teams(const attending &work, const context &seen, int partition)
{
    partials out = partitions_of(work, seen.index);
    merge<2>(
        warp_team_partials(work), min(work.warp_teams, seen.blocks - partition * work.warp_teams),
        {.first = 0, .count = seen.heads.count}, [](const auto *address) { return *address; },
        [&](int head, int at, eight values, float log, bool exists) {
            if (work.is_lone && seen.partitions == 1) {
                store_attended(work, result_of(seen, head, exists), at, values);
            } else if (exists) {
                store_aligned_eight(out.values_of(partition, seen.heads.first + head) + at, values);
                if (at == 0)
                    out.log_of(partition, seen.heads.first + head) = log;
            }
        });
}

__device__ void merge_partitions(const attending &work, const context &seen)
{
    merge<16>(
        partitions_of(work, seen.index), seen.partitions, seen.heads,
        [](const auto *address) { return __ldcg(address); },
        [&](int head, int at, eight values, float, bool exists) {
            store_attended(work, result_of(seen, head, exists), at, values);
        });
}

/* A block takes some partitions. For a lone row it takes one, and the block that reads the new
 * entry stores it. */
template <bool INT8>
KERNEL(MOST_ATTEND_THREADS, 1)
attend_steps(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    context seen = context_of_block(work);
    int partition = (int)blockIdx.x;
    if (partition >= seen.partitions) {
        await_inputs();
        return;
    }
    running_sums sums = start_sums(work);
    const uint8_t *block = block_at(work, seen, partition * work.warp_teams + sums.warp_team);
    bool stores =
        work.is_lone && partition == (seen.blocks - 1) / work.warp_teams % work.partitions;
    row_heads heads = {.index = seen.index,
                       .row = seen.row,
                       .queries = seen.heads,
                       .kv = {.first = seen.kv_head, .count = stores},
                       .out = scratch<__half>(work),
                       .block = block_at(work, seen, seen.blocks - 1)};
    prefetch_block(work, block);
    make_rotation(work, seen.row.position);
    __syncthreads();
    prepare_heads(work, heads);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2; i++)
        load_query(sums, i,
                   heads.out + min(8 * i + lane() / 4, seen.heads.count - 1) * work.padded);
    for (;;) {
        write_partials<INT8>(work, seen, sums, partition, block);
        merge_warp_teams(work, seen, partition);
        if ((partition += (int)gridDim.x) >= seen.partitions)
            break;
        block = block_at(work, seen, partition * work.warp_teams + sums.warp_team);
    }
    if (work.is_lone && seen.partitions > 1 &&
        is_last_block(&work.counters[seen.kv_head], seen.partitions))
        merge_partitions(work, seen);
}

KERNEL(MERGE_THREADS, 1) merge_rows(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    context seen = context_of_block(work);
    await_inputs();
    if (seen.partitions > 0)
        merge_partitions(work, seen);
}

} // namespace

void shape_decode(attending *work)
{
    work->heads_at_once = ceil_div(work->group, ceil_div(work->group, QUERIES));
    work->warp_teams = MOST_ATTEND_THREADS / WARP / work->team_warps;
    while (shared_bytes(*work) > MOST_SHARED_BYTES)
        work->warp_teams--;
}

void attend_decode(const moe_job *job, attending work)
{
    int rows = job->limits->rows, ranges = work.kv_heads * count_head_ranges(work);
    work.partitions = moe_min(work.partitions, ceil_div(tuned(job, MOE_ATTENTION_BLOCKS), ranges));
    work.is_lone = rows == 1 && ranges == work.kv_heads;
    if (!work.is_lone) /* other blocks read a row's entry too */
        store_rows(job, work);
    for (; work.first_row < rows; work.first_row += work.slab_rows) {
        int count = moe_min(work.slab_rows, rows - work.first_row);
        /* Most batches fill only some of their plan's rows, and most contexts few partitions. */
        int enough = ceil_div(2 * job->cuda->card->multiprocessors, ranges * count);
        dim3 blocks(work.is_lone ? work.partitions : moe_min(work.partitions, enough), ranges,
                    count);
        launch(job->cuda,
               work.int8_keys || work.int8_values ? attend_steps<true> : attend_steps<false>,
               {.blocks = blocks,
                .threads = work.warp_teams * work.team_warps * WARP,
                .shared_bytes = shared_bytes(work)},
               work);
        if (!work.is_lone)
            launch(job->cuda, merge_rows,
                   {.blocks = dim3(1, ranges, count), .threads = MERGE_THREADS}, work);
    }
}

} // namespace moe_cuda
