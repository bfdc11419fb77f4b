/* Who has pages, who waits, and who is preempted. */
#include "tests/support/requests.h"

static const char *begin(enum moe_phase phase)
{
    moe_queue_admit(&queue);
    moe_queue_schedule(
        &queue, (struct moe_batch_room){.phase = phase, .rows = 512, .outputs = 16, .groups = 1},
        &scheduled);
    return scheduled_text();
}

static void end(struct moe_scheduled_segment segment)
{
    struct moe_request_state *request = segment.request;
    moe_sequence_commit(&queue.store, &request->sequence, segment.rows);
    if (segment.output_count) {
        assert_true(moe_tokens_add(&request->sequence.tokens, -1, &failure));
        request->first_logits++;
        request->phase = MOE_DECODE;
        request->finish =
            ++request->generated == request->max_tokens ? MOE_FINISH_LENGTH : MOE_UNFINISHED;
    }
    request->batches--;
    moe_queue_review(&queue, request);
}

static const char *run(enum moe_phase phase)
{
    const char *text = begin(phase);
    for (int i = 0; i < scheduled.count; i++)
        end(segments[i]);
    return text;
}

TEST(requests_wait_in_order_while_too_many_run_or_pages_are_short)
{
    open_queue(4, 2);
    arrive(0, 130, 1);
    assert_int_equal(arrive(1, 100, 1)->status, MOE_WAITING);
    assert_int_equal(arrive(2, 5, 1)->status, MOE_WAITING); /* it would fit, but is not first */
    assert_int_equal(arrive(3, 5, 1)->status, MOE_WAITING);
    assert_string_equal(run(MOE_PREFILL), "0:130+1");
    assert_string_equal(run(MOE_PREFILL), "1:100+1 2:5+1");
    assert_string_equal(run(MOE_PREFILL), "3:5+1");
}

TEST(a_page_stays_spare_for_each_reply_that_will_grow)
{
    open_queue(3, 4);
    arrive(0, 60, 100);
    assert_int_equal(arrive(1, 60, 100)->status, MOE_WAITING);
    close_queue(NULL);
    open_queue(3, 4);
    arrive(0, 60, 100);
    assert_int_equal(arrive(1, 60, 5)->status, MOE_ADMITTED);
}

TEST(the_youngest_is_preempted_and_computes_again_only_what_was_evicted)
{
    open_queue(4, 2);
    arrive(0, 64, 129);
    arrive(1, 64, 129);
    run(MOE_PREFILL);
    for (int i = 0; i < MOE_PAGE_SIZE; i++)
        assert_string_equal(run(MOE_DECODE), "0:1+1 1:1+1");
    for (int i = 0; i < MOE_PAGE_SIZE; i++)
        assert_string_equal(run(MOE_DECODE), "0:1+1");
    assert_int_equal(queue.preemptions, 1);
    assert_int_equal(requests[0].finish, MOE_FINISH_LENGTH);
    assert_string_equal(run(MOE_PREFILL), "1:65+1");
    assert_int_equal(requests[1].cached, 0);
    while (!requests[1].finish)
        assert_string_equal(run(MOE_DECODE), "1:1+1");
    assert_int_equal(queue.store.pools[MOE_PAGED].pinned, 0);
}

TEST(pages_are_not_taken_from_a_batch_in_flight)
{
    open_queue(4, 2);
    arrive(0, 64, 200);
    run(MOE_PREFILL);
    arrive(1, 128, 1)->first_logits = 128;
    assert_string_equal(begin(MOE_PREFILL), "1:128");
    struct moe_scheduled_segment chunk = segments[0];
    for (int i = 0; i < MOE_PAGE_SIZE; i++)
        assert_string_equal(run(MOE_DECODE), "0:1+1");
    assert_string_equal(run(MOE_DECODE), "");
    assert_int_equal(requests[1].status, MOE_PREEMPTING);
    end(chunk);
    assert_int_equal(requests[1].status, MOE_WAITING);
    assert_string_equal(run(MOE_DECODE), "0:1+1");
}

TEST(a_preempted_request_goes_on_before_later_arrivals)
{
    open_queue(4, 2);
    arrive(0, 64, 129);
    arrive(1, 64, 129);
    arrive(2, 5, 1);
    run(MOE_PREFILL);
    while (!requests[0].finish)
        run(MOE_DECODE);
    assert_string_equal(run(MOE_PREFILL), "1:65+1 2:5+1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        QUEUE_TEST(requests_wait_in_order_while_too_many_run_or_pages_are_short),
        QUEUE_TEST(a_page_stays_spare_for_each_reply_that_will_grow),
        QUEUE_TEST(the_youngest_is_preempted_and_computes_again_only_what_was_evicted),
        QUEUE_TEST(pages_are_not_taken_from_a_batch_in_flight),
        QUEUE_TEST(a_preempted_request_goes_on_before_later_arrivals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
