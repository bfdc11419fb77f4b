/* The host's side of attention on a GPU, for any op that attends. */
#include "codelets/cuda/attend.cuh"

namespace moe_cuda
{

/* The most into which decode cuts a context. More would take long to merge. */
constexpr int MOST_PARTITIONS = 32;

constexpr int LEAST_SLAB_ROWS = 8, MOST_SLAB_ROWS = 64;
constexpr size_t SLAB_BYTES = 32 << 20;

static_assert(MOE_MAX_HEADS <= (int)MOE_CUDA_COUNTERS);

/* The size of a block's keys, or of its values. */
static int array_bytes(bool int8, int padded)
{
    return (int)moe_format_bytes(&moe_formats[int8 ? MOE_Q8_0 : MOE_F16], (size_t)KEYS * padded);
}

static attending describe(const moe_attention &attention, const moe_rope &rope, int context)
{
    moe_kv_cache cache = attention.cache;
    attending work = {.heads = attention.heads,
                      .kv_heads = cache.kv_heads,
                      .group = attention.heads / cache.kv_heads,
                      .width = cache.head_width};
    work.padded = round_up(work.width, CHUNK);
    work.team_warps = ceil_div(work.padded, WARP_DIMENSIONS);
    work.is_latent = cache.latent_width > 0;
    work.query_stride = attention.query_stride;
    work.kind = cache.kind;
    work.int8_keys = cache.types.keys == MOE_KV_Q8_0;
    work.int8_values = cache.types.values == MOE_KV_Q8_0;
    work.key_bytes = array_bytes(work.int8_keys, work.padded);
    work.block_bytes =
        work.key_bytes + (work.is_latent ? 0 : array_bytes(work.int8_values, work.padded));
    work.window = attention.window;
    work.pairs = rope.pairs;
    work.adjacent = rope.adjacent;
    work.magnitude = (float)rope.magnitude;
    work.scale = (float)(M_LOG2E * attention.scale);
    shape_decode(&work);
    int blocks = moe_min(ceil_div(context, KEYS), attention.window / KEYS + 2);
    work.partitions = moe_min(ceil_div(blocks, work.warp_teams), MOST_PARTITIONS);
    return work;
}

attending alloc_attending(moe_bump *bump, const moe_attention &attention, const moe_rope &rope,
                          const moe_limits *limits)
{
    attending work = describe(attention, rope, limits->context);
    size_t rows = limits->rows, out_width = (size_t)work.heads * work.width;
    work.q = alloc<float>(bump, rows * work.heads, work.query_stride);
    work.k = alloc<float>(bump, rows * work.kv_heads, work.width);
    work.v = alloc<float>(bump, work.is_latent ? 0 : rows * work.kv_heads, work.width);
    work.out = alloc<float>(bump, rows, out_width);
    if (limits->decode) {
        size_t partials = (size_t)work.partitions * work.heads; /* of a row */
        int fitting = (int)(SLAB_BYTES / (partials * work.padded * sizeof(float)));
        work.slab_rows =
            moe_min(limits->rows, moe_min(moe_max(fitting, LEAST_SLAB_ROWS), MOST_SLAB_ROWS));
        work.partials = alloc<float>(bump, work.slab_rows * partials, work.padded);
        work.logs = alloc<float>(bump, work.slab_rows, partials);
    } else {
        work.queries = alloc<__half>(bump, rows * work.heads, work.padded);
    }
    return work;
}

void bind(attending *work, const moe_job *job)
{
    work->batch = job->batch;
    work->rows = job->cuda->rows;
    work->outputs_only = job->outputs_only;
    work->frequencies = static_cast<const uint64_t *>(job->cuda->table);
    work->cache = static_cast<uint8_t *>(job->state);
    work->counters = job->cuda->counters;
    work->fault = faults_of(job);
    work->prefetch_bytes = tuned(job, MOE_PREFETCH_BYTES);
}

/* No block of the int8 form may span two heads, and it can have no padding. */
bool can_quantize(const attending &work)
{
    return work.width % MOE_QUANT_BLOCK == 0 && work.heads * work.width % STEP == 0;
}

void attend(const moe_job *job, const attending &work)
{
    if (job->limits->decode)
        attend_decode(job, work);
    else
        attend_prefill(job, work);
}

size_t kv_page_bytes(const moe_attention &attention)
{
    attending work = describe(attention, {}, 0);
    return (size_t)work.block_bytes * PAGE_BLOCKS * work.kv_heads;
}

size_t write_frequencies(moe_rope_keys keys, void *out)
{
    double frequencies[MOE_MAX_HEAD_WIDTH / 2] = {};
    int pairs = moe_rope_of(keys).pairs;
    moe_rope_frequencies(keys, frequencies);
    for (int i = 0; out && i < pairs; i++)
        static_cast<uint64_t *>(out)[i] = (uint64_t)ldexp(fmod(frequencies[i] / (2 * M_PI), 1), 64);
    return pairs * sizeof(uint64_t);
}

} // namespace moe_cuda
