/* What the prefix cache shares and evicts, and where checkpoints let a sequence go on. */
#include "state/sequence.h"
#include "tests/support/testing.h"

enum { PAGE = MOE_PAGE_SIZE, CHUNK = 128, LONGEST = 64 * PAGE };

static struct moe_arena arena;
static struct moe_store store;
static struct moe_error failure;
static struct moe_sequence sequences[8];
static int sequence_count;

static void open_store(enum moe_state_kind kind, int pages, bool prefix_cache)
{
    struct moe_state_demand demand = {.kinds = {[MOE_PAGED] = true},
                                      .window = 100,
                                      .context = pages * PAGE,
                                      .sequences = prefix_cache ? 2 : 1,
                                      .chunk_rows = CHUNK,
                                      .chunks = 1,
                                      .prefix_cache = prefix_cache};
    demand.kinds[kind] = true;
    assert_ok(moe_store_init(&store, moe_state_layout_for(demand), prefix_cache, &arena, &failure),
              failure);
}

static int close_store(void **state)
{
    (void)state;
    while (sequence_count > 0)
        moe_sequence_free(&sequences[--sequence_count]);
    moe_arena_free(&arena);
    return 0;
}

/* All sequences begin alike. From `fork` on, its tokens are those of its `branch`. */
static struct moe_sequence *begin(int length, int fork, int branch)
{
    struct moe_sequence *sequence = &sequences[sequence_count++];
    assert_ok(moe_sequence_init(sequence, LONGEST, &failure), failure);
    for (int i = 0; i < length; i++)
        assert_true(moe_tokens_add(&sequence->tokens, i < fork ? 0 : branch, &failure));
    assert_true(moe_sequence_acquire(&store, sequence, length - 1, 0));
    return sequence;
}

static void compute(struct moe_sequence *sequence)
{
    for (int rows; (rows = moe_min(moe_sequence_next_rows(&store, sequence), CHUNK)) > 0;) {
        assert_true(moe_sequence_schedule(&store, sequence, rows));
        moe_sequence_commit(&store, sequence, rows);
    }
}

/* Returns how many of its tokens were cached. */
static int run(int length, int fork, int branch)
{
    struct moe_sequence *sequence = begin(length, fork, branch);
    int cached = sequence->computed;
    compute(sequence);
    moe_sequence_release(&store, sequence);
    moe_sequence_free(&sequences[--sequence_count]);
    return cached;
}

TEST(running_sequences_share_full_pages_and_no_others)
{
    open_store(MOE_PAGED, 8, true);
    struct moe_sequence *first = begin(3 * PAGE + 9, 0, 0);
    compute(first);
    struct moe_sequence *second = begin(3 * PAGE + 20, 0, 0);
    assert_int_equal(second->computed, 3 * PAGE);
    for (int i = 0; i < 4; i++)
        assert_int_equal(first->table[i].of[MOE_PAGED] == second->table[i].of[MOE_PAGED], i < 3);
    assert_int_equal(store.pools[MOE_PAGED].pinned, 5);
}

TEST(equal_blocks_after_different_prefixes_are_not_confused)
{
    open_store(MOE_PAGED, 16, true);
    run(3 * PAGE, PAGE, 1);
    assert_int_equal(run(3 * PAGE, 0, 1), 0);
}

TEST(the_least_recently_used_goes_first_and_from_its_end)
{
    open_store(MOE_PAGED, 7, true);
    run(2 * PAGE, 0, 1);
    run(3 * PAGE, 0, 2);
    assert_int_equal(run(2 * PAGE + 1, 0, 1), 2 * PAGE);
    run(3 * PAGE, 0, 3);
    assert_int_equal(begin(2 * PAGE + 2, 0, 1)->computed, 2 * PAGE + 1);
    assert_int_equal(begin(3 * PAGE + 1, 0, 2)->computed, PAGE);
}

TEST(a_sequence_outlives_the_eviction_of_a_copy_of_its_first_block)
{
    open_store(MOE_PAGED, 4, true);
    struct moe_sequence *long_one = begin(3 * PAGE, 0, 0);
    compute(long_one);
    assert_int_equal(run(PAGE, 0, 0),
                     0); /* the last token is an output row, so its page is copied */
    run(PAGE, 0, 1);
    moe_sequence_release(&store, long_one);
    assert_int_equal(run(3 * PAGE + 1, 0, 0), 3 * PAGE);
}

TEST(memory_is_touched_only_as_it_is_needed)
{
    open_store(MOE_PAGED, 64, false);
    for (int i = 0; i < 5; i++)
        run(3 * PAGE, 0, i);
    assert_int_equal(store.pools[MOE_PAGED].touched, 3);
}

static void check_checkpoints(enum moe_state_kind kind)
{
    open_store(kind, 64, true);
    assert_true(store.layout.pages[kind] < 40);
    assert_int_equal(run(2000, 0, 0), 0);
    assert_int_equal(run(2100, 0, 0), 2000);    /* the end of a sequence */
    assert_int_equal(run(2100, 2090, 1), 2048); /* near the end of a prompt */
    assert_int_equal(run(1000, 700, 1), MOE_CHECKPOINT_INTERVAL);
    assert_int_equal(run(1000, 700, 2), 640); /* where those parted */
    assert_int_equal(store.pools[kind].pinned, 0);
}

TEST(a_window_goes_on_from_checkpoints)
{
    check_checkpoints(MOE_WINDOWED);
}

TEST(a_recurrence_goes_on_from_checkpoints)
{
    check_checkpoints(MOE_RECURRENT);
}

TEST(an_edit_anywhere_in_a_long_prompt_goes_back_less_than_512_tokens)
{
    for (int edit = 3999; edit > 0; edit -= 67) {
        open_store(edit % 2 ? MOE_RECURRENT : MOE_WINDOWED, 128, true);
        assert_int_equal(run(4000, 0, 0), 0);
        assert_in_range(run(4000, edit, 1), moe_max(edit - 511, 0), edit);
        close_store(NULL);
    }
}

TEST(chunks_in_flight_share_their_windows_pages_as_a_ring)
{
    open_store(MOE_WINDOWED, 64, false);
    struct moe_sequence *sequence = begin(30 * CHUNK, 0, 0);
    for (int chunk = 0; chunk < 30; chunk++)
        assert_true(moe_sequence_schedule(&store, sequence, CHUNK));
    assert_in_range(store.pools[MOE_WINDOWED].pinned, 1, moe_blocks_for(100 + CHUNK) + 1);
}

TEST(recurrent_state_that_a_failed_segment_may_have_written_is_not_kept)
{
    open_store(MOE_RECURRENT, 16, true);
    struct moe_sequence *sequence = begin(100, 0, 0);
    compute(sequence);
    assert_true(moe_tokens_add(&sequence->tokens, 0, &failure));
    assert_true(moe_sequence_schedule(&store, sequence, 1));
    moe_sequence_release(&store, sequence);
    assert_int_equal(run(110, 0, 0), PAGE);
}

TEST(a_prompt_whose_window_went_round_the_ring_is_not_resumed_after_a_failure)
{
    open_store(MOE_WINDOWED, 64, true);
    struct moe_sequence *sequence = begin(6 * CHUNK, 0, 0);
    for (int chunk = 0; chunk < 6; chunk++)
        assert_true(moe_sequence_schedule(&store, sequence, CHUNK));
    moe_sequence_commit(&store, sequence, CHUNK);
    moe_sequence_release(&store, sequence);
    assert_int_equal(run(CHUNK + 1, 0, 0), 0);
}

/* Runs the first `length` of the same tokens, with `overwrites`. Returns how many were cached. */
static int run_again(struct moe_sequence *sequence, int length)
{
    sequence->overwrites = true;
    sequence->tokens.count = length;
    assert_true(moe_sequence_acquire(&store, sequence, length - 1, 0));
    int cached = sequence->computed;
    compute(sequence);
    moe_sequence_release(&store, sequence);
    return cached;
}

TEST(only_a_sequence_that_overwrites_goes_on_from_within_a_block_and_never_from_a_summary)
{
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++) {
        open_store(kind, 64, true);
        struct moe_sequence *sequence = begin(3 * PAGE + 40, 0, 0);
        compute(sequence);
        moe_sequence_release(&store, sequence);
        assert_int_equal(run(3 * PAGE + 30, 3 * PAGE, 1), 3 * PAGE);
        assert_int_equal(run(3 * PAGE + 30, 3 * PAGE + 25, 2), 3 * PAGE);
        assert_int_equal(run_again(sequence, 3 * PAGE + 21),
                         3 * PAGE + (kind == MOE_RECURRENT ? 0 : 20));
        assert_int_equal(run_again(sequence, 3 * PAGE - 9),
                         kind == MOE_RECURRENT ? 0 : 3 * PAGE - 10);
        close_store(NULL);
    }
}

TEST(a_lone_sequence_with_a_window_can_always_go_back_by_a_chunk)
{
    enum { LARGE_CHUNK = 1024, PROMPT = 2000 };
    const struct moe_state_demand demand = {.kinds = {[MOE_PAGED] = true, [MOE_WINDOWED] = true},
                                            .window = 100,
                                            .context = LONGEST,
                                            .sequences = 1,
                                            .chunk_rows = LARGE_CHUNK,
                                            .chunks = 1};
    for (int end = PROMPT; end < LONGEST; end += 97) {
        assert_true(moe_store_init(&store, moe_state_layout_for(demand), true, &arena, &failure));
        struct moe_sequence *sequence = begin(end, 0, 0);
        moe_sequence_release(&store, sequence);
        run_again(sequence, PROMPT);
        for (int length = PROMPT + 1; length <= end; length++)
            assert_int_equal(run_again(sequence, length), length - 1);
        assert_int_equal(run_again(sequence, end - LARGE_CHUNK + 1), end - LARGE_CHUNK);
        close_store(NULL);
    }
}

TEST(the_store_is_idle_only_while_every_page_is_free_or_cached)
{
    open_store(MOE_WINDOWED, 16, true);
    struct moe_sequence *sequence = begin(5 * PAGE, 0, 0);
    compute(sequence);
    assert_false(moe_store_is_idle(&store));
    moe_sequence_release(&store, sequence);
    assert_true(moe_store_is_idle(&store));
    moe_store_take(&store, MOE_WINDOWED);
    assert_false(moe_store_is_idle(&store));
}

TEST(pages_that_a_running_sequence_shares_need_no_room)
{
    open_store(MOE_PAGED, 4, true);
    compute(begin(3 * PAGE, 0, 0));
    assert_int_equal(begin(3 * PAGE + 1, 0, 0)->computed, 3 * PAGE);
}

TEST(only_one_sequence_continues_a_page_that_is_not_full)
{
    open_store(MOE_PAGED, 8, true);
    run(PAGE + 9, 0, 0);
    assert_int_equal(begin(PAGE + 20, PAGE + 9, 1)->computed, PAGE + 9);
    assert_int_equal(begin(PAGE + 20, PAGE + 9, 2)->computed, PAGE);
}

/* An index of one block has one bucket, so no hash tells these keys apart. */
TEST(every_part_of_a_key_is_compared)
{
    struct moe_prefixes *index = moe_prefixes_make(1, &arena, &failure);
    const struct moe_block_key key = {.tokens = (int32_t[]){1, 2}, .length = 2};
    struct moe_block_key others[] = {key, key, key, key};
    others[0].prefix++;
    others[1].tokens = (int32_t[]){1, 3};
    others[2].length--;
    others[3].salt.bytes[sizeof key.salt.bytes - 1]++;
    moe_prefixes_add(index, 0, key);
    assert_int_equal(moe_prefixes_find(index, key, false), 0);
    for (int i = 0; i < MOE_COUNT(others); i++)
        assert_int_equal(moe_prefixes_find(index, others[i], false), MOE_NO_BLOCK);
}

#define STORE_TEST(name) cmocka_unit_test_teardown(name, close_store)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(running_sequences_share_full_pages_and_no_others),
        STORE_TEST(equal_blocks_after_different_prefixes_are_not_confused),
        STORE_TEST(the_least_recently_used_goes_first_and_from_its_end),
        STORE_TEST(a_sequence_outlives_the_eviction_of_a_copy_of_its_first_block),
        STORE_TEST(memory_is_touched_only_as_it_is_needed),
        STORE_TEST(a_window_goes_on_from_checkpoints),
        STORE_TEST(a_recurrence_goes_on_from_checkpoints),
        STORE_TEST(an_edit_anywhere_in_a_long_prompt_goes_back_less_than_512_tokens),
        STORE_TEST(chunks_in_flight_share_their_windows_pages_as_a_ring),
        STORE_TEST(recurrent_state_that_a_failed_segment_may_have_written_is_not_kept),
        STORE_TEST(a_prompt_whose_window_went_round_the_ring_is_not_resumed_after_a_failure),
        STORE_TEST(
            only_a_sequence_that_overwrites_goes_on_from_within_a_block_and_never_from_a_summary),
        STORE_TEST(a_lone_sequence_with_a_window_can_always_go_back_by_a_chunk),
        STORE_TEST(the_store_is_idle_only_while_every_page_is_free_or_cached),
        STORE_TEST(pages_that_a_running_sequence_shares_need_no_room),
        STORE_TEST(only_one_sequence_continues_a_page_that_is_not_full),
        STORE_TEST(every_part_of_a_key_is_compared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
