/* A GPU's expert cache is one allocation, cut into equal slots. */
#include "runtime/gpu/private.h"

enum { PACKET_BYTES = 4 << 20 };

struct opening {
    struct moe_runtime *runtime;
    struct moe_slots *slots;
    size_t longest_band;
    struct moe_error *error;
};

static bool number_experts(struct opening *work, const struct moe_gpu_use *use)
{
    struct moe_slots *slots = work->slots;
    struct moe_arena *arena = &work->runtime->arena;
    const struct moe_plan *plan = work->runtime->config->plans;
    if (!(slots->expected = moe_new(arena, struct moe_demand, MOE_MAX_EXPERTS, work->error)) ||
        !(slots->first_experts = moe_new(arena, int, plan->network->count, work->error)) ||
        !(slots->nodes = moe_new(arena, int, use->cached_experts, work->error)))
        return false;
    int experts = 0, chosen = 0;
    for (int node = 0; node < plan->network->count; node++) {
        const struct moe_stage *stage = &plan->network->nodes[node].stage;
        if (!plan->nodes[node].device.cached || plan->nodes[node].device.id != slots->device)
            continue;
        slots->first_experts[node] = experts;
        chosen += moe_groups_shape(stage).top_k;
        for (int i = 0; i < moe_groups_shape(stage).width; i++)
            slots->nodes[experts++] = node;
        for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
            if (stage->weights[i].per_expert &&
                moe_cuda_band_bytes(&stage->weights[i].matrix) > work->longest_band)
                work->longest_band = moe_cuda_band_bytes(&stage->weights[i].matrix);
    }
    return moe_cache_init(&slots->cache, experts, use->slots, (float)chosen / (float)experts, arena,
                          work->error);
}

/* Another process may have taken memory since the placement was made. */
static void allocate(const struct opening *work, struct moe_gpu_use *use)
{
    struct moe_slots *slots = work->slots;
    struct moe_gpu *gpu = work->runtime->gpus[slots->device];
    int planned = use->slots;
    while (use->slots > 0 && !(slots->memory = moe_gpu_allocate(gpu, use->slots * use->slot_bytes,
                                                                false, work->error)))
        use->slots -= moe_ceil_div(use->slots, 8);
    if (use->slots < planned)
        moe_warn("%s; the expert cache of GPU %d holds %d experts, not %d", work->error->message,
                 gpu->number, use->slots, planned);
}

static bool add_staging(const struct opening *work, struct moe_staging *staging, size_t bytes)
{
    bytes = bytes < work->slots->slot_bytes ? bytes : work->slots->slot_bytes;
    staging->bytes = bytes > work->longest_band ? bytes : work->longest_band;
    return moe_paged_matrices_init(&staging->paged, work->runtime, work->error) &&
           (staging->memory = moe_gpu_pin(work->runtime, staging->bytes, work->error)) &&
           (staging->order = moe_data_add_order(work->runtime, work->error));
}

static bool fill(const struct opening *work, int slot)
{
    struct moe_slots *slots = work->slots;
    const struct moe_staging *staging = &slots->ring[0];
    int node = slots->nodes[slots->cache.expert_in[slot]];
    const struct moe_stage *stage = &work->runtime->config->network->nodes[node].stage;
    struct moe_expert_bands bands = {.expert =
                                         slots->cache.expert_in[slot] - slots->first_experts[node]};
    char *memory = slots->memory + slot * slots->slot_bytes;
    while (bands.end < moe_cuda_expert_bands(stage)) {
        bands = moe_cuda_expert_packet(stage, bands.expert, bands.end, staging->bytes);
        size_t start = moe_cuda_expert_offset(stage, bands.first);
        moe_cuda_lay_out_expert(stage, bands, staging->memory);
        if (!moe_gpu_copy_in(work->runtime->gpus[slots->device], memory + start, staging->memory,
                             moe_cuda_expert_offset(stage, bands.end) - start, work->error))
            return false;
    }
    return (slots->handles[slot] = moe_data_add_slot(work->runtime, slots->device, memory,
                                                     slots->slot_bytes, work->error));
}

bool moe_slots_open(struct moe_runtime *runtime, int device, struct moe_error *error)
{
    struct moe_gpu_use granted = runtime->config->placement.gpus[device - MOE_FIRST_GPU],
                       *use = &granted;
    struct moe_slots *slots = moe_new(&runtime->arena, struct moe_slots, 1, error);
    if (!slots)
        return false;
    *slots = (struct moe_slots){
        .lock = PTHREAD_MUTEX_INITIALIZER, .device = device, .slot_bytes = use->slot_bytes};
    runtime->gpus[device]->slots = slots;
    struct opening work = {.runtime = runtime, .slots = slots, .error = error};
    allocate(&work, use);
    /* With paging, an expert might leave the RAM between two packets of its prefetch. */
    size_t prefetch_bytes = runtime->pager ? use->slot_bytes : PACKET_BYTES;
    bool ok = number_experts(&work, use) &&
              (runtime->caches[device] = moe_data_add_order(runtime, error)) &&
              (slots->handles = moe_new(&runtime->arena, struct moe_data *, use->slots, error)) &&
              add_staging(&work, &slots->prefetching.staging, prefetch_bytes);
    for (int i = 0; ok && i < MOE_STAGING_BUFFERS; i++)
        ok = add_staging(&work, &slots->ring[i], PACKET_BYTES);
    for (int slot = 0; ok && slot < use->slots; slot++)
        ok = fill(&work, slot) &&
             moe_keep_going("filling the expert cache", (slot + 1.0) / use->slots, error);
    return ok;
}

/* The lock is held for microseconds, and a thread that slept on it would take longer to wake. */
void moe_slots_lock(struct moe_slots *slots)
{
    enum { PATIENCE_NANOSECONDS = 50000 };
    int64_t deadline = moe_nanoseconds() + PATIENCE_NANOSECONDS;
    do {
        if (pthread_mutex_trylock(&slots->lock) == 0)
            return;
    } while (moe_nanoseconds() < deadline);
    pthread_mutex_lock(&slots->lock);
}

void moe_slots_unlock(struct moe_slots *slots)
{
    pthread_mutex_unlock(&slots->lock);
}

void moe_slots_drain(struct moe_gpu *gpu, bool read_has_failed)
{
    struct moe_slots *slots = gpu->slots;
    if (!slots || !(atomic_exchange(&slots->spoiled, 0) || read_has_failed))
        return;
    moe_cache_empty(&slots->cache);
    slots->prefetching.running = false;
}

void moe_slots_take_counts(struct moe_gpu *gpu, enum moe_phase phase,
                           struct moe_cache_counts *total)
{
    struct moe_slots *slots = gpu->slots;
    if (!slots)
        return;
    moe_counts_add(total, slots->counts[phase]);
    slots->counts[phase] = (struct moe_cache_counts){0};
}
