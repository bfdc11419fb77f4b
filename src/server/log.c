/* The log's lines about requests. Of all that a client wrote, they hold only the path and the name
 * of a refused field; a failure's message may quote a prompt or a reply. */
#include <string.h>

#include "server/transfer.h"

/* The path comes without its query. A client may have put a key in it by mistake. */
void server_log_keep_path(struct server_call *call, const char *path)
{
    static const char cut[] = "...";
    const struct server_access *access = &call->http->access;
    const struct server_route *route = call->exchange.route;
    bool is_known = route && strcmp(route->path, path) == 0;
    size_t whole = strlen(path), length = whole;
    for (size_t i = 0; !is_known && i < access->key_count; i++) {
        const char *key = strstr(path, access->keys[i]);
        if (key && (size_t)(key - path) < length)
            length = key - path;
    }
    if (length > sizeof call->path - sizeof cut)
        length = sizeof call->path - sizeof cut;
    for (size_t i = 0; i < length; i++)
        call->path[i] = (char)(path[i] > ' ' && path[i] <= '~' ? path[i] : '?');
    snprintf(call->path + length, sizeof cut, "%s", length < whole ? cut : "");
}

static void log_line(const struct server_call *call, const char *text)
{
    char now[32];
    strftime(now, sizeof now, "%F %T", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    call->http->log("%s %s%s", now, call->path, text);
}

void server_log_progress(struct server_call *call)
{
    const struct server_job *job = &call->exchange.job;
    double now = moe_seconds(), since = call->logged_at ? call->logged_at : call->start;
    if (!job->submitted || now - since < call->http->ping_seconds)
        return;
    int total = server_job_usage(job).prompt, percent = (int)(100 * server_job_progress(job));
    if (percent == call->logged_percent || percent == 100)
        return;
    call->logged_at = now;
    call->logged_percent = percent;
    char text[100];
    snprintf(text, sizeof text, ": prefill at %d%% of %d tokens, after %.1f s", percent, total,
             now - call->start);
    log_line(call, text);
}

/* Prompts' tokens count unless they were cached. A reply's first token comes with its prompt. */
static void write_speeds(const struct server_job *job, struct server_usage usage, FILE *out)
{
    int decoded = 0;
    for (int i = 0; i < job->count; i++)
        if (job->choices[i].usage.generated > 0)
            decoded += job->choices[i].usage.generated - 1;
    if (job->unfinished == 0 && job->times.prefilled > 0)
        fprintf(out, "; prompt %.1f tokens/s",
                (usage.prompt - usage.cached) / job->times.prefilled);
    double decoding = job->times.last_token - job->times.first_token;
    if (decoded > 0 && decoding > 0)
        fprintf(out, "; reply %.1f tokens/s", decoded / decoding);
}

void server_log_end(const struct server_call *call, enum server_status status)
{
    const struct server_exchange *exchange = &call->exchange;
    const struct server_failure *failure = &exchange->failure;
    if (status == SERVER_OK && exchange->route && strcmp(exchange->route->method, "GET") == 0)
        return;
    char text[sizeof *failure + 200] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    if (!out)
        return;
    struct server_usage usage = server_job_usage(&exchange->job);
    fprintf(out, " %d: ", status);
    if (exchange->job.submitted)
        fprintf(out, "%d tokens in (%d cached), %d out, ", usage.prompt, usage.cached,
                usage.generated);
    fprintf(out, "%.3f s", moe_seconds() - call->start);
    if (exchange->job.submitted)
        write_speeds(&exchange->job, usage, out);
    if (*failure->param)
        fprintf(out, "; refused the field '%s'", failure->param);
    if (failure->status >= SERVER_FAULT)
        fprintf(out, "; %s", failure->summary ? failure->summary : failure->message);
    fclose(out);
    log_line(call, text);
}
