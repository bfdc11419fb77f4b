/* Attention in decode, where each row has its own context to read.
 *
 * The window's blocks are dealt in turn to the warps of several *partitions*. Each warp makes a
 * *part*: its own result, and the log2 of its weight. A thread block merges its warps' parts into
 * the partition's, and those are merged in turn. Both orders are fixed, so no other row changes a
 * bit.
 *
 * For a lone row all that is one kernel, with the cache's new entry, and a block for each
 * partition. Many rows go a *slab* at a time, which bounds the memory for their parts. */
#include "codelets/cuda/attend.cuh"

namespace moe_cuda
{
namespace
{

/* Of some heads: values are [part][head][width], and logs [part][head]. */
struct parts {
    float *values, *logs;
    int heads, width;

    __device__ float *values_of(int part, int head) const
    {
        return values + ((size_t)part * heads + head) * width;
    }

    __device__ float &log_of(int part, int head) const
    {
        return logs[(size_t)part * heads + head];
    }
};

__device__ parts partitions_of(const attending &work, int row_in_slab)
{
    size_t first = (size_t)row_in_slab * work.partitions * work.heads;
    return {work.parts + first * work.padded, work.logs + first, work.heads, work.padded};
}

/* Shared memory holds the queries of `heads_at_once` heads, and then one slice of the warps' parts.
 */
__host__ __device__ size_t query_bytes(const attending &work)
{
    return sizeof(__half) * work.heads_at_once * work.padded;
}

size_t shared_bytes(const attending &work)
{
    return query_bytes(work) + sizeof(float) * ATTEND_WARPS * work.heads_at_once * (SLICE + 1);
}

__device__ parts warp_parts(const attending &work)
{
    auto *values =
        reinterpret_cast<float *>(static_cast<char *>(ptx::shared_memory()) + query_bytes(work));
    return {values, values + (size_t)ATTEND_WARPS * work.heads_at_once * SLICE, work.heads_at_once,
            SLICE};
}

/* Eight values of a head, from `at` on. Many loads are in flight at once, since each may go to L2.
 */
template <class Load>
__device__ eight merge(const parts &from, int count, int head, int at, float *log, Load load)
{
    float largest = -FLT_MAX, total = 0;
    eight sum = {};
#pragma unroll 16
    for (int part = 0; part < count; part++)
        largest = fmaxf(largest, load(&from.log_of(part, head)));
#pragma unroll 8
    for (int part = 0; part < count; part++) {
        const auto *quads = reinterpret_cast<const float4 *>(from.values_of(part, head) + at);
        float weight = exp2f(load(&from.log_of(part, head)) - largest);
        float4 a = load(quads), b = load(quads + 1);
        const float values[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
        for (int i = 0; i < 8; i++)
            sum.at[i] = fmaf(weight, values[i], sum.at[i]);
        total += weight;
    }
#pragma unroll
    for (float &value : sum.at)
        value /= total;
    *log = largest + log2f(total);
    return sum;
}

/* The blocks of the cache that a row sees. */
struct context {
    moe_row row;
    int oldest, blocks, partitions; /* that have any */
};

__device__ context context_of(const attending &work, int index)
{
    moe_row row = work.batch->rows[index];
    int oldest = first_block(work, row.position), blocks = row.position / KEYS + 1 - oldest;
    return {row, oldest, blocks, min(work.partitions, ceil_div(blocks, ATTEND_WARPS))};
}

__device__ void prefetch_block(const attending &work, moe_row row, int block)
{
    if (block * KEYS <= row.position)
        prefetch_block(work, block_at(work, row.segment, (int)blockIdx.y, block));
}

/* Heads whose queries are in shared memory. */
struct head_range {
    int first, count;
};

/* The part of warp number `own` of a row's, for one slice. */
template <bool INT8>
__device__ void write_part(const attending &work, const context &seen, head_range heads, int own,
                           int slice)
{
    int warps = work.partitions * ATTEND_WARPS;
    const auto *queries = static_cast<const __half *>(ptx::shared_memory());
    running_sums sums = {.slice = slice};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int head = min(8 * i + lane() / 4, heads.count - 1);
        sums.queries[i] = queries + (size_t)head * work.padded;
        if (own == 0)
            add_sink(sums, work, i, heads.first + head);
    }
    for (int block = seen.oldest + own; block * KEYS <= seen.row.position; block += warps) {
        int visible = seen.row.position + 1 - block * KEYS;
        prefetch_block(work, seen.row, block + warps);
        add_keys<INT8>(sums, work, block_at(work, seen.row.segment, (int)blockIdx.y, block),
                       visible, visible);
    }
    parts out = warp_parts(work);
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int head = 8 * i + lane() / 4;
        float log = store_slice(sums, i, head < heads.count ? out.values_of(warp(), head) : nullptr,
                                work.padded - slice);
        if (head < heads.count && lane() % 4 == 0)
            out.log_of(warp(), head) = log;
    }
}

template <bool INT8>
__device__ void write_partition(const attending &work, const context &seen, head_range heads,
                                int partition)
{
    int first_warp = partition * ATTEND_WARPS, warps = min(ATTEND_WARPS, seen.blocks - first_warp);
    parts out = partitions_of(work, (int)blockIdx.z);
    for (int slice = 0; slice < work.padded; slice += SLICE) {
        if (warp() < warps)
            write_part<INT8>(work, seen, heads, first_warp + warp(), slice);
        __syncthreads();
        int eights = min(SLICE, work.padded - slice) / 8;
        for (int i = thread(); i < heads.count * eights; i += ATTEND_THREADS) {
            int head = i / eights, at = i % eights * 8;
            float log;
            eight values = merge(warp_parts(work), warps, head, at, &log,
                                 [](const auto *address) { return *address; });
            store_eight(out.values_of(partition, heads.first + head) + slice + at, 8, values);
            if (at == 0)
                out.log_of(partition, heads.first + head) = log;
        }
        __syncthreads();
    }
}

/* A block gives the results of one KV head's queries, with any gate, and rounds them. */
__device__ void merge_partitions(const attending &work, size_t row, int count)
{
    int eights = work.padded / 8, all = work.group * eights, row_width = work.heads * work.width;
    for (int first = warp() * WARP; first < all; first += ATTEND_THREADS) {
        int i = min(first + lane(), all - 1), at = i % eights * 8;
        int head = (int)blockIdx.y * work.group + i / eights, column = head * work.width + at;
        float log;
        eight values = merge(partitions_of(work, (int)row - work.first_row), count, head, at, &log,
                             [](const auto *address) { return __ldcg(address); });
        if (const float *gates = gates_of(work, row, head)) {
            eight logits = load_eight(gates + at, work.width - at);
#pragma unroll
            for (int j = 0; j < 8; j++)
                values.at[j] = gated(values.at[j], logits.at[j]);
        }
        bool is_own = first + lane() < all;
        if (work.rounded)
            round_values(values.at, column,
                         is_own ? rounded_row(work.rounded, row, row_width, column) : nullptr);
        else if (is_own)
            store_eight(work.out + row * row_width + column, work.width - at, values);
    }
}

template <bool INT8>
KERNEL(ATTEND_THREADS, 2)
attend_steps(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int first = (int)blockIdx.x, kv_head = (int)blockIdx.y,
        index = work.first_row + (int)blockIdx.z;
    if (index >= work.batch->count)
        return;
    context seen = context_of(work, index);
    if (first >= seen.partitions)
        return;
    prefetch_block(work, seen.row, seen.oldest + first * ATTEND_WARPS + warp());
    if (work.is_lone && first == (seen.blocks - 1) / ATTEND_WARPS % work.partitions)
        store_key_and_value(work, 0, kv_head); /* no other block reads it */
    for (int done = 0; done < work.group; done += work.heads_at_once) {
        head_range heads = {kv_head * work.group + done,
                            min(work.heads_at_once, work.group - done)};
        store_queries(work, index, heads.first, heads.count,
                      static_cast<__half *>(ptx::shared_memory()));
        __syncthreads();
        for (int partition = first; partition < seen.partitions; partition += (int)gridDim.x)
            write_partition<INT8>(work, seen, heads, partition);
    }
    if (work.is_lone &&
        (seen.partitions == 1 || is_last_block(&work.counters[kv_head], seen.partitions)))
        merge_partitions(work, 0, seen.partitions);
}

KERNEL(ATTEND_THREADS, 1) merge_rows(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int row = work.first_row + (int)blockIdx.x;
    if (row < work.batch->count)
        merge_partitions(work, row, context_of(work, row).partitions);
}

} // namespace

void attend_decode(const moe_job *job, attending work)
{
    int rows = job->limits->rows,
        wanted = ceil_div(tuned(job, MOE_ATTENTION_BLOCKS), work.kv_heads);
    work.partitions = moe_min(work.partitions, wanted);
    work.heads_at_once = moe_min(work.group, QUERIES);
    while (shared_bytes(work) > MOST_SHARED_BYTES)
        work.heads_at_once /= 2;
    work.is_lone = rows == 1;
    if (!work.is_lone) /* a draft's rows read each other's entries */
        store_rows(job, work);
    for (; work.first_row < rows; work.first_row += work.slab_rows) {
        int count = moe_min(work.slab_rows, rows - work.first_row);
        /* Most batches fill only some of their plan's rows. */
        dim3 blocks(moe_min(work.partitions, ceil_div(8 * wanted, count)), work.kv_heads, count);
        launch(job->cuda,
               work.int8_keys || work.int8_values ? attend_steps<true> : attend_steps<false>,
               {blocks, ATTEND_THREADS, shared_bytes(work)}, work);
        if (!work.is_lone)
            launch(job->cuda, merge_rows, {dim3(count, work.kv_heads), ATTEND_THREADS}, work);
    }
}

} // namespace moe_cuda
