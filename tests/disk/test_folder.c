/* The folder of cached entries: what it keeps, what it evicts, and what it does when it cannot. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "disk/folder.h"
#include "tests/support/testing.h"

enum { BLOCK = 4096, BYTES = BLOCK - 100, ROOM = 16 }; /* an entry takes a block */

static char parent[PATH_MAX], path[PATH_MAX + 16];
static int parent_lock;
static struct moe_folder folder;
static struct moe_error failure;

static void open_folder(struct moe_folder *own, int entries)
{
    assert_ok(moe_folder_open(own, path, (size_t)(entries + 1) * BLOCK, &failure), failure);
}

static int set_up(void **state)
{
    (void)state;
    parent_lock = moe_make_temporary_folder(".", parent, sizeof parent);
    snprintf(path, sizeof path, "%s/cache", parent);
    open_folder(&folder, ROOM);
    return parent_lock < 0;
}

static int tear_down(void **state)
{
    (void)state;
    moe_folder_close(&folder);
    moe_remove_tree(parent);
    return close(parent_lock);
}

static struct moe_entry entry_of(int number)
{
    return (struct moe_entry){.key = {number}, .bytes = BYTES};
}

/* An entry's bytes are all its number, which is its time too. */
static bool write_to(struct moe_folder *own, int number)
{
    uint8_t data[BYTES];
    struct moe_entry entry = entry_of(number);
    return moe_folder_write(own, &entry, memset(data, number, BYTES),
                            (struct timespec){.tv_sec = number}, &failure);
}

static bool reads(int number)
{
    uint8_t data[BYTES], expected[BYTES];
    struct moe_entry entry = entry_of(number);
    bool found = moe_folder_read(&folder, &entry, data);
    if (found)
        assert_memory_equal(data, memset(expected, number, BYTES), BYTES);
    return found;
}

static const char *file_named(const char *name)
{
    static char file[2 * PATH_MAX];
    snprintf(file, sizeof file, "%s/%s", folder.path, name);
    return file;
}

static const char *file_of(int number)
{
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%02x%062d.page", number, 0);
    return file_named(name);
}

static void overwrite(const char *file, off_t at, const char *text)
{
    int descriptor = open(file, O_WRONLY | O_CREAT, 0600);
    assert_int_equal(pwrite(descriptor, text, strlen(text), at), strlen(text));
    close(descriptor);
}

static size_t count_entries(void)
{
    glob_t found = {0};
    glob(file_named("*.page"), 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static mode_t mode_of(const char *file)
{
    struct stat status;
    assert_int_equal(stat(file, &status), 0);
    return status.st_mode & ALLPERMS;
}

TEST(an_entry_comes_back_and_only_its_owner_can_read_it)
{
    assert_false(reads(1));
    chmod(folder.path, 0755);
    assert_ok(write_to(&folder, 1), failure);
    assert_true(reads(1));
    assert_int_equal(mode_of(folder.path), 0700);
    assert_int_equal(mode_of(file_of(1)), 0600);
}

TEST(a_damaged_entry_is_a_miss_and_is_removed)
{
    for (int i = 1; i <= 5; i++)
        assert_ok(write_to(&folder, i), failure);
    overwrite(file_of(1), BYTES / 2, "x");
    overwrite(file_of(2), BYTES + 1, "checksum");
    assert_int_equal(truncate(file_of(3), BYTES), 0);
    char *other = strdup(file_of(5));
    assert_int_equal(rename(other, file_of(4)), 0);
    assert_int_equal(mkfifo(other, 0600), 0);
    free(other);
    for (int i = 1; i <= 5; i++)
        assert_false(reads(i));
    assert_int_equal(count_entries(), 0);
}

TEST(the_least_recently_used_go_and_other_files_stay)
{
    overwrite(file_named("notes.page.txt"), 0, "mine");
    struct moe_entry first = entry_of(1);
    for (int i = 1; i <= 3 * ROOM; i++) {
        assert_ok(write_to(&folder, i), failure);
        assert_true(moe_folder_touch(&folder, &first, (struct timespec){.tv_sec = 1000}));
        assert_in_range(count_entries(), moe_min(i, ROOM * 3 / 4), ROOM);
    }
    assert_true(reads(1) && reads(3 * ROOM) && !reads(2));
    assert_int_equal(access(file_named("notes.page.txt"), F_OK), 0);
}

TEST(two_writers_and_a_damaged_ledger_keep_the_size)
{
    struct moe_folder other;
    open_folder(&other, ROOM);
    for (int i = 1; i <= 4 * ROOM; i++) {
        if (i % 10 == 0)
            overwrite(file_named("ledger"), 1, "\x01");
        assert_ok(write_to(i % 2 ? &folder : &other, i), failure);
        assert_in_range(count_entries(), 1, ROOM);
    }
    moe_folder_close(&other);
    assert_int_equal(unlink(file_named("ledger")), 0);
    assert_int_equal(mkdir(file_named("ledger"), 0700), 0);
    open_folder(&other, 4);
    assert_in_range(count_entries(), 1, 4);
    moe_folder_close(&other);
}

TEST(a_write_that_fails_leaves_nothing_and_the_next_succeeds)
{
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = BYTES / 2, .rlim_max = usual.rlim_max});
    bool written = write_to(&folder, 1);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_false(written);
    assert_non_null(strstr(failure.message, "File too large"));
    assert_int_equal(count_entries(), 0);
    assert_int_equal(access(file_named("draft"), F_OK), -1);
    moe_remove_tree(path);
    assert_ok(write_to(&folder, 1), failure);
    assert_true(reads(1));
}

TEST(a_process_that_keeps_the_lock_costs_only_a_miss)
{
    int ledger = open(file_named("ledger"), O_RDWR);
    assert_int_equal(flock(ledger, LOCK_EX), 0);
    assert_false(write_to(&folder, 1));
    assert_non_null(strstr(failure.message, "another process holds its lock"));
    close(ledger);
    assert_ok(write_to(&folder, 1), failure);
}

#define FOLDER_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(an_entry_comes_back_and_only_its_owner_can_read_it),
        FOLDER_TEST(a_damaged_entry_is_a_miss_and_is_removed),
        FOLDER_TEST(the_least_recently_used_go_and_other_files_stay),
        FOLDER_TEST(two_writers_and_a_damaged_ledger_keep_the_size),
        FOLDER_TEST(a_write_that_fails_leaves_nothing_and_the_next_succeeds),
        FOLDER_TEST(a_process_that_keeps_the_lock_costs_only_a_miss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
