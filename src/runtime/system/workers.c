#include "runtime/system/workers.h"

#include <starpu.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/names.h"
#include "base/plain_locale.h"
#include "runtime/core/fxt.h"
#include "runtime/core/scheduler.h"
#include "runtime/gpu/gpu.h"
#include "runtime/system/calibration.h"
#include "runtime/system/policies.h"
#include "runtime/system/preflight.h"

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

/* Sets a variable unless the user has, and returns whether it did. */
static bool set_default(const char *name, const char *value)
{
    const char *stated = getenv(name);
    return !(stated && *stated) && setenv(name, value, 1) == 0;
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

bool moe_workers_start(const struct moe_config *config, struct moe_error *error)
{
    const struct moe_session_options *options = &config->settings.options;
    const struct moe_placement *placement = &config->placement;
    int gpus = placement->gpu_count;
    struct starpu_sched_policy *policy = moe_find_policy(options->policy, error);
    int threads = options->workers + gpus + (config->ranks > 1);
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
    /* With this, StarPU would keep a copy of each buffer for each node, and chains use the one
     * address. */
    unsetenv("STARPU_USE_NUMA");
    /* Little passes between GPUs, and on some boards direct copies go wrong without an error. */
    setenv("STARPU_ENABLE_CUDA_GPU_GPU_DIRECT", "0", 0);
    /* Every run that takes only some of the cores would otherwise bind to the same first ones. */
    bool unbinds =
        options->workers + gpus != config->machine.cores && set_default(UNBOUND_VARIABLE, "1");
    /* A worker is a stream, and independent tasks overlap only on different ones. */
    bool sets_streams = set_default(STREAMS_VARIABLE, placement->caches ? "3" : "2");

    /* The variable would win over the policy in `conf`. */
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
    conf.will_use_mpi = config->ranks > 1;
    if (config->settings.fxt)
        moe_fxt_begin(config->settings.trace, config->machine.ranks.own);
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
