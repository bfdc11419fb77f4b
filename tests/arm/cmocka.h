/* As much of cmocka as the cross-compiled tests use, since Debian has it for Arm only as a foreign
 * architecture's package. Results are in the Test Anything Protocol. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
    void *initial_state;
};

static jmp_buf on_failure;

__attribute__((noreturn, format(printf, 3, 4))) static inline void
fail_at(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("# %s:%d: ", file, line);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
    longjmp(on_failure, 1);
}

#define fail_msg(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s is false", #condition))
#define assert_false(condition) assert_true(!(condition))
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_int_equal(a, b) assert_true((long long)(a) == (long long)(b))
#define assert_in_range(value, least, most) assert_true((least) <= (value) && (value) <= (most))
#define assert_memory_equal(a, b, bytes) assert_true(memcmp(a, b, bytes) == 0)

/* The emulated processor is chosen to have what a test needs. */
#define skip() fail_msg("the test would be skipped")

static inline bool passes(struct CMUnitTest test)
{
    if (setjmp(on_failure))
        return false;
    test.run(&test.initial_state);
    return true;
}

static inline int run_tests(const struct CMUnitTest *tests, int count)
{
    int failures = 0;
    printf("1..%d\n", count);
    for (int i = 0; i < count; i++) {
        fflush(stdout); /* in case the test crashes */
        bool passed = passes(tests[i]);
        printf("%s %d - %s\n", passed ? "ok" : "not ok", i + 1, tests[i].name);
        failures += !passed;
    }
    return failures;
}

#define cmocka_unit_test(test) ((struct CMUnitTest){#test, test})
// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is cmocka's
#define _cmocka_run_group_tests(name, tests, count, setup, teardown) run_tests(tests, (int)(count))
#define cmocka_run_group_tests(tests, setup, teardown)                                             \
    run_tests(tests, sizeof(tests) / sizeof *(tests))
