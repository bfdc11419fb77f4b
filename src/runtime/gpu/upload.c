/* An expert goes to its slot in packets. For each, a CPU task lays it out in pinned memory, and a
 * task on the GPU's stream for uploads copies it from there. */
#include <cuda_runtime_api.h>

#include "runtime/core/scheduler.h"
#include "runtime/gpu/private.h"

struct packet {
    struct moe_call call;
    struct moe_slots *slots;
    const struct moe_staging *staging;
    struct moe_expert_bands bands;
    size_t start, bytes; /* in the slot */
    int host_slot;       /* with paging */
    bool prefetches;
    struct moe_stopwatch watch;
};

static struct packet packet_from(struct moe_slots *slots, const struct moe_call *call,
                                 const struct moe_staging *staging, int band)
{
    const struct moe_stage *stage = &moe_call_node(call)->stage;
    struct packet packet = {
        .call = *call,
        .slots = slots,
        .staging = staging,
        .bands = moe_cuda_expert_packet(stage, call->part.expert, band, staging->bytes),
        .start = moe_cuda_expert_offset(stage, band)};
    packet.bytes = moe_cuda_expert_offset(stage, packet.bands.end) - packet.start;
    packet.prefetches = staging == &slots->prefetching.staging;
    if (moe_is_paged(call))
        packet.host_slot = moe_pager_fetch(call, call->part.expert);
    return packet;
}

static void start_watch(struct packet *packet)
{
    packet->watch = moe_task_stopwatch(&packet->call);
    packet->watch.task.transfer = (struct moe_transfer){
        .bytes = (int)packet->bytes, .expert = packet->bands.expert, .warms = packet->prefetches};
}

/* Prefetching stops while the runtime is drained. Any other upload goes on even after a failure,
 * since the cache already counts on it. */
static void stage_packet(void *buffers[], void *argument)
{
    (void)buffers;
    struct packet *packet = argument;
    if (packet->prefetches &&
        !(packet->slots->prefetching.staged = !packet->call.set->runtime->drained))
        return;
    start_watch(packet);
    const struct moe_call *call = &packet->call;
    struct moe_stage stage = moe_call_node(call)->stage;
    if (moe_is_paged(call)) {
        moe_paged_matrices_set(&packet->staging->paged, call, call->part.expert, packet->host_slot);
        moe_paged_matrices_use(&packet->staging->paged, call, &stage);
    }
    moe_cuda_lay_out_expert(&stage, packet->bands, packet->staging->memory);
    moe_stopwatch_end(&packet->watch);
}

static void copy_packet(void *buffers[], void *argument)
{
    (void)buffers;
    struct packet *packet = argument;
    struct moe_slots *slots = packet->slots;
    if (packet->prefetches && !slots->prefetching.staged)
        return;
    start_watch(packet);
    char *slot = slots->memory + packet->call.slot * slots->slot_bytes;
    cudaError_t status =
        cudaMemcpyAsync(slot + packet->start, packet->staging->memory, packet->bytes,
                        cudaMemcpyHostToDevice, starpu_cuda_get_local_stream());
    if (status == cudaSuccess)
        return;
    cudaGetLastError(); /* see moe_cuda_check */
    slots->spoiled = status;
}

static void go_on_prefetching(const struct packet *packet)
{
    struct moe_slots *slots = packet->slots;
    moe_slots_lock(slots);
    if (slots->prefetching.staged) {
        moe_counts_of(slots, &packet->call)->uploaded_bytes += packet->bytes;
        slots->prefetching.band = packet->bands.end;
    }
    if (slots->prefetching.band == moe_cuda_expert_bands(&moe_call_node(&packet->call)->stage))
        slots->cache.prefetching = MOE_NO_EXPERT;
    slots->prefetching.running = false;
    moe_prefetch(slots, &slots->prefetching.call);
    moe_slots_unlock(slots);
}

static void end_copy(void *argument)
{
    struct packet *packet = argument;
    moe_stopwatch_end(&packet->watch);
    if (packet->prefetches)
        go_on_prefetching(packet);
    else
        packet->slots->cache.arriving[packet->call.slot]--;
}

static struct starpu_codelet staging_codelet = {
    .name = "staging", .cpu_funcs = {stage_packet}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

static struct starpu_codelet upload_codelet = {.name = "upload",
                                               .cuda_funcs = {copy_packet},
                                               .cuda_flags = {STARPU_CUDA_ASYNC},
                                               .nbuffers = STARPU_VARIABLE_NBUFFERS};

/* Staging outranks the CPU's experts, or the bus would idle while they run. */
static bool submit(const struct packet *packet, bool copies, double seconds)
{
    struct moe_slots *slots = packet->slots;
    struct starpu_task *task = moe_task_of_call(&packet->call, sizeof *packet,
                                                copies ? &upload_codelet : &staging_codelet, 2);
    moe_task_attach(task, packet->staging->order, STARPU_W);
    if (task) {
        task->priority = packet->prefetches ? MOE_PREFETCH_PRIORITY : task->priority + 1;
        task->predicted = 1e6 * seconds;
    }
    if (!copies && moe_is_paged(&packet->call))
        moe_task_attach(task, moe_pager_handles(packet->call.set->runtime)[packet->host_slot],
                        STARPU_R);
    if (task && copies) {
        moe_task_attach(task, slots->handles[packet->call.slot], STARPU_RW);
        moe_scheduler_bind(task, moe_queue_of(slots->device, MOE_UPLOADING));
        task->callback_func = end_copy;
        task->callback_arg = task->cl_arg;
    }
    bool submitted = moe_task_try_submit(task);
    if (!submitted)
        slots->spoiled = cudaErrorMemoryAllocation;
    return submitted;
}

void moe_upload(struct moe_slots *slots, const struct moe_call *call, struct moe_costs costs)
{
    size_t bytes = moe_cuda_expert_bytes(&moe_call_node(call)->stage);
    for (int band = 0; band < moe_cuda_expert_bands(&moe_call_node(call)->stage);) {
        slots->next_staging = (slots->next_staging + 1) % MOE_STAGING_BUFFERS;
        struct packet packet = packet_from(slots, call, &slots->ring[slots->next_staging], band);
        double share = (double)packet.bytes / (double)bytes;
        slots->cache.arriving[call->slot]++;
        if (!submit(&packet, false, share * costs.staging) ||
            !submit(&packet, true, share * costs.upload))
            return;
        band = packet.bands.end;
    }
    moe_counts_of(slots, call)->uploaded_bytes += bytes;
}

void moe_prefetch(struct moe_slots *slots, const struct moe_call *call)
{
    struct moe_cache *cache = &slots->cache;
    struct moe_call own = slots->prefetching.call = *call;
    if (slots->prefetching.running || call->set->runtime->drained)
        return;
    if (cache->prefetching == MOE_NO_EXPERT) {
        slots->prefetching.band = 0;
        if (!moe_cache_begin_prefetch(cache))
            return;
    }
    own.node = slots->nodes[cache->prefetching];
    own.part.expert = cache->prefetching - slots->first_experts[own.node];
    own.slot = cache->slot_of[cache->prefetching];
    moe_pager_lock(&own);
    struct packet packet =
        packet_from(slots, &own, &slots->prefetching.staging, slots->prefetching.band);
    slots->prefetching.running = submit(&packet, false, 0) && submit(&packet, true, 0);
    moe_pager_unlock(&own);
}
