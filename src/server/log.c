/* The log's lines about requests. Of all that a client wrote, they hold only the path and the name
 * of a refused field; a failure's message may quote a prompt or a reply. */
#include "server/transfer.h"

/* The path comes without its query. A client may have put a key in it by mistake. */
void server_log_keep_path(struct server_transfer *transfer, const char *path)
{
    static const char cut[] = "...";
    const struct server_access *access = &transfer->http->access;
    const struct server_route *route = transfer->exchange.route;
    bool is_known = route && strcmp(route->path, path) == 0;
    size_t whole = strlen(path), length = whole;
    for (size_t i = 0; !is_known && i < access->key_count; i++) {
        const char *key = strstr(path, access->keys[i]);
        if (key && (size_t)(key - path) < length)
            length = key - path;
    }
    if (length > sizeof transfer->path - sizeof cut)
        length = sizeof transfer->path - sizeof cut;
    for (size_t i = 0; i < length; i++)
        transfer->path[i] = (char)(path[i] > ' ' && path[i] <= '~' ? path[i] : '?');
    snprintf(transfer->path + length, sizeof cut, "%s", length < whole ? cut : "");
}

static void log_line(const struct server_transfer *transfer, const char *text)
{
    char now[32];
    strftime(now, sizeof now, "%F %T", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    transfer->http->log("%s %s%s", now, transfer->path, text);
}

void server_log_progress(struct server_transfer *transfer)
{
    const struct server_job *job = &transfer->exchange.job;
    double now = moe_seconds(), since = transfer->logged_at ? transfer->logged_at : transfer->start;
    if (!job->submitted || now - since < transfer->http->ping_seconds)
        return;
    int total = server_job_usage(job).prompt, percent = (int)(100 * server_job_progress(job));
    if (percent == transfer->logged_percent || percent == 100)
        return;
    transfer->logged_at = now;
    transfer->logged_percent = percent;
    char text[100];
    snprintf(text, sizeof text, ": prefill at %d%% of %d tokens, after %.1f s", percent, total,
             now - transfer->start);
    log_line(transfer, text);
}

/* Prompts' tokens count unless they were cached. A reply's first token comes with its prompt. */
static void write_speeds(const struct server_job *job, struct server_usage usage,
                         struct moe_bytes *out)
{
    int decoded = 0;
    for (int i = 0; i < job->count; i++)
        if (job->choices[i].reply.tokens > 0)
            decoded += job->choices[i].reply.tokens - 1;
    if (job->unfinished == 0 && job->times.prefilled > 0)
        moe_put(out, "; prompt %.1f tokens/s",
                (usage.prompt - usage.cached) / job->times.prefilled);
    double decoding = job->times.last_token - job->times.first_token;
    if (decoded > 0 && decoding > 0)
        moe_put(out, "; reply %.1f tokens/s", decoded / decoding);
}

void server_log_end(const struct server_transfer *transfer, enum server_status status)
{
    const struct server_exchange *exchange = &transfer->exchange;
    const struct server_failure *failure = &exchange->request.failure;
    if (status == SERVER_OK && exchange->route && strcmp(exchange->route->method, "GET") == 0)
        return;
    struct moe_bytes text = {0}, *out = &text;
    struct server_usage usage = server_job_usage(&exchange->job);
    moe_put(out, " %d: ", status);
    if (exchange->job.submitted)
        moe_put(out, "%d tokens in (%d cached), %d out, ", usage.prompt, usage.cached,
                usage.generated);
    moe_put(out, "%.3f s", moe_seconds() - transfer->start);
    if (exchange->job.submitted)
        write_speeds(&exchange->job, usage, out);
    if (*failure->param)
        moe_put(out, "; refused the field '%s'", failure->param);
    if (failure->status >= SERVER_FAULT)
        moe_put(out, "; %s", failure->summary ? failure->summary : failure->error.message);
    log_line(transfer, moe_bytes_span(&text).text);
    free(text.data);
}
