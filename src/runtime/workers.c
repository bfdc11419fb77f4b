#include "runtime/workers.h"

#include <errno.h>
#include <ftw.h>
#include <starpu.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/names.h"

#define MODEL_FOLDER_VARIABLE "STARPU_PERF_MODEL_DIR"

enum { FOLDER_BYTES = 180 }; /* StarPU cuts its paths at 256 */

static char temporary_folder[FOLDER_BYTES];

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
#ifdef STARPU_USE_MPI
    moe_list_add(text, size, "with MPI");
#endif
}

/* These hold tasks back until the whole graph is known, or need codelets that run in parallel. */
static bool is_unusable(const char *policy)
{
    static const char *const names[] = {"graph_test"};
    for (int i = 0; i < MOE_COUNT(names); i++)
        if (strcmp(policy, names[i]) == 0)
            return true;
    return false;
}

static struct starpu_sched_policy *find_policy(const char *name, struct moe_error *error)
{
    struct starpu_sched_policy **policies = starpu_sched_get_predefined_policies();
    struct moe_hint hint = {name};
    for (; *policies; policies++) {
        if (is_unusable((*policies)->policy_name))
            continue;
        if (strcmp((*policies)->policy_name, name) == 0)
            return *policies;
        moe_hint_offer(&hint, (*policies)->policy_name);
    }
    moe_error_set(error, true, "'%.100s' is not a scheduler that can run these graphs", name);
    moe_hint_append(&hint, error);
    return NULL;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool moe_workers_choose(struct moe_session_options *options, const struct moe_system_info *machine,
                        struct moe_error *error)
{
    const char *stated =
        variable("STARPU_NCPU") ? variable("STARPU_NCPU") : variable("STARPU_NCPUS");
    if (options->workers == MOE_AUTO && stated) {
        char *end;
        long count = strtol(stated, &end, 10);
        if (*end || count < 1 || count > STARPU_MAXCPUS)
            return moe_fail_usage(error, "STARPU_NCPU must be from 1 to %d, not '%.20s'",
                                  STARPU_MAXCPUS, stated);
        options->workers = (int)count;
    } else if (options->workers == MOE_AUTO) {
        options->workers = moe_min(machine->cores, STARPU_MAXCPUS);
        if (machine->cpu_quota)
            options->workers = moe_min(options->workers, machine->cpu_quota);
    }
    if (options->workers < 1 || options->workers > STARPU_MAXCPUS)
        return moe_fail_usage(error, "the number of workers must be from 1 to %d, not %d",
                              STARPU_MAXCPUS, options->workers);
    const char *name = options->policy ? options->policy : variable("STARPU_SCHED");
    const struct starpu_sched_policy *policy = find_policy(name ? name : "lws", error);
    if (policy)
        options->policy = policy->policy_name;
    return policy != NULL;
}

/* Makes the folder and its parents, and says whether it can be written. */
static bool make_folder(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return (mkdir(path, 0700) == 0 || errno == EEXIST) && access(path, W_OK | X_OK) == 0;
}

static bool try_folder(const char *parent, const char *name)
{
    char path[FOLDER_BYTES];
    return parent && snprintf(path, sizeof path, "%s%s", parent, name) < FOLDER_BYTES &&
           make_folder(path) && setenv(MODEL_FOLDER_VARIABLE, path, 1) == 0;
}

/* StarPU aborts without a folder for its performance models, so the last resort is a passing one.
 */
static bool choose_model_folder(struct moe_error *error)
{
    if (try_folder(variable(MODEL_FOLDER_VARIABLE), "") ||
        try_folder(variable("STARPU_HOME"), "/.starpu/sampling") ||
        try_folder(variable("XDG_CACHE_HOME"), "/moe-sched") ||
        try_folder(variable("HOME"), "/.cache/moe-sched"))
        return true;
    const char *const parents[] = {variable("TMPDIR"), "/tmp", "/dev/shm"};
    for (int i = 0; i < MOE_COUNT(parents); i++) {
        if (!parents[i])
            continue;
        snprintf(temporary_folder, FOLDER_BYTES, "%s/moe-sched-XXXXXX", parents[i]);
        if (mkdtemp(temporary_folder) && try_folder(temporary_folder, ""))
            return true;
    }
    *temporary_folder = '\0';
    return moe_fail(error, "StarPU needs a folder that it can write; set " MODEL_FOLDER_VARIABLE);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_temporary_folder(void)
{
    if (*temporary_folder)
        nftw(temporary_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    *temporary_folder = '\0';
}

bool moe_workers_start(const struct moe_session_options *options,
                       const struct moe_system_info *machine, struct moe_error *error)
{
    if (starpu_is_initialized())
        return moe_fail(error, "a session is already open; a process has one at a time");
    struct starpu_sched_policy *policy = find_policy(options->policy, error);
    if (!policy || !choose_model_folder(error))
        return false;
    setenv("STARPU_SILENT", "1", 0);
    /* Every container under a quota would otherwise bind to the same first cores of its host. */
    if (options->workers > machine->cores ||
        (machine->cpu_quota && machine->cpu_quota < machine->cores))
        setenv("STARPU_WORKERS_NOBIND", "1", 0);

    struct starpu_conf conf;
    starpu_conf_init(&conf);
    starpu_conf_noworker(&conf);
    conf.precedence_over_environment_variables = 1;
    conf.ncpus = options->workers;
    conf.reserve_ncpus = 0;
    conf.sched_policy = policy;
    conf.catch_signals = 0;
    int status = starpu_init(&conf);
    if (status != 0) {
        remove_temporary_folder();
        return moe_fail(error, "StarPU cannot start: %s", strerror(-status));
    }
    /* A task whose model starts to calibrate while it runs has no start time, and StarPU aborts.
     * Profiling makes it time every task. The default policy never calibrates by itself. */
    if (strcmp(options->policy, "lws") != 0 || conf.calibrate)
        starpu_profiling_status_set(STARPU_PROFILING_ENABLE);
    starpu_pause();
    return true;
}

void moe_workers_stop(void)
{
    starpu_resume();
    starpu_shutdown();
    remove_temporary_folder();
}
