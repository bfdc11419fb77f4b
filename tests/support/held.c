/* Linked into moe-sched-held, whose tasks wait for what a test names in the environment. held.py
 * is the other side. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "runtime/cpu/ranges.h"
#include "tests/support/hooks.h"

static const char *hold_path, *stage_to_help;
static bool awaits_host;

/* ---- MOE_TEST_HOLD: a file that names the position at which batches stand still ---- */

static int held_position(void)
{
    char text[16] = "";
    int file = open(hold_path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return INT_MAX;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 ? (int)strtol(text, NULL, 10) : INT_MAX;
}

static void report_arrival(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.reached", hold_path);
    close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

/* Like a stage that has no end, a held task stops when its batch is abandoned or interrupted. */
static void hold(const struct moe_call *call)
{
    const struct moe_batch *batch = moe_buffer_set_batch(call->set);
    int last = 0;
    for (int row = 0; row < batch->count; row++)
        last = moe_max(last, batch->rows[row].position);
    if (last < held_position())
        return;
    report_arrival();
    AWAIT(last < held_position() || call->set->failed || moe_interrupted());
}

/* ---- MOE_TEST_AWAIT_HELPER: a stage whose first shared loop waits for a helper ---- */

static _Thread_local bool is_in_that_stage;
static _Atomic(struct moe_range *) first_loop;
static atomic_bool was_helped;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(moe_ranges_deal) __real_moe_ranges_deal, __wrap_moe_ranges_deal;
__typeof__(moe_ranges_take) __real_moe_ranges_take, __wrap_moe_ranges_take;

static _Thread_local bool leads_first_loop;

void __wrap_moe_ranges_deal(const struct moe_member *member, int tiles)
{
    struct moe_range *none = NULL;
    leads_first_loop =
        is_in_that_stage && atomic_compare_exchange_strong(&first_loop, &none, member->ranges);
    __real_moe_ranges_deal(member, tiles);
}

int __wrap_moe_ranges_take(const struct moe_member *member)
{
    AWAIT(!leads_first_loop || was_helped);
    int tile = __real_moe_ranges_take(member);
    if (tile >= 0 && member->ranges == first_loop)
        was_helped = true;
    return tile;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void wait_as_told(const struct moe_call *call)
{
    is_in_that_stage =
        stage_to_help && strcmp(moe_call_node(call)->source->name->text, stage_to_help) == 0;
    AWAIT(!awaits_host || host_is_asleep);
    if (hold_path)
        hold(call);
}

__attribute__((constructor)) static void read_environment(void)
{
    hold_path = getenv("MOE_TEST_HOLD");
    stage_to_help = getenv("MOE_TEST_AWAIT_HELPER");
    awaits_host = getenv("MOE_TEST_AWAIT_HOST") != NULL;
    before_task = wait_as_told;
}
