/* The public header's promises about sessions. */
#include <glob.h>
#include <malloc.h>
#include <unistd.h>

#include "engine/engine.h"
#include "model/find_graph.h"
#include "synth/recipe.h"
#include "tests/support/testing.h"

enum { VOCABULARY = 301, COUNT = 200 };

static struct moe_model *model;
static struct moe_session *session;
static struct moe_error failure;
static int32_t tokens[COUNT];
static float expected[COUNT][VOCABULARY];

static bool keep_row(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)error;
    memcpy((float *)user + index * VOCABULARY, logits, sizeof expected[0]);
    return true;
}

static int open_session(const char *path, const char *graph)
{
    for (int i = 0; i < COUNT; i++)
        tokens[i] = i * 37 % VOCABULARY;
    const struct moe_session_options options = {.context = COUNT,
                                                .batch_size = 16,
                                                .pipeline_depth = 3,
                                                .workers = 2,
                                                .overlap = true,
                                                .all_logits = true};
    model = moe_model_open(&(struct moe_model_options){.path = path, .graph = graph}, &failure);
    session = model ? moe_session_open(model, &options, &failure) : NULL;
    return !session || !moe_evaluate(session,
                                     &(struct moe_request){.tokens = tokens,
                                                           .count = COUNT,
                                                           .logit_count = COUNT,
                                                           .on_logits = keep_row,
                                                           .user = expected},
                                     &failure);
}

static int open_plain(void **state)
{
    (void)state;
    return open_session(TINY_MODEL, GRAPH);
}

/* This model's caches forget: they are rings of 128 positions. */
static int open_windowed(void **state)
{
    (void)state;
    return open_session(FIXTURES "/architectures/gpt-oss.gguf", "share/graphs/gpt-oss.yaml");
}

static int open_recurrent(void **state)
{
    (void)state;
    return open_session(FIXTURES "/architectures/qwen35moe.gguf", "share/graphs/qwen35moe.yaml");
}

static int close_session(void **state)
{
    (void)state;
    moe_session_close(session);
    moe_model_close(model);
    return 0;
}

/* Evaluates from `first` to the end, and checks the last `output_count` rows. */
static void check_from(size_t first, size_t output_count)
{
    static float actual[COUNT][VOCABULARY];
    memset(actual, 0, sizeof actual);
    const struct moe_request request = {.tokens = tokens + first,
                                        .count = COUNT - first,
                                        .logit_count = output_count,
                                        .on_logits = keep_row,
                                        .user = actual[first]};
    assert_ok(moe_evaluate(session, &request, &failure), failure);
    assert_memory_equal(actual[COUNT - output_count], expected[COUNT - output_count],
                        output_count * sizeof actual[0]);
    assert_near(actual[COUNT - output_count - 1][0], 0, 0);
}

TEST(logits_do_not_depend_on_the_number_of_output_rows)
{
    for (size_t output_count = 1; output_count < COUNT; output_count += 9) {
        moe_rewind(session, 0);
        check_from(0, output_count);
    }
}

TEST(a_rewound_sequence_ignores_what_followed_it)
{
    moe_rewind(session, 9);
    assert_ok(moe_evaluate(session, &(struct moe_request){tokens, COUNT - 9}, &failure), failure);
    moe_rewind(session, 9);
    check_from(9, COUNT - 9);
}

static bool refuse_row(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)logits, (void)index, (void)user;
    return moe_fail(error, "refused");
}

TEST(a_failed_request_leaves_the_sequence_as_it_was)
{
    moe_rewind(session, 5);
    assert_false(
        moe_evaluate(session, &(struct moe_request){tokens, 60, 60, refuse_row}, &failure));
    assert_string_equal(failure.message, "refused");
    assert_false(moe_evaluate(session, &(struct moe_request){tokens, COUNT}, &failure));
    assert_non_null(strstr(failure.message, "205 tokens"));
    moe_set_interrupted(true);
    assert_false(moe_evaluate(session, &(struct moe_request){tokens, 60, 1}, &failure));
    moe_set_interrupted(false);
    assert_string_equal(failure.message, "interrupted");
    check_from(5, COUNT - 5);
}

TEST(a_sequence_can_be_wound_back_by_any_length)
{
    for (size_t length = COUNT - 1; length > 1; length -= 11) {
        moe_rewind(session, length);
        check_from(length, COUNT - length);
    }
}

static void reopen_with_profile(void)
{
    struct moe_settings settings = moe_settings_defaults();
    settings.options.context = COUNT;
    settings.options.workers = 1;
    settings.profile = true;
    moe_session_close(session);
    assert_ok(session = moe_session_start(model, settings, &failure), failure);
}

/* Evaluates `count` tokens from `first` on, and checks the last one's logits. Returns the rows that
 * the runtime computed. */
static size_t rows_for(size_t first, size_t count)
{
    static float actual[COUNT][VOCABULARY];
    moe_rewind(session, first);
    const struct moe_request request = {.tokens = tokens + first,
                                        .count = count,
                                        .logit_count = count > 0,
                                        .on_logits = keep_row,
                                        .user = actual};
    assert_ok(moe_evaluate(session, &request, &failure), failure);
    if (count > 0)
        assert_memory_equal(actual[count - 1], expected[first + count - 1], sizeof actual[0]);
    size_t rows = 0;
    for (int phase = 0; phase < MOE_PHASES; phase++) {
        struct moe_profile profile;
        assert_ok(moe_engine_take_profile(moe_session_engine(session), phase, &profile, &failure),
                  failure);
        rows += profile.tokens;
    }
    return rows;
}

TEST(each_token_takes_one_row)
{
    reopen_with_profile();
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(rows_for(i, 1), 1);
    assert_int_equal(rows_for(COUNT, 0), 0);
    assert_int_equal(rows_for(0, 150), 150); /* though the cache has these very tokens */
    assert_int_equal(rows_for(150, 1), 1);
}

/* As a caller's own speculation does: five tokens, of which two are kept. */
TEST(a_short_rewind_costs_no_row_or_with_recurrent_state_goes_back_to_a_checkpoint)
{
    bool recurrent = moe_session_engine(session)->model->network.state_kinds[MOE_RECURRENT];
    reopen_with_profile();
    rows_for(0, 40);
    for (size_t i = 40; i + 5 <= COUNT; i += 2)
        assert_in_range(rows_for(i, 5), 5, 5 + (recurrent ? 2 * MOE_PAGE_SIZE : 0));
    assert_true(rows_for(100, 0) > 0); /* an empty request catches up */
    assert_int_equal(rows_for(100, 1), 1);
}

TEST(a_second_session_is_refused)
{
    const struct moe_session_options options = moe_session_defaults();
    assert_null(moe_session_open(model, &options, &failure));
    assert_non_null(strstr(failure.message, "already open"));
    moe_rewind(session, COUNT - 1);
    check_from(COUNT - 1, 1);
}

static size_t count_paths(const char *pattern)
{
    glob_t found;
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

TEST(opening_and_closing_leaves_nothing_behind)
{
    size_t files = 0, threads = 0, heap = 0;
    for (int i = 0; i < 12; i++) {
        assert_int_equal(open_plain(NULL), 0);
        close_session(NULL);
        if (i == 1) {
            files = count_paths("/proc/self/fd/*");
            threads = count_paths("/proc/self/task/*");
            heap = mallinfo2().uordblks;
        }
    }
    assert_int_equal(count_paths("/proc/self/fd/*"), files);
    assert_in_range(count_paths("/proc/self/task/*"), 1, threads);
    assert_in_range(mallinfo2().uordblks, 0, heap + (256 << 10));
}

static int count_running_threads(void)
{
    glob_t found;
    int count = 0;
    assert_int_equal(glob("/proc/self/task/*/stat", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char line[256] = "";
        FILE *file = fopen(found.gl_pathv[i], "r");
        count += file && fgets(line, sizeof line, file) && strstr(line, ") R ");
        if (file)
            fclose(file);
    }
    globfree(&found);
    return count;
}

/* A worker that spins is always runnable. */
TEST(the_workers_sleep_between_requests)
{
    for (int tries = 0; count_running_threads() > 1; tries++) {
        assert_true(tries < 3000);
        usleep(10000);
    }
    moe_rewind(session, COUNT - 1);
    check_from(COUNT - 1, 1);
}

TEST(ten_thousand_decode_steps_leave_the_heap_flat)
{
    size_t heap = 0;
    for (int step = 0; step < 10000; step++) {
        int32_t best;
        moe_rewind(session, step % 16);
        struct moe_request request = {
            .tokens = tokens + step % COUNT, .count = 1, .logit_count = 1, .best = &best};
        assert_ok(moe_evaluate(session, &request, &failure), failure);
        heap = step == 500 ? mallinfo2().uordblks : heap;
    }
    assert_in_range(mallinfo2().uordblks, 0, heap + (64 << 10));
}

static void a_name_left_out_is_refused(void **state)
{
    (void)state;
    assert_false(moe_graph_check(NULL, &failure));
    assert_false(moe_synth(&(struct moe_synth_options){0}, stdout, &failure));
    assert_true(failure.usage);
}

TEST(logits_that_cannot_be_given_are_refused)
{
    int32_t best;
    moe_rewind(session, 5);
    assert_false(moe_evaluate(session, &(struct moe_request){tokens, 2, 3}, &failure));
    assert_non_null(strstr(failure.message, "3 of 2 tokens"));
    assert_false(moe_evaluate(session, &(struct moe_request){tokens, 2, .best = &best}, &failure));
    assert_non_null(strstr(failure.message, "the best token"));
    check_from(5, 1);
}

#define WITH_MODEL(test, kind)                                                                     \
    {                                                                                              \
#kind " " #test, test, open_##kind, close_session                                          \
    }
#define WITH_EACH_MODEL(test)                                                                      \
    WITH_MODEL(test, plain), WITH_MODEL(test, windowed), WITH_MODEL(test, recurrent)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_EACH_MODEL(logits_do_not_depend_on_the_number_of_output_rows),
        WITH_EACH_MODEL(a_rewound_sequence_ignores_what_followed_it),
        WITH_EACH_MODEL(a_failed_request_leaves_the_sequence_as_it_was),
        WITH_EACH_MODEL(a_sequence_can_be_wound_back_by_any_length),
        WITH_EACH_MODEL(each_token_takes_one_row),
        WITH_EACH_MODEL(
            a_short_rewind_costs_no_row_or_with_recurrent_state_goes_back_to_a_checkpoint),
        WITH_EACH_MODEL(a_second_session_is_refused),
        cmocka_unit_test(a_name_left_out_is_refused),
        cmocka_unit_test(opening_and_closing_leaves_nothing_behind),
        cmocka_unit_test_setup_teardown(the_workers_sleep_between_requests, open_plain,
                                        close_session),
        cmocka_unit_test_setup_teardown(ten_thousand_decode_steps_leave_the_heap_flat, open_plain,
                                        close_session),
        cmocka_unit_test_setup_teardown(logits_that_cannot_be_given_are_refused, open_plain,
                                        close_session),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
