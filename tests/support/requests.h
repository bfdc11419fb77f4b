/* A queue and its requests, with no model: what the tests of src/generate share. */
#pragma once

#include "generate/queue.h"
#include "tests/support/testing.h"

enum { MOST_REQUESTS = 16, LONGEST = 4096 };

static struct moe_arena arena;
static struct moe_queue queue;
static struct moe_request_state requests[MOST_REQUESTS];
static struct moe_scheduled_segment segments[MOST_REQUESTS];
static struct moe_scheduled_batch scheduled = {.segments = segments};
static struct moe_error failure;

static inline void open_queue(int pages, int parallel)
{
    struct moe_state_demand demand = {.kinds = {[MOE_PAGED] = true},
                                      .window = 0,
                                      .context = pages * MOE_PAGE_SIZE,
                                      .sequences = parallel};
    assert_ok(
        moe_queue_init(&queue, moe_state_layout_for(demand), parallel, true, &arena, &failure),
        failure);
}

static inline int close_queue(void **state)
{
    (void)state;
    for (int i = 0; i < queue.arrivals; i++)
        moe_sequence_free(&requests[i].sequence);
    moe_arena_free(&arena);
    return 0;
}

/* Prompts of one `text` begin alike. */
static inline struct moe_request_state *arrive(int text, int prompt, int max_tokens)
{
    struct moe_request_state *request = &requests[queue.arrivals];
    *request = (struct moe_request_state){.first_logits = prompt - 1, .max_tokens = max_tokens};
    assert_ok(moe_sequence_init(&request->sequence, LONGEST, &failure), failure);
    for (int i = 0; i < prompt; i++)
        assert_ok(moe_tokens_add(&request->sequence.tokens, text * LONGEST + i, &failure), failure);
    moe_queue_add(&queue, request);
    moe_queue_admit(&queue);
    return request;
}

/* As "request:rows", with a "+" and any output rows. */
static inline const char *scheduled_text(void)
{
    static char text[256];
    FILE *out = fmemopen(memset(text, 0, sizeof text), sizeof text, "w");
    for (int i = 0; i < scheduled.count; i++) {
        fprintf(out, "%s%d:%d", i ? " " : "", segments[i].request->number, segments[i].rows);
        if (segments[i].output_count)
            fprintf(out, "+%d", segments[i].output_count);
    }
    fclose(out);
    return text;
}

#define QUEUE_TEST(name) cmocka_unit_test_teardown(name, close_queue)
