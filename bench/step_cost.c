/* What the runtime adds to a step of a stage, on all cores: the time of a step whose tiles only
 * wait for one another, so that it ends once every worker has joined it. */
#include <starpu.h>

#include "runtime/core/machine.h"
#include "runtime/core/workers.h"
#include "runtime/cpu/team.h"

enum { STEPS = 20000 };

struct trial {
    struct moe_teams *teams;
    atomic_int arrived;
    double microseconds[2]; /* with helpers that start for each step, and that linger */
};

static void meet(void *context, int tile)
{
    (void)tile;
    struct trial *trial = context;
    for (trial->arrived++; trial->arrived < trial->teams->count;)
        continue;
}

static void lead(void *buffers[], void *argument)
{
    (void)buffers;
    struct trial *trial = argument;
    struct moe_leader *leader = &trial->teams->leaders[starpu_worker_get_id()];
    struct moe_loop loop = {trial->teams->count, INFINITY, meet, trial};
    for (int lingers = 0; lingers < 2; lingers++) {
        leader->may_linger = lingers;
        int64_t start = moe_nanoseconds();
        for (int i = 0; i < STEPS; i++) {
            trial->arrived = 0;
            leader->team.parallel_for(&leader->team, &loop);
        }
        trial->microseconds[lingers] = (double)(moe_nanoseconds() - start) / 1e3 / STEPS;
    }
}

int main(void)
{
    static struct starpu_codelet codelet = {.cpu_funcs = {lead}};
    struct moe_session_options options = {
        .workers = MOE_AUTO, .policy = "lws", .device = MOE_DEVICE_CPU};
    struct moe_system_info machine;
    struct moe_error error;
    struct trial trial = {0};
    if (!moe_machine_describe(&machine, &error) ||
        !moe_workers_choose(&options, &machine, &(struct moe_placement){0}, &error) ||
        !moe_workers_start(&options, &machine, &(struct moe_placement){0}, &error) ||
        !(trial.teams = moe_teams_make((struct moe_team){.workers = options.workers}, &error))) {
        fprintf(stderr, "step_cost: %s\n", error.message);
        return 1;
    }
    starpu_resume();
    int status = starpu_task_insert(&codelet, STARPU_CL_ARGS_NFREE, &trial, sizeof trial, 0);
    starpu_task_wait_for_all();
    moe_workers_stop();
    free(trial.teams);
    if (status == 0)
        printf("%d workers: %.2f us a step with new helpers, %.2f us with lingering ones\n",
               options.workers, trial.microseconds[0], trial.microseconds[1]);
    return status != 0;
}
