/* Sequences over a made-up disk. A page holds a hash of the tokens that it was computed from, and
 * each segment checks the pages that it reads. The disk takes a page as late as it may, so a page
 * that is written before its save is awaited comes back wrong. */
#include "base/table.h"
#include "state/disk.h"
#include "tests/support/testing.h"

enum { PAGE = MOE_PAGE_SIZE, BLOCKS = 24, CHUNK = 100, WINDOW = 150, MOST_ENTRIES = 4096 };

static struct moe_arena arena;
static struct moe_store store;
static struct moe_error failure;
static uint64_t seed;
static uint64_t memory[MOE_STATE_KINDS][BLOCKS][PAGE]; /* for each position; recurrent has one */

static struct {
    struct entry {
        struct moe_saved_page page;
        bool is_pending, is_damaged;
        uint64_t content[PAGE];
    } entries[MOST_ENTRIES];
    int count;
} saved;

static struct entry *find(const struct moe_saved_page *page)
{
    for (struct entry *it = saved.entries; it < saved.entries + saved.count; it++)
        if (it->page.kind == page->kind && it->page.block == page->block &&
            moe_same_salt(&it->page.prefix, &page->prefix))
            return it;
    return NULL;
}

static void finish_save(struct entry *entry)
{
    if (entry->is_pending)
        memcpy(entry->content, memory[entry->page.kind][entry->page.page], sizeof entry->content);
    entry->is_pending = false;
}

static void await_save(struct moe_disk *disk, enum moe_state_kind kind, int page)
{
    (void)disk;
    for (struct entry *it = saved.entries; it < saved.entries + saved.count; it++)
        if (it->page.kind == (int)kind && it->page.page == page)
            finish_save(it);
}

static bool has(struct moe_disk *disk, const struct moe_saved_page *page)
{
    (void)disk;
    return find(page) && !find(page)->is_pending;
}

static bool load(struct moe_disk *disk, const struct moe_saved_page *page)
{
    await_save(disk, page->kind, page->page);
    struct entry *entry = find(page);
    if (!entry->is_damaged)
        memcpy(memory[page->kind][page->page], entry->content, sizeof entry->content);
    return !entry->is_damaged;
}

static void save(struct moe_disk *disk, const struct moe_saved_page *page)
{
    (void)disk;
    struct entry *entry = find(page);
    assert_in_range(saved.count, 0, MOST_ENTRIES - 1);
    if (!entry || entry->is_damaged)
        *(entry ? entry : &saved.entries[saved.count++]) =
            (struct entry){.page = *page, .is_pending = true};
}

/* As a new process, which has the disk of the last. */
static void restart(int kinds)
{
    static struct moe_disk disk = {
        .has = has, .load = load, .save = save, .await_save = await_save};
    for (int i = 0; i < saved.count; i++)
        finish_save(&saved.entries[i]);
    memset(memory, 0, sizeof memory);
    moe_arena_free(&arena);
    struct moe_state_demand demand = {
        .kinds = {true, kinds >> MOE_WINDOWED & 1, kinds >> MOE_RECURRENT & 1},
        .window = WINDOW,
        .context = BLOCKS * PAGE,
        .sequences = 1,
        .chunk_rows = CHUNK,
        .chunks = 1,
        .prefix_cache = true};
    assert_ok(moe_store_init(&store, moe_state_layout_for(demand), true, &arena, &failure),
              failure);
    store.disk = &disk;
}

static int forget_all(void **state)
{
    (void)state;
    saved.count = 0;
    moe_arena_free(&arena);
    return 0;
}

static uint64_t *state_at(const struct moe_sequence *sequence, enum moe_state_kind kind,
                          int position)
{
    int page = sequence->table[position / PAGE].of[kind];
    assert_int_not_equal(page, MOE_NO_PAGE);
    return &memory[kind][page][kind == MOE_RECURRENT ? 0 : position % PAGE];
}

/* `hashes` has the right state of each position. */
static void compute_segment(const struct moe_sequence *sequence, const uint64_t *hashes)
{
    const int start = sequence->computed, end = sequence->scheduled;
    const int reach[] = {[MOE_PAGED] = start, [MOE_WINDOWED] = WINDOW - 1, [MOE_RECURRENT] = 1};
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++) {
        if (!store.layout.pages[kind])
            continue;
        for (int at = moe_max(start - reach[kind], 0); at < start; at++)
            assert_true(*state_at(sequence, kind, at) == hashes[at]);
        for (int at = kind == MOE_RECURRENT ? end - 1 : start; at < end; at++)
            *state_at(sequence, kind, at) = hashes[at];
    }
}

struct prompt {
    int length, fork, branch; /* all begin alike; from `fork` on, the tokens are `branch` */
    uint8_t salt;
    bool overwrites;
};

/* Returns how many of its tokens were not computed. */
static int run(struct prompt prompt)
{
    static uint64_t hashes[BLOCKS * PAGE];
    struct moe_sequence sequence;
    assert_ok(moe_sequence_init(&sequence, BLOCKS * PAGE, &failure), failure);
    sequence.salt.bytes[0] = prompt.salt;
    sequence.overwrites = prompt.overwrites;
    for (int i = 0; i < prompt.length; i++) {
        int32_t token = i < prompt.fork ? 0 : prompt.branch;
        assert_true(moe_tokens_add(&sequence.tokens, token, &failure));
        hashes[i] = moe_hash(i ? hashes[i - 1] : prompt.salt + 1U, &token, sizeof token);
    }
    assert_true(moe_sequence_acquire(&store, &sequence, prompt.length - 1, 0));
    int cached = sequence.computed;
    moe_each_attached_kind (kind, &store)
        for (int i = moe_blocks_for(cached); i < sequence.blocks; i++)
            assert_int_equal(sequence.table[i].of[kind], MOE_NO_PAGE);
    for (int rows; (rows = moe_min(moe_sequence_next_rows(&store, &sequence), CHUNK)) > 0;) {
        assert_true(moe_sequence_schedule(&store, &sequence, rows));
        compute_segment(&sequence, hashes);
        moe_sequence_commit(&store, &sequence, rows);
    }
    moe_sequence_release(&store, &sequence);
    moe_sequence_free(&sequence);
    assert_true(moe_store_is_idle(&store));
    return cached;
}

#define each_mix(kinds)                                                                            \
    for (int(kinds) = 1; (kinds) < 1 << MOE_STATE_KINDS; (kinds) += 2, saved.count = 0)

TEST(a_prompt_comes_back_after_a_restart_but_not_with_another_salt)
{
    each_mix (kinds) {
        restart(kinds);
        assert_int_equal(run((struct prompt){.length = 1000}), 0);
        restart(kinds);
        assert_int_equal(run((struct prompt){.length = 1000}), 960);
        assert_int_equal(run((struct prompt){.length = 1000, .salt = 1}), 0);
    }
}

TEST(a_prompt_comes_back_after_its_eviction)
{
    each_mix (kinds) {
        restart(kinds);
        run((struct prompt){.length = 1000, .branch = 1});
        for (int other = 2; other < 6; other++)
            run((struct prompt){.length = BLOCKS * PAGE, .branch = other});
        assert_int_equal(run((struct prompt){.length = 1000, .branch = 1}), 960);
    }
}

TEST(a_prompt_leaves_a_checkpoint_where_it_parts_from_a_saved_one)
{
    const int expected[] = {0, 512, 704};
    for (int i = 0; i < MOE_COUNT(expected); i++) {
        restart(1 << MOE_RECURRENT);
        assert_int_equal(run((struct prompt){.length = 1000, .fork = 720, .branch = i + 1}),
                         expected[i]);
    }
}

static int below(int limit)
{
    return (int)(moe_random(&seed) % limit);
}

TEST(no_mix_of_prompts_restarts_and_damage_reads_a_wrong_page)
{
    each_mix (kinds) {
        int from_disk = 0;
        for (int round = 0; round < 300; round++) {
            bool restarts = round % 5 == 0;
            if (restarts)
                restart(kinds);
            if (saved.count > 0 && below(2))
                saved.entries[below(saved.count)].is_damaged = true;
            int cached = run((struct prompt){.length = 1 + below(BLOCKS * PAGE),
                                             .fork = 300 * below(4),
                                             .branch = 1 + below(2),
                                             .overwrites = round / 5 % 2});
            from_disk += restarts && cached > 0;
        }
        assert_true(from_disk > 20);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_prompt_comes_back_after_a_restart_but_not_with_another_salt,
                                  forget_all),
        cmocka_unit_test_teardown(a_prompt_comes_back_after_its_eviction, forget_all),
        cmocka_unit_test_teardown(a_prompt_leaves_a_checkpoint_where_it_parts_from_a_saved_one,
                                  forget_all),
        cmocka_unit_test_teardown(no_mix_of_prompts_restarts_and_damage_reads_a_wrong_page,
                                  forget_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
