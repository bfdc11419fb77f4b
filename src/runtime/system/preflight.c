#include "runtime/system/preflight.h"

#include <fnmatch.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/yaml_tree.h"

#define PREFIX "STARPU_"

/* The names, after the prefix, that StarPU 1.4 reads as numbers. */
static const char fractions[] = "@(EXP_LEN_THRESHOLD|HETEROPRIO_*_@(MULTIPLIER|OFFSET|SELECTIVITY)|"
                                "IDLE_POWER|SCHED_@(ALPHA|BETA|GAMMA)|WINDOW_TIME_SIZE)";
static const char counts[] =
    "@(AUTOHETEROPRIO_*|BACKOFF_*|*CALIBRAT*|CATCH_SIGNALS|CHECK_ENTIRE_PLATFORM|COMM_STATS|"
    "@(CUDA|HIP)_@(ONLY*|PIPELINE|THREAD*)|DATA_LOCALITY_*|DIS@(ABLE|PLAY)_*|DISK_SWAP_SIZE|"
    "ENABLE_*|EXPECTED_*|@(FXT|GENERATE)_TRACE|GLOBAL_ARBITER|HETEROPRIO_@(CODELET|USE)_*|"
    "HISTORY_*|LIMIT_*|MAIN_THREAD_*|@(MAX|MIN|MINIMUM|TARGET)_*|"
    "MPI_@(CACHE|COOP*|DEBUG*|DRIVER*|EARLY*|FAKE*|GPUDIRECT|MEM*|N@(DET|OB|READY)*|PRIO*|PSM2|"
    "RE@(CV|DUX)*|T@(HREAD|RACE)_*)|N@(CPU|CUDA|HIP|MAX|MPI|OPENCL|TASKS|TCPIP|THREADS|WORKER)*|"
    "PCI_FLAT|PERF_MODEL_HOMOGENEOUS_*|PREFETCH|*PROFILING|RESERVE_NCPU|SCHED_@(READY|SORTED*)|"
    "SILENT|*_COMBINED_WORKER|?(*_)STATS|SUBALLOCATOR|TASK_@(BREAK*|PROGRESS)|TRACE_BUFFER_SIZE|"
    "USE_NUMA|WATCHDOG_@(CRASH|DELAY)|WORKERS_*BIND|WORKER_TREE)";

static bool is_count(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    return !*end && number >= 0 && number <= INT_MAX;
}

/* Such as "0 2 4-7". */
static bool is_list_of_cores(const char *text)
{
    return *text >= '0' && *text <= '9' && !text[strspn(text, "0123456789 ,-")];
}

/* What the value should have been, or NULL if it will do. */
static const char *find_fault(const char *name, const char *value)
{
    if (fnmatch(counts, name, FNM_EXTMATCH) == 0 && !is_count(value))
        return "a whole number from 0";
    if (fnmatch(fractions, name, FNM_EXTMATCH) == 0 && *value && isnan(moe_parse_number(value)))
        return "a number";
    if (fnmatch("WORKERS_*ID", name, 0) == 0 && !is_list_of_cores(value))
        return "a list such as '0 2 4-7'";
    return NULL;
}

bool moe_check_starpu_variables(struct moe_error *error)
{
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals || strncmp(*entry, PREFIX, strlen(PREFIX)) != 0)
            continue;
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)(equals - *entry), *entry);
        const char *expected = find_fault(name + strlen(PREFIX), equals + 1);
        if (expected)
            return moe_fail(error, "%s must be %s, not '%.40s'", name, expected, equals + 1);
    }
    return true;
}

static void *wait_for_gate(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

bool moe_check_threads(int count, struct moe_error *error)
{
    pthread_t *threads = moe_calloc(count, sizeof *threads, error);
    if (!threads)
        return false;
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    int made = 0, status = 0;
    pthread_mutex_lock(&gate);
    while (made < count &&
           (status = pthread_create(&threads[made], NULL, wait_for_gate, &gate)) == 0)
        made++;
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < made; i++)
        pthread_join(threads[i], NULL);
    free(threads);
    return status == 0 ||
           moe_fail(error,
                    "only %d of %d threads can be made: %s; see ulimit -u, or lower --workers",
                    made, count, strerror(status));
}
