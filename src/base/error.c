#include "base/error.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>

static struct moe_reporter current_reporter;
static atomic_bool interruption;

void moe_set_reporter(struct moe_reporter reporter)
{
    current_reporter = reporter;
}

void moe_set_interrupted(bool interrupted)
{
    atomic_store(&interruption, interrupted);
}

bool moe_interrupted(void)
{
    return atomic_load_explicit(&interruption, memory_order_relaxed);
}

__attribute__((format(printf, 2, 0))) static void append(struct moe_error *error,
                                                         const char *format, va_list arguments)
{
    size_t used = strlen(error->message);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    for (char *at = error->message + used; *at;) {
        int length = moe_utf8_length(at, strnlen(at, 4));
        if (length > 0 && (unsigned char)*at >= ' ' && *at != '\x7f')
            at += length;
        else
            *at++ = '?';
    }
}

void moe_error_set(struct moe_error *error, bool usage, const char *format, ...)
{
    *error = (struct moe_error){.usage = usage};
    va_list arguments;
    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
}

void moe_error_append(struct moe_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
}

void moe_error_prepend(struct moe_error *error, const char *format, ...)
{
    struct moe_error cause = *error;
    error->message[0] = '\0';
    va_list arguments;
    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
    moe_error_append(error, ": %s", cause.message);
}

struct moe_size_text moe_size_text(uint64_t bytes)
{
    static const char *const units[] = {"kB", "MB", "GB", "TB"};
    double size = (double)bytes / 1000;
    size_t unit = 0;
    for (; size >= 1000 && unit + 1 < sizeof units / sizeof *units; unit++)
        size /= 1000;
    struct moe_size_text made;
    snprintf(made.text, sizeof made.text, "%.2f %s", size, units[unit]);
    return made;
}

void moe_warn(const char *format, ...)
{
    struct moe_error warning = {0};
    va_list arguments;
    va_start(arguments, format);
    append(&warning, format, arguments);
    va_end(arguments);
    if (current_reporter.warning)
        current_reporter.warning(warning.message, current_reporter.user);
}

void moe_progress(const char *task, double fraction)
{
    if (current_reporter.progress)
        current_reporter.progress(task, fraction, current_reporter.user);
}

bool moe_keep_going(const char *task, double fraction, struct moe_error *error)
{
    moe_progress(task, fraction);
    return !moe_interrupted() || moe_fail(error, "interrupted");
}
