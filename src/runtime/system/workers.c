#include "runtime/system/workers.h"

#include <starpu.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/names.h"
#include "base/plain_locale.h"
#include "runtime/cluster/cluster.h"
#include "runtime/system/calibration.h"
#include "runtime/system/probe.h"
#include "runtime/system/policies.h"
#include "runtime/system/preflight.h"
#include "runtime/core/scheduler.h"
#include "runtime/gpu/gpu.h"
#include "runtime/core/fxt.h"

#define POLICY_VARIABLE "STARPU_SCHED"
#define UNBOUND_VARIABLE "STARPU_WORKERS_NOBIND"
#define STREAMS_VARIABLE "STARPU_NWORKER_PER_CUDA"

void moe_workers_describe(char *text, size_t size)
{
    int major, minor, release;
    starpu_get_version(&major, &minor, &release);
    snprintf(text, size, "%d.%d.%d", major, minor, release);
#ifdef STARPU_USE_CUDA
    moe_list_add(text, size, "with CUDA");
#endif
#ifdef STARPU_USE_FXT
    moe_list_add(text, size, "with FxT");
#endif
    if (MOE_WITH_MPI)
        moe_list_add(text, size, "with MPI");
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool moe_workers_choose(struct moe_session_options *options, const struct moe_system_info *machine,
                        const struct moe_placement *placement, struct moe_error *error)
{
    int gpus = placement->gpu_count;
    int least = !gpus || placement->cpu_stages || placement->caches ||
                options->prefill_routing == MOE_ROUTING_HOST ||
                options->decode_routing == MOE_ROUTING_HOST;
    const char *stated =
        variable("STARPU_NCPU") ? variable("STARPU_NCPU") : variable("STARPU_NCPUS");
    if (options->workers == MOE_AUTO && stated) {
        char *end;
        long count = strtol(stated, &end, 10);
        if (*end || count < least || count > STARPU_MAXCPUS)
            return moe_fail_usage(error, "STARPU_NCPU must be from %d to %d, not '%.20s'", least,
                                  STARPU_MAXCPUS, stated);
        options->workers = (int)count;
    } else if (options->workers == MOE_AUTO) {
        int cores = moe_machine_usable_cores(machine);
        int spare = moe_min(moe_max(cores - gpus, 1), STARPU_MAXCPUS); /* a core drives each GPU */
        options->workers = gpus && !placement->needs_cpu ? least : spare;
    }
    if (options->workers < least || options->workers > STARPU_MAXCPUS)
        return moe_fail_usage(error, "the number of workers must be from %d to %d, not %d", least,
                              STARPU_MAXCPUS, options->workers);
    const char *name = options->policy ? options->policy : variable(POLICY_VARIABLE);
    if (!name)
        name = gpus + placement->needs_cpu > 1 ? MOE_OFFLOAD_POLICY : "lws";
    const struct starpu_sched_policy *policy = moe_find_policy(name, error);
    if (policy)
        options->policy = policy->policy_name;
    return policy != NULL;
}

static void clean_up(void)
{
    moe_calibration_close();
    moe_fxt_end();
}

bool moe_workers_are_free(struct moe_error *error)
{
    return !starpu_is_initialized() ||
           moe_fail(error, "an engine or a session is already open; a process has one at a time");
}

bool moe_workers_start(const struct moe_session_options *options,
                       const struct moe_system_info *machine, const struct moe_placement *placement,
                       struct moe_error *error)
{
    int gpus = placement->gpu_count;
    struct starpu_sched_policy *policy = moe_find_policy(options->policy, error);
    int threads = options->workers + gpus + moe_has_ranks();
    if (!policy || !moe_check_starpu_variables(error) || !moe_check_threads(threads, error) ||
        !moe_calibration_open(gpus, error))
        return false;
    if (MOE_WITH_CUDA && !moe_calibration_has_bus() && !moe_gpu_can_be_measured(gpus, error)) {
        moe_calibration_close();
        return false;
    }
    setenv("STARPU_SILENT", "1", 0);
    /* A limit would block a stage that submits its helpers. */
    unsetenv("STARPU_LIMIT_MAX_SUBMITTED_TASKS");
    /* It would keep a copy of each buffer for each node, and chains use the one address. */
    unsetenv("STARPU_USE_NUMA");
    /* Little passes between GPUs, and on some boards direct copies go wrong without an error. */
    setenv("STARPU_ENABLE_CUDA_GPU_GPU_DIRECT", "0", 0);
    /* Every run that takes only some of the cores would otherwise bind to the same first ones. */
    bool unbinds = options->workers + gpus != machine->cores && !variable(UNBOUND_VARIABLE);
    if (unbinds)
        setenv(UNBOUND_VARIABLE, "1", 1);
    /* A worker is a stream, and independent tasks overlap only on different ones. */
    bool sets_streams = !variable(STREAMS_VARIABLE);
    if (sets_streams)
        setenv(STREAMS_VARIABLE, placement->caches ? "3" : "2", 1);

    /* It would win over the policy in `conf`. */
    const char *stated_policy = getenv(POLICY_VARIABLE);
    char *hidden_policy = stated_policy ? strdup(stated_policy) : NULL;
    unsetenv(POLICY_VARIABLE);

    struct starpu_conf conf;
    starpu_conf_init(&conf);
    starpu_conf_noworker(&conf);
    conf.precedence_over_environment_variables = 1;
    conf.ncpus = options->workers;
    conf.ncuda = gpus;
    conf.reserve_ncpus = 0;
    conf.sched_policy = policy;
    conf.catch_signals = 0;
    conf.will_use_mpi = moe_has_ranks();
    if (options->fxt)
        moe_fxt_begin(options->trace);
    locale_t own = moe_plain_begin();
    int status = starpu_init(&conf);
    moe_plain_end(own);
    if (unbinds)
        unsetenv(UNBOUND_VARIABLE);
    if (sets_streams)
        unsetenv(STREAMS_VARIABLE);
    if (hidden_policy)
        setenv(POLICY_VARIABLE, hidden_policy, 1);
    free(hidden_policy);
    if (status != 0) {
        clean_up();
        return moe_fail(error, "StarPU cannot start: %s", strerror(-status));
    }
    /* A task whose model starts to calibrate while it runs has no start time, and StarPU aborts.
     * Profiling makes it time every task. lws never calibrates by itself. */
    if (strcmp(options->policy, "lws") != 0 || conf.calibrate || placement->caches)
        starpu_profiling_status_set(STARPU_PROFILING_ENABLE);
    moe_scheduler_open(placement->caches);
    starpu_pause();
    return true;
}

void moe_workers_stop(void)
{
    locale_t own = moe_plain_begin();
    starpu_shutdown();
    moe_plain_end(own);
    moe_fxt_check();
    clean_up();
}
