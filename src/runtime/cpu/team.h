/* Thread teams, made of StarPU's CPU workers. The worker that runs a stage *leads* its parallel
 * loops, and submits helper tasks that take ranges of the tiles. A task for each tile would cost
 * more than many tiles do. There is no other thread pool.
 *
 * Starting a task takes microseconds, and on many cores so does a whole loop of decode. There a
 * helper may *linger*: it joins the next loop of any stage, until none has come for a while. */
#pragma once

#include <stdatomic.h>

#include "codelets/op.h"
#include "runtime/core/stopwatch.h"

/* A team for each of StarPU's workers to lead. */
struct moe_teams;

/* Each is a copy of `team`, with its functions filled in. The caller frees them. */
struct moe_teams *moe_teams_make(struct moe_team team, struct moe_error *error);

/* The stage that a team works on. */
struct moe_team_stage {
    const char *name; /* that its helpers carry */
    int layer;
    bool may_linger;
    const atomic_bool *abandoned; /* once this is set, tiles are skipped; may be NULL */
    struct moe_stopwatch watch;   /* of the leader's own task */
    bool alternates_with_gpu;     /* its helpers then linger for longer, until they are dismissed */
};

/* For a worker itself, around each stage that it runs. */
struct moe_team *moe_team_begin(struct moe_teams *teams, int worker, struct moe_team_stage stage);
void moe_team_end(struct moe_team *team);

/* For the host: loops are to count on `at_work` workers, while the others are parked. */
void moe_teams_limit(struct moe_teams *teams, int at_work);

/* Sends lingering helpers back to StarPU, if the stages that are about to be ready need them. */
void moe_teams_dismiss(struct moe_teams *teams, int helpers);
