/* Workers that lose their cores, by made-up clocks. test_crowding.c has the policy's details. */
#include "tests/support/timed_engine.h"

enum {
    WORKERS = 3,
    LOSER = 1,
    /* Positions of a reply. The loser has half a core for the step before PARKED. */
    PARKED = 4,
    BACK = PARKED + 3,
    STEPS = BACK + 3
};

static atomic_bool is_asleep[WORKERS];
static atomic_int sleeps[WORKERS];

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(sem_wait) __real_sem_wait, __wrap_sem_wait;

/* Only a parked worker waits for a semaphore. */
int __wrap_sem_wait(sem_t *semaphore)
{
    int worker = starpu_worker_get_id();
    if (worker < 0)
        return __real_sem_wait(semaphore);
    sleeps[worker]++;
    is_asleep[worker] = true;
    int status = __real_sem_wait(semaphore);
    is_asleep[worker] = false;
    return status;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* `losers` has a bit for each worker that gets half a core meanwhile. */
static void pass_time(int64_t nanoseconds, unsigned losers)
{
    made_up_time += nanoseconds;
    for (int i = 0; i < WORKERS; i++)
        made_up_worker_time[i] += losers >> i & 1 ? nanoseconds / 2 : nanoseconds;
}

static bool lose_a_core(const float *logits, size_t position, void *user, struct moe_error *error)
{
    (void)logits, (void)user, (void)error;
    bool is_shared = position == PARKED - 1;
    pass_time(position == BACK - 1 ? 5000LL * MILLISECOND : 10 * MILLISECOND, is_shared << LOSER);
    return true;
}

static int clear_counts(void **state)
{
    (void)state;
    for (int i = 0; i < WORKERS; i++)
        sleeps[i] = 0;
    return 0;
}

/* Closing waits for all tasks, so the counts are then final. */
static void run_reply(struct moe_session_options options, int steps,
                      void (*hook)(const struct moe_call *call))
{
    start_engine(options, 1, hook);
    finish(submit(make(0, 1, steps, lose_a_core)));
    close_engine();
}

TEST(a_worker_that_loses_its_core_is_parked_and_no_other)
{
    run_reply(cpu_options(WORKERS), BACK - 1, NULL);
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(sleeps[i], i == LOSER);
}

/* The loser may take a stage before its task of sleeping, and must not wait for itself. */
static void await_the_losers_state(const struct moe_call *call)
{
    bool should_sleep = call->position >= PARKED && call->position < BACK;
    if (starpu_worker_get_id() != LOSER)
        AWAIT(is_asleep[LOSER] == should_sleep);
}

TEST(a_parked_worker_sleeps_through_steps_and_comes_back)
{
    run_reply(cpu_options(WORKERS), STEPS, await_the_losers_state);
    assert_int_equal(sleeps[LOSER], 1);
}

static struct moe_generation *long_prompt;

static bool lose_a_core_before_a_prompt(const float *logits, size_t position, void *user,
                                        struct moe_error *error)
{
    if (position == PARKED) {
        AWAIT(is_asleep[LOSER]);
        submit(long_prompt);
    }
    return position >= PARKED || lose_a_core(logits, position, user, error);
}

static void await_all_for_a_chunk(const struct moe_call *call)
{
    if (moe_buffer_set_batch(call->set)->count > 1)
        AWAIT(!is_asleep[LOSER]);
}

TEST(a_long_prompt_gets_all_the_workers)
{
    start_engine(cpu_options(WORKERS), 2, await_all_for_a_chunk);
    long_prompt = make(1, 200, 0, NULL);
    finish(submit(make(0, 1, STEPS, lose_a_core_before_a_prompt)));
    finish(long_prompt);
    close_engine();
}

TEST(none_is_parked_in_a_profile_or_under_another_policy)
{
    struct moe_settings profiled = moe_settings_defaults();
    struct moe_session_options eager = profiled.options = cpu_options(WORKERS);
    profiled.profile = true;
    eager.policy = "eager";
    start_with_settings(profiled, NULL);
    finish(submit(make(0, 1, STEPS, lose_a_core)));
    close_engine();
    run_reply(eager, STEPS, NULL);
    assert_int_equal(sleeps[LOSER], 0);
}

static bool lose_cores_at_random(const float *logits, size_t position, void *user,
                                 struct moe_error *error)
{
    static uint64_t seed;
    (void)logits, (void)position, (void)user, (void)error;
    pass_time((int64_t)(5 + moe_random(&seed) % 300) * MILLISECOND, (unsigned)moe_random(&seed));
    return true;
}

static uint64_t run_mix(struct moe_session_options options, int parallel, moe_logits_fn *on_logits)
{
    struct moe_generation *all[4];
    uint64_t hash = 0;
    options.batch_size = 64;
    start_engine(options, parallel, NULL);
    for (int i = 0; i < MOE_COUNT(all); i++)
        all[i] = submit(make(i, 1 + 45 * i, 16, on_logits));
    for (int i = 0; i < MOE_COUNT(all); i++)
        hash += finish(all[i]);
    close_engine();
    return hash;
}

TEST(workers_that_come_and_go_leave_no_work_undone)
{
    const uint64_t expected = run_mix(cpu_options(1), 1, NULL);
    for (int i = 0; i < 4; i++) {
        struct moe_session_options options = cpu_options(WORKERS);
        options.pipeline_depth = i % 2 ? 0 : 2;
        clear_counts(NULL);
        assert_int_equal(run_mix(options, i / 2 ? 3 : 1, lose_cores_at_random), expected);
        assert_true(sleeps[0] + sleeps[1] + sleeps[2] > 1);
    }
}

#define PARKING_TEST(name) cmocka_unit_test_setup(name, clear_counts)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PARKING_TEST(a_worker_that_loses_its_core_is_parked_and_no_other),
        PARKING_TEST(a_parked_worker_sleeps_through_steps_and_comes_back),
        PARKING_TEST(a_long_prompt_gets_all_the_workers),
        PARKING_TEST(none_is_parked_in_a_profile_or_under_another_policy),
        PARKING_TEST(workers_that_come_and_go_leave_no_work_undone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
