/* What runs together. A worker that reaches an expert's activation is held there until a second
 * worker reaches one too, or until none can. The model is too small for helpers, so a meeting is of
 * two stages. */
#include "engine/engine.h"
#include "runtime/core/internal.h"
#include "runtime/cpu/team.h"
#include "tests/support/hooks.h"
#include "tests/support/testing.h"

static atomic_int present;
static atomic_bool met;
static void (*real_activate)(const struct moe_activation *activation, const float *gate, float *up,
                             int count);

/* StarPU counts running tasks as ready. So with one of those, all others depend on this one. */
static bool none_can_come(void)
{
    return host_is_asleep && starpu_task_nready() == 1;
}

static void wait_for_company(void)
{
    if (++present > 1)
        met = true;
    AWAIT(met || none_can_come());
    present--;
}

static void sociable_activate(const struct moe_activation *activation, const float *gate, float *up,
                              int count)
{
    wait_for_company();
    real_activate(activation, gate, up, count);
}

struct trial {
    bool overlap;
    int depth, tokens;
};

static bool experts_meet(struct trial trial)
{
    struct moe_error error;
    struct moe_model *model =
        moe_model_open(&(struct moe_model_options){.path = TINY_MODEL, .graph = GRAPH}, &error);
    assert_ok(model, error);
    const struct moe_session_options options = {.context = 8,
                                                .batch_size = 1,
                                                .pipeline_depth = trial.depth,
                                                .workers = 2,
                                                .policy = "lws",
                                                .overlap = trial.overlap};
    struct moe_session *session = moe_session_open(model, &options, &error);
    assert_ok(session, error);
    struct moe_kernels *kernels =
        (struct moe_kernels *)&moe_session_engine(session)->config->machine.kernels;
    real_activate = kernels->activate;
    kernels->activate = sociable_activate;
    met = false;
    const int32_t tokens[] = {5, 6, 7};
    assert_ok(moe_evaluate(session, &(struct moe_request){tokens, trial.tokens, 1}, &error), error);
    moe_session_close(session);
    moe_model_close(model);
    return met;
}

TEST(routed_and_shared_experts_overlap)
{
    assert_true(experts_meet((struct trial){true, 1, 1}));
}

TEST(chunks_run_as_a_wavefront)
{
    assert_true(experts_meet((struct trial){false, 2, 3}));
}

TEST(nothing_meets_without_overlap_or_a_pipeline)
{
    assert_false(experts_meet((struct trial){false, 1, 3}));
    assert_false(experts_meet((struct trial){false, 0, 3}));
}

static void count_visit(void *context, int tile)
{
    wait_for_company();
    ((atomic_int *)context)[tile]++;
}

static atomic_bool abandoned;

static void abandon(void *context, int tile)
{
    (void)tile;
    ++*(atomic_int *)context;
    abandoned = true;
}

/* Each member of the team finishes at most the tile that it has begun. */
static void check_abandoning(struct moe_teams *teams, int members)
{
    atomic_int visits = 0;
    abandoned = false;
    struct moe_team *team =
        moe_team_begin(teams, 0, (struct moe_team_stage){.abandoned = &abandoned});
    team->workers = members;
    team->parallel_for(
        team,
        &(struct moe_loop){.tiles = 100, .nanoseconds = 1e9, .run = abandon, .context = &visits});
    assert_in_range(visits, 1, members);
}

/* Helpers from earlier loops are still arriving while later loops run. */
TEST(helpers_join_in_and_every_tile_runs_once_unless_abandoned)
{
    enum { WORKERS = 4, MOST_TILES = 200 };
    struct moe_error error;
    struct moe_model *model =
        moe_model_open(&(struct moe_model_options){.path = TINY_MODEL, .graph = GRAPH}, &error);
    assert_ok(model, error);
    const struct moe_session_options options = {
        .context = 8, .batch_size = 1, .pipeline_depth = 1, .workers = WORKERS, .policy = "lws"};
    struct moe_session *session = moe_session_open(model, &options, &error);
    assert_ok(session, error);
    moe_runtime_wake(moe_session_engine(session)->runtime);
    /* This thread is no worker, so it must not lead a team of them all. */
    met = false;
    for (int tiles = MOST_TILES; tiles >= 0; tiles--) {
        atomic_int visits[MOST_TILES] = {0};
        struct moe_team *team =
            moe_team_begin(moe_session_engine(session)->runtime->teams, 0,
                           (struct moe_team_stage){.may_linger = tiles % 50 < 25});
        team->workers = WORKERS - 1;
        team->parallel_for(
            team, &(struct moe_loop){
                      .tiles = tiles, .nanoseconds = 1e9, .run = count_visit, .context = visits});
        for (int tile = 0; tile < MOST_TILES; tile++)
            assert_int_equal(visits[tile], tile < tiles);
    }
    assert_true(met);
    for (int members = 1; members < WORKERS; members++)
        check_abandoning(moe_session_engine(session)->runtime->teams, members);
    moe_session_engine(session)->runtime->drained = false;
    moe_runtime_drain(moe_session_engine(session)->runtime);
    moe_session_close(session);
    moe_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(routed_and_shared_experts_overlap),
        cmocka_unit_test(chunks_run_as_a_wavefront),
        cmocka_unit_test(nothing_meets_without_overlap_or_a_pipeline),
        cmocka_unit_test(helpers_join_in_and_every_tile_runs_once_unless_abandoned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
