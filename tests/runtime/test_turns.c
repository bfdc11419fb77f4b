/* How prompts and replies share one worker. Each task moves a made-up clock on by its arithmetic.
 */
#include "tests/support/timed_engine.h"

enum { MOST_PROMPTS = 3, PROMPT = 200, SHORT_PROMPT = 2, REPLY = 500, ARRIVAL = 3 };

/* The worker writes this, and a test reads it once the engine has closed. */
static struct seen {
    int64_t prompt_time, first_chunk, last_chunk, last_short_chunk;
    int most_rows;
} seen;

static struct moe_generation *prompts[MOST_PROMPTS], *latecomer;
static int prompt_count;

static void take_time(const struct moe_call *call)
{
    const struct moe_batch *batch = moe_buffer_set_batch(call->set);
    const struct moe_node *nodes = call->set->plan->network->nodes;
    double multiply_adds = 0;
    for (int i = call->run->first; i < call->run->end; i++)
        multiply_adds += moe_node_rows(&nodes[i], batch->count, batch->output_count) *
                         nodes[i].source->op->cost(&nodes[i].stage, call->position);
    int64_t nanoseconds = 1 + (int64_t)(multiply_adds / 20), start = made_up_time;
    made_up_time += nanoseconds;
    if (batch->count == SHORT_PROMPT)
        seen.last_short_chunk = made_up_time;
    if (batch->count <= SHORT_PROMPT)
        return;
    if (!seen.first_chunk) {
        seen.first_chunk = start;
        if (latecomer)
            submit(latecomer);
    }
    seen.last_chunk = made_up_time;
    seen.prompt_time += nanoseconds;
    seen.most_rows = moe_max(seen.most_rows, batch->count);
}

static bool bring_prompts(const float *logits, size_t position, void *user, struct moe_error *error)
{
    (void)logits, (void)user;
    return position != ARRIVAL || moe_submit(prompts, prompt_count, error);
}

/* Prompts arrive during a reply, and any short one once the first chunk has begun. */
static void run(int batch_size, int count, bool with_short_prompt)
{
    struct moe_session_options options = cpu_options(1);
    options.batch_size = batch_size;
    seen = (struct seen){0};
    start_engine(options, 2 + MOST_PROMPTS, take_time);
    for (prompt_count = 0; prompt_count < count; prompt_count++)
        prompts[prompt_count] = make(1 + prompt_count, PROMPT, 0, NULL);
    latecomer = with_short_prompt ? make(9, SHORT_PROMPT, 0, NULL) : NULL;
    finish(submit(make(0, 1, REPLY, bring_prompts)));
    for (int i = 0; i < count; i++)
        finish(prompts[i]);
    if (latecomer)
        finish(latecomer);
    close_engine();
}

static double share_of_prompts(void)
{
    return (double)seen.prompt_time / (double)(seen.last_chunk - seen.first_chunk);
}

TEST(each_waiting_prompt_earns_one_and_a_half_steps)
{
    run(1024, 1, false);
    assert_near(share_of_prompts(), 1.5 / 2.5, 0.05);
    run(1024, 3, false);
    assert_near(share_of_prompts(), 4.5 / 5.5, 0.05);
}

TEST(slow_chunks_are_made_shorter_unless_their_size_was_given)
{
    run(MOE_AUTO, 1, false);
    assert_int_equal(seen.most_rows, 128);
    run(512, 1, false);
    assert_int_equal(seen.most_rows, PROMPT);
}

TEST(a_short_prompt_passes_a_chunk_that_has_begun)
{
    run(512, 1, true);
    assert_in_range(seen.last_short_chunk, seen.first_chunk, seen.last_chunk);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_waiting_prompt_earns_one_and_a_half_steps),
        cmocka_unit_test(slow_chunks_are_made_shorter_unless_their_size_was_given),
        cmocka_unit_test(a_short_prompt_passes_a_chunk_that_has_begun),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
