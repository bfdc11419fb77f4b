/* Paging where the system refuses io_uring or direct reads, and where a read fails. The linker
 * sends the engine's calls through this file. */
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <sys/mman.h>
#include <unistd.h>

#include "disk/reader.h"
#include "engine/engine.h"
#include "tests/support/testing.h"

enum { TOKENS = 48, VOCABULARY_ROOM = 1 << 12, SHORT_MEMORY = 2500 << 10 };

static struct refusals {
    bool ring, direct;
} refuses;

static struct moe_source source; /* the last that was opened */
static struct moe_error failure;
static struct moe_model *model;
static struct moe_session *session;
static float expected[VOCABULARY_ROOM], ours[VOCABULARY_ROOM];

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(io_uring_queue_init) __real_io_uring_queue_init, __wrap_io_uring_queue_init;
__typeof__(moe_source_open) __real_moe_source_open, __wrap_moe_source_open;
int __wrap_open(const char *path, int flags, mode_t mode);

int __wrap_io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
    return refuses.ring ? -EPERM : __real_io_uring_queue_init(entries, ring, flags);
}

int __wrap_open(const char *path, int flags, mode_t mode)
{
    errno = EINVAL;
    return refuses.direct && flags & O_DIRECT ? -1 : openat(AT_FDCWD, path, flags, mode);
}

__typeof__(__wrap_open) __wrap_open64 __attribute__((alias("__wrap_open")));

bool __wrap_moe_source_open(struct moe_source *opened, int descriptor, struct moe_error *error)
{
    bool ok = __real_moe_source_open(opened, descriptor, error);
    source = *opened;
    return ok;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static bool keep_row(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)index, (void)error;
    memcpy(user, logits, moe_model_info(model)->vocabulary * sizeof *logits);
    return true;
}

/* Each seed has its own tokens, so that the prefix cache spares none. */
static bool evaluate(int seed, float *logits)
{
    int32_t tokens[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        tokens[i] = 30 + seed + 5 * i;
    moe_rewind(session, 0);
    struct moe_request request = {
        .tokens = tokens, .count = TOKENS, .logit_count = 1, .on_logits = keep_row, .user = logits};
    return moe_evaluate(session, &request, &failure);
}

static void open_session(size_t host_memory)
{
    struct moe_session_options options = moe_session_defaults();
    options.device = MOE_DEVICE_CPU;
    options.context = TOKENS;
    options.host_memory = host_memory;
    moe_session_close(session);
    assert_ok(session = moe_session_open(model, &options, &failure), failure);
    assert_int_equal(moe_session_engine(session)->config->memory.slots > 0, host_memory > 0);
}

static int open_model(void **state)
{
    (void)state;
    assert_ok(model = moe_model_open(&(struct moe_model_options){.path = DEMO_MODEL}, &failure),
              failure);
    assert_in_range(moe_model_info(model)->vocabulary, 1, VOCABULARY_ROOM);
    open_session(0);
    return !evaluate(0, expected);
}

static int close_all(void **state)
{
    (void)state;
    moe_session_close(session);
    moe_model_close(model);
    return 0;
}

static void check_bits(void)
{
    memset(ours, 0, sizeof ours);
    assert_ok(evaluate(0, ours), failure);
    assert_memory_equal(ours, expected, sizeof ours);
}

TEST(every_way_of_reading_gives_the_same_bits)
{
    for (int way = 0; way < 4; way++) {
        refuses = (struct refusals){.ring = way & 1, .direct = way & 2};
        open_session(SHORT_MEMORY);
        assert_false(refuses.direct && source.is_direct);
        check_bits();
    }
}

/* Puts another file in the model's place for one request, and closes it. */
static void check_failure(int other, const char *cause)
{
    open_session(SHORT_MEMORY);
    int own = dup(source.descriptor);
    dup2(other, source.descriptor);
    assert_false(evaluate(1, ours));
    assert_non_null(strstr(failure.message, "cannot read an expert"));
    assert_non_null(strstr(failure.message, cause));
    dup2(own, source.descriptor);
    close(own);
    close(other);
    check_bits();
}

TEST(a_read_that_fails_or_falls_short_fails_its_request_and_no_later_one)
{
    for (int way = 0; way < 2; way++) {
        refuses = (struct refusals){.ring = way};
        check_failure(open(".", O_RDONLY), "Is a directory");
        int short_file = memfd_create("short", 0);
        assert_int_equal(ftruncate(short_file, (off_t)moe_file_bytes(model->file) / 2), 0);
        check_failure(short_file, "the file ends before");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_of_reading_gives_the_same_bits),
        cmocka_unit_test(a_read_that_fails_or_falls_short_fails_its_request_and_no_later_one),
    };
    return cmocka_run_group_tests(tests, open_model, close_all);
}
