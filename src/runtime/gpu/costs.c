/* What experts cost. StarPU's performance model keeps the times that were measured, from run to
 * run, and StarPU has measured the bus. Speeds stand in for a time that is not yet known, and
 * speeds that the user gives overrule any measurement. */
#include "runtime/gpu/costs.h"

#include "base/plain_locale.h"
#include "offload/speeds.h"
#include "runtime/core/scheduler.h"
#include "runtime/gpu/private.h"

static struct starpu_perfmodel model;
static struct starpu_codelet codelet = {.model = &model};
static char symbol[64];

static uint32_t footprint_of_probe(struct starpu_task *probe)
{
    return *(const uint32_t *)probe->cl_arg;
}

/* The model's unit is one expert, whatever its task holds. So it is reached through a task that is
 * never submitted. */
static void make_probe(struct starpu_task *probe, uint32_t *footprint)
{
    starpu_task_init(probe);
    probe->cl = &codelet;
    probe->cl_arg = footprint;
}

static struct starpu_perfmodel_arch *arch_of(int device)
{
    int worker = moe_scheduler_worker(moe_queue_of(device, MOE_COMPUTING), 0);
    return starpu_worker_get_perf_archtype(worker, STARPU_NMAX_SCHED_CTXS);
}

void moe_costs_open(const struct moe_runtime *runtime)
{
    snprintf(symbol, sizeof symbol, "moe_one_expert_%s", runtime->config->machine.kernels.name);
    model = (struct starpu_perfmodel){
        .type = STARPU_HISTORY_BASED, .symbol = symbol, .footprint = footprint_of_probe};
    struct starpu_task probe;
    make_probe(&probe, &(uint32_t){0});
    locale_t own = moe_plain_begin();
    starpu_task_expected_length(&probe, arch_of(MOE_HOST), 0); /* loads the model */
    moe_plain_end(own);
    starpu_task_clean(&probe);
}

static struct moe_work work_of(const struct moe_call *call)
{
    const struct moe_stage *stage = &moe_call_node(call)->stage;
    return (struct moe_work){.bytes = (double)moe_cuda_expert_bytes(stage),
                             .multiply_adds = moe_per_expert_cost(stage)};
}

/* Token counts within about 40% count as alike. */
static uint32_t footprint_of(const struct moe_call *call, int device, double tokens)
{
    struct moe_work work = work_of(call);
    const double key[] = {
        work.bytes, work.multiply_adds, round(2 * log2(tokens)), call->set->plan->limits.decode,
        device == MOE_HOST ? call->set->runtime->config->settings.options.workers : 0};
    return starpu_hash_crc32c_be_n(key, sizeof key, 0);
}

double moe_costs_predict(const struct moe_call *call, int device, int tokens)
{
    const struct moe_session_options *options = &call->set->runtime->config->settings.options;
    struct moe_speeds speeds = options->speeds;
    bool given = device == MOE_HOST ? speeds.cpu_bytes > 0 || speeds.cpu_multiply_adds > 0
                                    : speeds.gpu_bytes > 0 || speeds.gpu_multiply_adds > 0;
    double microseconds = given ? NAN
                                : starpu_perfmodel_history_based_expected_perf(
                                      &model, arch_of(device), footprint_of(call, device, tokens));
    if (microseconds > 0)
        return 1e-6 * microseconds;
    speeds = moe_guess_speeds(speeds, options->workers);
    if (device == MOE_HOST)
        return moe_cpu_seconds(&speeds, work_of(call), tokens);
    return moe_gpu_seconds(&speeds, work_of(call), tokens);
}

void moe_costs_record(const struct moe_call *call, int device, double tokens, double seconds)
{
    if (call->set->failed) /* the work was skipped */
        return;
    struct starpu_task probe;
    make_probe(&probe, &(uint32_t){footprint_of(call, device, tokens)});
    starpu_perfmodel_update_history(&model, &probe, arch_of(device), 0, 0, 1e6 * seconds);
    starpu_task_clean(&probe);
}

/* starpu_transfer_predict would multiply this by twice the number of GPUs, as if each were busy
 * both ways. StarPU's units are microseconds and bytes. */
double moe_bus_seconds(unsigned node, double bytes)
{
    return 1e-6 * (starpu_transfer_latency(STARPU_MAIN_RAM, node) +
                   bytes / starpu_transfer_bandwidth(STARPU_MAIN_RAM, node));
}

/* Staging reads an expert once, as running it for one token does. One core stages each packet, so
 * with few of them it is slower than the bus. */
struct moe_costs moe_costs_of_layer(const struct moe_call *call, int device)
{
    const struct moe_runtime *runtime = call->set->runtime;
    const struct moe_session_options *options = &runtime->config->settings.options;
    double bytes = work_of(call).bytes, given = options->speeds.bus_bytes;
    double bus = moe_bus_seconds(runtime->memory_nodes[device], bytes);
    int stagers = moe_min(options->workers, MOE_STAGING_BUFFERS / 2);
    double staged = bytes / moe_guess_speeds(options->speeds, stagers).cpu_bytes;
    return (struct moe_costs){
        .upload = fmax(given > 0 ? bytes / given : bus, staged),
        .staging = moe_costs_predict(call, MOE_HOST, 1),
        .cpu_busy = moe_scheduler_backlog(moe_queue_of(MOE_HOST, MOE_COMPUTING)),
        .gpu_busy = moe_scheduler_backlog(moe_queue_of(device, MOE_COMPUTING)),
        .bus_busy = moe_scheduler_backlog(moe_queue_of(device, MOE_UPLOADING)),
    };
}
