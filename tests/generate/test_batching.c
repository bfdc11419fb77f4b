/* Which rows go in the next batch. */
#include "tests/support/requests.h"

static const struct moe_batch_room chunk = {.phase = MOE_PREFILL, .rows = 100, .outputs = 4},
                                   step = {
                                       .phase = MOE_DECODE, .rows = 16, .outputs = 16, .groups = 1};

static const char *choose(struct moe_batch_room room)
{
    moe_choose_batch(&scheduled, &queue.running, &queue.store, room);
    return scheduled_text();
}

TEST(prompts_fill_a_chunk_oldest_first_and_choosing_changes_nothing)
{
    open_queue(64, 8);
    arrive(0, 70, 1);
    arrive(1, 300, 1);
    arrive(2, 300, 1);
    assert_string_equal(choose(chunk), "0:70+1 1:30");
    assert_string_equal(choose(chunk), "0:70+1 1:30");
    assert_string_equal(choose(step), "");
}

TEST(short_prompts_pass_a_long_one_but_leave_it_half_the_chunk)
{
    open_queue(64, 8);
    arrive(0, 1000, 1);
    for (int text = 1; text < 4; text++)
        arrive(text, 20, 1);
    assert_string_equal(choose(chunk), "1:20+1 2:20+1 0:60");
    assert_string_equal(choose((struct moe_batch_room){MOE_PREFILL, 32, 4, .whole_prompts = true}),
                        "1:20+1");
}

TEST(a_segment_ends_where_the_room_for_logits_does)
{
    open_queue(64, 8);
    arrive(0, 90, 1)->first_logits = 60;
    arrive(1, 80, 1);
    assert_string_equal(choose(chunk), "0:64+4 1:36");
}

TEST(replies_go_in_equal_groups_and_without_those_that_cannot_step)
{
    open_queue(64, 8);
    for (int text = 0; text < 5; text++)
        arrive(text, 1, 9);
    struct moe_batch_room half = step;
    half.groups = 2;
    assert_string_equal(choose(half), "0:1+1 1:1+1 2:1+1");
    requests[0].sequence.scheduled = 1;
    requests[1].finish = MOE_FINISH_CANCELLED;
    requests[4].status = MOE_PREEMPTING;
    assert_string_equal(choose(step), "2:1+1 3:1+1");
}

TEST(replies_ride_only_with_a_prompt)
{
    struct moe_batch_room shared = chunk;
    shared.replies_ride = true;
    open_queue(64, 8);
    arrive(0, 1, 9);
    assert_string_equal(choose(shared), "");
    arrive(1, 300, 1);
    assert_string_equal(choose(shared), "0:1+1 1:99");
    assert_string_equal(choose(chunk), "1:100");
}

TEST(a_prompt_waits_for_pages_that_an_older_one_is_about_to_compute)
{
    open_queue(64, 8);
    arrive(0, 70, 1);
    arrive(0, 80, 1);
    arrive(1, 80, 1);
    assert_string_equal(choose(chunk), "0:70+1 2:30");
}

TEST(a_batch_lists_its_rows_its_output_rows_and_their_pages)
{
    open_queue(64, 8);
    arrive(0, 3, 1);
    arrive(1, 130, 1)->first_logits = 95;
    assert_true(moe_queue_schedule(&queue, chunk, &scheduled));
    struct moe_batch *batch = test_array(&arena, 1, 4096);
    moe_write_batch(&scheduled, MOE_NOT_HEAD, &queue.store, batch);
    assert_memory_equal(batch, ((int32_t[]){100, 3, 2, 3}), sizeof *batch);
    assert_memory_equal(moe_batch_outputs(batch), ((int32_t[]){2, 98, 99}), 3 * sizeof(int32_t));
    assert_memory_equal(&batch->rows[4], ((int32_t[]){1, 1, LONGEST + 1}), sizeof *batch->rows);
    assert_int_equal(moe_batch_segments(batch)[1].first_row, 3);
    assert_int_equal(moe_block_table(batch, 1, MOE_PAGED)[1],
                     requests[1].sequence.table[1].of[MOE_PAGED]);
}

TEST(replies_that_ride_leave_a_prompt_half_the_rows_and_an_output_row)
{
    open_queue(64, 8);
    for (int text = 0; text < 5; text++)
        arrive(text, 1, 9);
    arrive(5, 3, 1);
    struct moe_batch_room few_rows = chunk, few_outputs = chunk;
    few_rows.replies_ride = few_outputs.replies_ride = true;
    few_rows.rows = 4;
    assert_string_equal(choose(few_rows), "0:1+1 1:1+1 5:2");
    assert_string_equal(choose(few_outputs), "0:1+1 1:1+1 2:1+1 5:3+1");
}

TEST(a_prompt_does_not_wait_for_pages_with_another_salt)
{
    open_queue(64, 8);
    arrive(0, 70, 1);
    assert_ok(moe_salt_add(&arrive(0, 80, 1)->sequence.salt, "a", 1, &failure), failure);
    assert_string_equal(choose(chunk), "0:70+1 1:30");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        QUEUE_TEST(prompts_fill_a_chunk_oldest_first_and_choosing_changes_nothing),
        QUEUE_TEST(short_prompts_pass_a_long_one_but_leave_it_half_the_chunk),
        QUEUE_TEST(a_segment_ends_where_the_room_for_logits_does),
        QUEUE_TEST(replies_go_in_equal_groups_and_without_those_that_cannot_step),
        QUEUE_TEST(replies_ride_only_with_a_prompt),
        QUEUE_TEST(a_prompt_waits_for_pages_that_an_older_one_is_about_to_compute),
        QUEUE_TEST(a_batch_lists_its_rows_its_output_rows_and_their_pages),
        QUEUE_TEST(replies_that_ride_leave_a_prompt_half_the_rows_and_an_output_row),
        QUEUE_TEST(a_prompt_does_not_wait_for_pages_with_another_salt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
