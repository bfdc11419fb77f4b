/* moe-sched batch: answers a file in the format of OpenAI's Batch API. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/batch_results.h"
#include "cli/service.h"
#include "server/exchange.h"

enum { MOST_INPUT_BYTES = 256 << 20, ID_BYTES = 64 };

struct line {
    struct moe_span text;
    size_t number;
    json_t *custom_id; /* NULL unless it is a string */
    char id[ID_BYTES]; /* from its JSON, so that it is found again if lines move or are respaced */
};

/* A request that is being answered. */
struct slot {
    const struct line *line; /* NULL if the slot is free */
    struct server_exchange exchange;
};

struct batch {
    struct cli_service own;
    const char *input_path;
    struct moe_bytes input;
    struct line *lines;
    size_t count, next, done, failed;
    json_t *finished;   /* from a line's id to whether an earlier run answered it */
    json_t *custom_ids; /* from each to the number of its first line */
    struct cli_results results;
    struct slot *slots;
    int slot_count;
    double next_report;
};

static bool parse(struct batch *batch, int argc, char **argv, struct moe_error *error)
{
    struct cli_parser parser = {
        .usage = "batch -i FILE -o FILE [options]",
        .summary = "Answers a file of requests in the format of OpenAI's Batch API."};
    cli_add_option(&parser, "-i, --input FILE", "a request on each line; - is standard input",
                   .text = &batch->input_path);
    cli_add_option(&parser, "-o, --output FILE",
                   "a result on each line, after those it has already; - is standard output",
                   .text = &batch->results.path);
    cli_add_service_options(&parser, &batch->own);
    cli_add_profile_options(&parser, &batch->own.setup);
    return cli_parse(&parser, argc, argv, error) &&
           ((batch->input_path && batch->results.path) ||
            moe_fail_usage(error, "batch needs -i and -o")) &&
           cli_output_spares(batch->results.path, batch->input_path, error);
}

/* ---- The input ---- */

/* A line's id is a digest of its JSON. If an earlier line has the same id, this one's gets its
 * line number added, so that it can be refused alone. The trees of all lines would take many times
 * the input's room, so a line is parsed again when it is answered. */
static bool add_line(struct batch *batch, struct moe_span text, size_t number)
{
    struct line *line = &batch->lines[batch->count++];
    struct server_request scratch = {0};
    json_t *request = server_parse(&scratch, text),
           *custom_id = json_object_get(request, "custom_id");
    *line = (struct line){.text = text,
                          .number = number,
                          .custom_id = json_is_string(custom_id) ? json_incref(custom_id) : NULL};
    struct moe_bytes compact = {0};
    moe_json_write(&compact, request);
    text = compact.failed ? text : moe_bytes_span(&compact);
    char *digest = stpcpy(line->id, CLI_RESULT_PREFIX);
    cli_digest(text.text, text.length, digest);
    free(compact.data);
    json_decref(scratch.kept);
    if (json_object_get(batch->finished, line->id))
        sprintf(digest + CLI_DIGEST_LETTERS, "_%zu", number);
    return json_object_set(batch->finished, line->id, json_false()) == 0;
}

static bool read_input(struct batch *batch, struct moe_error *error)
{
    if (!cli_read_file(batch->input_path, MOST_INPUT_BYTES, &batch->input, error))
        return false;
    const char *at = batch->input.data, *end = at + batch->input.length;
    if (batch->input.length > 0 && *at == '[')
        return moe_fail(error, "%s is a JSON list; it must have one request on each line instead",
                        cli_input_name(batch->input_path));
    size_t most = 1;
    for (const char *it = at; it < end; it++)
        most += *it == '\n';
    batch->finished = json_object();
    batch->custom_ids = json_object();
    bool ok = (batch->lines = calloc(most, sizeof *batch->lines)) && batch->custom_ids;
    for (size_t number = 1; ok && at < end; number++) {
        const char *newline = memchr(at, '\n', end - at);
        struct moe_span text = {.text = at, .length = (newline ? newline : end) - at};
        at += text.length + 1;
        while (text.length > 0 && moe_is_space(text.text[text.length - 1]))
            text.length--;
        ok = text.length == 0 || add_line(batch, text, number);
    }
    return (ok || moe_fail(error, "out of memory")) &&
           (batch->count > 0 ||
            moe_fail(error, "%s holds no requests", cli_input_name(batch->input_path)));
}

static bool was_answered(const struct batch *batch, const struct line *line)
{
    return json_is_true(json_object_get(batch->finished, line->id));
}

/* ---- The options that decide the answers ---- */

/* A graph that -g names by its path counts by its text, unless it is a pipe that has been read. */
static bool digest_graph(const char *name, char *letters, struct moe_error *error)
{
    struct stat status;
    struct moe_bytes text = {0};
    bool is_file = name && stat(name, &status) == 0 && S_ISREG(status.st_mode);
    bool ok = !is_file || cli_read_file(name, CLI_MAX_TEXT, &text, error);
    if (ok && is_file)
        cli_digest(text.data, text.length, letters);
    free(text.data);
    return ok;
}

/* From each name to its last value, so that their order does not count. */
static json_t *json_settings(const struct cli_repeated *settings)
{
    json_t *object = json_object();
    for (size_t i = 0; i < settings->count; i++) {
        const char *setting = settings->values[i];
        json_object_setn_new(object, setting, strcspn(setting, "="), json_string(setting));
    }
    return object;
}

/* Results that are stored end with this digest, so it must not change for the same options. */
static bool digest_options(const struct cli_service *own, char *letters, struct moe_error *error)
{
    const struct moe_sampling *filters = &own->sampling.filters;
    const struct moe_penalties *penalties = &own->sampling.penalties;
    char graph[CLI_DIGEST_LETTERS + 1] = "";
    if (!digest_graph(own->setup.model.graph, graph, error))
        return false;
    json_t *options = json_pack(
        "[[fiff] [fffi] [ii] [sO?] [so] [ss]]", filters->temperature, filters->top_k,
        filters->top_p, filters->min_p, penalties->repeat, penalties->presence,
        penalties->frequency, penalties->window, own->service.defaults.max_tokens,
        own->sampling.reasoning_budget, own->chat.template_digest, own->service.variables, graph,
        json_settings(&own->setup.parameters), moe_kv_type_name(own->setup.settings.kv_types.keys),
        moe_kv_type_name(own->setup.settings.kv_types.values));
    char *text = json_dumps(options, JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(6));
    bool ok = text || moe_fail(error, "out of memory");
    if (text)
        cli_digest(text, strlen(text), letters);
    free(text);
    json_decref(options);
    return ok;
}

/* ---- Answering ---- */

/* Returns the number of an earlier line with the same `custom_id`, or 0. */
static json_int_t claim_custom_id(struct batch *batch, const struct line *line)
{
    const char *id = json_string_value(line->custom_id);
    json_int_t first = json_integer_value(json_object_get(batch->custom_ids, id));
    if (id && !first)
        json_object_set_new(batch->custom_ids, id, json_integer((json_int_t)line->number));
    return first;
}

static void count_answered(struct batch *batch)
{
    for (const struct line *line = batch->lines; line < batch->lines + batch->count; line++)
        if (was_answered(batch, line)) {
            claim_custom_id(batch, line);
            batch->done++;
        }
    if (batch->done > 0)
        cli_note("moe-sched: %s has %zu of the %zu results already", batch->results.path,
                 batch->done, batch->count);
}

static void begin(struct batch *batch, struct slot *slot, const struct line *line)
{
    *slot = (struct slot){.line = line, .exchange.request.service = &batch->own.service};
    struct server_request *request = &slot->exchange.request;
    json_t *whole = server_parse(request, line->text);
    server_need(request, whole, "custom_id", SERVER_STRING);
    json_int_t first = claim_custom_id(batch, line);
    if (first)
        server_refuse(request, "its 'custom_id' is also that of line %lld", first);
    const char *path = server_need_word(request, whole, "url");
    request->body = server_need(request, whole, "body", SERVER_OBJECT);
    server_check_rest(request, whole, "batch line");
    if (json_is_true(json_object_get(request->body, "stream")))
        server_refuse(request, "a request in a batch cannot stream");
    if (!request->failure.status) {
        slot->exchange.route = server_find_route(path);
        server_check_route(request, "POST", path);
    }
    *request->ignored = '\0'; /* the body's ignored names come before the line's */
    server_exchange_open(&slot->exchange);
    server_check_rest(request, whole, "batch line");
}

/* A line that is no request has an error in place of a response. */
static json_t *result_of(const struct batch *batch, const struct slot *slot)
{
    const struct server_exchange *exchange = &slot->exchange;
    const struct line *line = slot->line;
    if (!exchange->route)
        return json_pack("{ss sO? sn s{ss ss sI}}", "id", line->id, "custom_id", line->custom_id,
                         "response", "error", "code", "invalid_request", "message",
                         exchange->request.failure.error.message, "line", (json_int_t)line->number);
    const char *ignored = exchange->request.ignored;
    return json_pack("{ss sO s{si ss++++ so ss*} sn}", "id", line->id, "custom_id", line->custom_id,
                     "response", "status_code", server_exchange_status(exchange), "request_id",
                     line->id, "_", batch->results.model, "_", batch->results.options, "body",
                     server_exchange_result(exchange), "ignored_fields", *ignored ? ignored : NULL,
                     "error");
}

static void report_progress(struct batch *batch)
{
    const double interval = 10;
    double now = moe_seconds();
    cli_progress("batch", (double)batch->done / (double)batch->count);
    if (batch->next_report > 0 && now >= batch->next_report && !isatty(STDERR_FILENO))
        cli_note("batch: %zu of %zu", batch->done, batch->count);
    if (now >= batch->next_report)
        batch->next_report = now + interval;
}

/* A request that an interrupt has ended is left for the next run. */
static bool finish(struct batch *batch, struct slot *slot, struct moe_error *error)
{
    const struct server_failure *failure = &slot->exchange.request.failure;
    if (failure->status && moe_interrupted())
        return true;
    if (failure->status && !moe_engine_check(batch->own.service.engine, error))
        return false;
    if (failure->status) {
        cli_note("moe-sched: %s, line %zu: %s", cli_input_name(batch->input_path),
                 slot->line->number, failure->error.message);
        batch->failed++;
    }
    bool ok = cli_results_add(&batch->results, result_of(batch, slot), error);
    server_exchange_close(&slot->exchange);
    slot->line = NULL;
    batch->done++;
    report_progress(batch);
    return ok;
}

static const struct line *next_line(struct batch *batch)
{
    while (batch->next < batch->count && was_answered(batch, &batch->lines[batch->next]))
        batch->next++;
    return batch->next < batch->count ? &batch->lines[batch->next++] : NULL;
}

/* There are twice as many slots as replies can run, so the engine always has the next at hand. */
static bool answer_all(struct batch *batch, struct moe_error *error)
{
    const struct timespec moment = {.tv_nsec = 10000000};
    batch->own.service.room = INT_MAX;
    batch->slot_count = 2 * batch->own.setup.settings.parallel;
    if (!(batch->slots = calloc(batch->slot_count, sizeof *batch->slots)))
        return moe_fail(error, "out of memory");
    for (bool last_round = false; batch->done < batch->count && !last_round;) {
        size_t before = batch->done;
        last_round = moe_interrupted();
        for (struct slot *slot = batch->slots; slot < batch->slots + batch->slot_count; slot++) {
            const struct line *line = slot->line || last_round ? NULL : next_line(batch);
            if (line)
                begin(batch, slot, line);
            if (slot->line && !server_job_advance(&slot->exchange.job, 0) &&
                !finish(batch, slot, error))
                return false;
        }
        if (batch->done == before)
            nanosleep(&moment, NULL);
    }
    if (batch->done < batch->count)
        cli_note("moe-sched: %zu of %zu are done; the same command goes on from there",
                 batch->done - batch->failed, batch->count);
    return batch->done == batch->count || moe_fail(error, "interrupted");
}

static bool run(struct batch *batch, struct moe_error *error)
{
    struct server_service *service = &batch->own.service;
    if (!digest_options(&batch->own, batch->results.options, error) ||
        !cli_results_open(&batch->results, batch->finished, moe_model_info(service->model)->path,
                          error))
        return false;
    count_answered(batch);
    double start = moe_seconds();
    if (!answer_all(batch, error))
        return false;
    if (cli_has_clock())
        cli_note("batch: %zu result%s; %jd tokens in and %jd out, in %.1f s", batch->count,
                 cli_plural(batch->count), (intmax_t)service->metrics.prompt_tokens,
                 (intmax_t)service->metrics.generated_tokens, moe_seconds() - start);
    return cli_report_profile(service->engine, NULL, error) &&
           (batch->failed == 0 ||
            moe_fail(error, "%zu of the %zu requests failed", batch->failed, batch->count));
}

bool cli_batch(int argc, char **argv, struct moe_error *error)
{
    struct batch batch = {0};
    bool ok = parse(&batch, argc, argv, error) && (cli_rank() > 0 || read_input(&batch, error)) &&
              cli_service_open(&batch.own, error) && run(&batch, error);
    for (int i = 0; batch.slots && i < batch.slot_count; i++)
        if (batch.slots[i].line)
            server_exchange_close(&batch.slots[i].exchange);
    ok = cli_results_close(&batch.results, ok, error);
    ok = cli_finish_trace(batch.own.service.engine, ok, error);
    cli_service_close(&batch.own);
    json_decref(batch.finished);
    json_decref(batch.custom_ids);
    free(batch.slots);
    for (size_t i = 0; i < batch.count; i++)
        json_decref(batch.lines[i].custom_id);
    free(batch.lines);
    free(batch.input.data);
    return ok;
}
