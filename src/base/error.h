/* Errors, warnings and progress. A message may quote a user's file, so its control characters and
 * invalid UTF-8 become question marks. */
#pragma once

#include "moe_sched.h"

#define MOE_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

MOE_PRINTF(3) void moe_error_set(struct moe_error *error, bool usage, const char *format, ...);
MOE_PRINTF(2) void moe_error_prepend(struct moe_error *error, const char *format, ...);
MOE_PRINTF(2) void moe_error_append(struct moe_error *error, const char *format, ...);

/* Each macro is false, for `return moe_fail(error, ...)`. `moe_fail_in` prepends to a set error. */
#define moe_fail(error, ...) (moe_error_set(error, false, __VA_ARGS__), false)
#define moe_fail_usage(error, ...) (moe_error_set(error, true, __VA_ARGS__), false)
#define moe_fail_in(error, ...) (moe_error_prepend(error, __VA_ARGS__), false)

/* A size for a message, in the unit that suits it, such as "1.25 GB". */
struct moe_size_text {
    char text[24];
};
struct moe_size_text moe_size_text(uint64_t bytes);

MOE_PRINTF(1) void moe_warn(const char *format, ...);
void moe_progress(const char *task, double fraction);

/* Reports progress, and fails if the work was interrupted. */
bool moe_keep_going(const char *task, double fraction, struct moe_error *error);

/* What moe_set_interrupted has set. */
bool moe_interrupted(void);
