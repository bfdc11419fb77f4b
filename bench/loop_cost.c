/* What the runtime adds to a loop of a stage, on all cores: the time of a loop whose tiles only
 * wait for one another, so that it ends once every worker has joined it. */
#include <starpu.h>

#include "engine/engine.h"
#include "runtime/cpu/team.h"
#include "runtime/system/workers.h"

enum { LOOPS = 20000, MOST_SPINS = 1 << 20 };

struct trial {
    struct moe_teams *teams;
    int workers;
    atomic_int arrived;
    atomic_int vain_waits;
    double microseconds[2]; /* with helpers that start for each loop, and that linger */
};

/* A lingering helper may leave just as a loop opens, so the wait must have an end. */
static void meet(void *context, int tile)
{
    (void)tile;
    struct trial *trial = context;
    trial->arrived++;
    for (int spins = 0; trial->arrived < trial->workers && spins < MOST_SPINS; spins++)
        continue;
    if (trial->arrived < trial->workers)
        trial->vain_waits++;
}

static void lead(void *buffers[], void *argument)
{
    (void)buffers;
    struct trial *trial = argument;
    struct moe_loop loop = {
        .tiles = trial->workers, .nanoseconds = INFINITY, .run = meet, .context = trial};
    for (int lingers = 0; lingers < 2; lingers++) {
        struct moe_team *team = moe_team_begin(trial->teams, starpu_worker_get_id(),
                                               (struct moe_team_stage){.may_linger = lingers});
        int64_t start = moe_nanoseconds();
        for (int i = 0; i < LOOPS; i++) {
            trial->arrived = 0;
            team->parallel_for(team, &loop);
        }
        trial->microseconds[lingers] = (double)(moe_nanoseconds() - start) / 1e3 / LOOPS;
    }
}

int main(void)
{
    static struct starpu_codelet codelet = {.cpu_funcs = {lead}};
    struct moe_settings settings = moe_settings_defaults();
    settings.options.device = MOE_DEVICE_CPU;
    settings.options.policy = "lws";
    struct moe_error error;
    struct moe_model *demo = moe_model_open(&(struct moe_model_options){0}, &error);
    struct moe_config *config = demo ? moe_configure(demo, &settings, &error) : NULL;
    struct trial trial = {.workers = config ? config->settings.options.workers : 0};
    if (!config || !moe_workers_start(config, &error) ||
        !(trial.teams = moe_teams_make((struct moe_team){.workers = trial.workers}, &error))) {
        fprintf(stderr, "loop_cost: %s\n", error.message);
        return 1;
    }
    starpu_resume();
    int status = starpu_task_insert(&codelet, STARPU_CL_ARGS_NFREE, &trial, sizeof trial, 0);
    starpu_task_wait_for_all();
    moe_workers_stop();
    free(trial.teams);
    moe_config_free(config);
    moe_model_close(demo);
    if (status == 0)
        printf("%d workers: %.2f us a loop with new helpers, %.2f us with lingering ones; "
               "waits in vain: %d\n",
               trial.workers, trial.microseconds[0], trial.microseconds[1], trial.vain_waits);
    return status != 0;
}
