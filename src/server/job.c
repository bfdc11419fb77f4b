#include "server/job.h"

#include <math.h>
#include <stdlib.h>
#include <sys/random.h>

/* What all of a request's choices may come to, which bounds its memory. Scores are
 * log-probabilities, the top ones included. A stream sends an echoed prompt's scores in one event.
 */
enum { MOST_REPLY_TOKENS = 1 << 20, MOST_SCORES = 1 << 22, MOST_SCORES_IN_AN_EVENT = 1 << 20 };

static void draw_id(struct server_job *job)
{
    uint8_t bytes[sizeof job->id / 2] = {0};
    (void)!getrandom(bytes, sizeof bytes, 0);
    for (size_t i = 0; i < sizeof bytes; i++)
        sprintf(job->id + 2 * i, "%02x", bytes[i]);
}

/* Comes before any costly work, so that a full server refuses quickly. */
static bool take_room(struct server_job *job)
{
    struct server_request *request = job->request;
    struct server_service *service = request->service;
    size_t count = request->choices * (request->prompts ? json_array_size(request->prompts) : 1);
    int most = service->room < SERVER_MOST_CHOICES ? service->room : SERVER_MOST_CHOICES;
    if (count == 0 || count > (size_t)most)
        return server_refuse(request, "the prompts times 'n' must come to between 1 and %d", most);
    if (!(job->choices = calloc(count, sizeof *job->choices)))
        return server_fail_for_memory(request);
    if (atomic_fetch_add(&service->metrics.choices, (int)count) + (int)count <= service->room) {
        job->count = (int)count;
        return true;
    }
    service->metrics.choices -= (int)count;
    return server_fail(request, SERVER_BUSY, "the queue is full; try again later");
}

/* Keep the wording and the code of this refusal: agents look for them. */
static bool check_lengths(const struct server_job *job)
{
    struct server_request *request = job->request;
    size_t longest = request->service->context - (request->max_tokens != 0);
    for (int i = 0; i < job->prompts.count; i++) {
        size_t count = job->prompts.tokens[i].count;
        if (count <= longest && (double)count > request->edit_trigger)
            return server_refuse_context_edit(request);
        if (count <= longest)
            continue;
        request->failure.code = "context_length_exceeded";
        return server_refuse(request,
                             "prompt is too long: %zu tokens > %zu maximum. This model's maximum "
                             "context length is %d tokens",
                             count, longest, request->service->context);
    }
    return true;
}

/* Takes the echoed prompts' scores from `scores_left`. */
static bool check_echo(const struct server_job *job, size_t *scores_left)
{
    struct server_request *request = job->request;
    size_t bytes = 0, scores = 0;
    for (int i = 0; request->echo && i < job->prompts.count; i++) {
        const struct moe_tokens *prompt = &job->prompts.tokens[i];
        size_t own_scores = prompt->count * (1 + request->top_logprobs);
        if (request->stream && own_scores > MOST_SCORES_IN_AN_EVENT)
            return server_refuse_field(request, "echo",
                                       "in a stream, 'echo' may ask for %d log-probabilities of "
                                       "one prompt",
                                       MOST_SCORES_IN_AN_EVENT);
        scores += request->choices * own_scores;
        bytes += request->choices * server_decoded_length(request->service, prompt);
    }
    if (bytes > SERVER_MOST_BYTES)
        return server_refuse_field(request, "echo", "'echo' may ask for %d MiB of text",
                                   SERVER_MOST_BYTES >> 20);
    if (scores > *scores_left)
        return server_refuse_field(request, "echo", "'echo' may ask for %d log-probabilities",
                                   MOST_SCORES);
    *scores_left -= scores;
    return true;
}

/* Finds each choice's share of the limits, in tokens. A request that sets no length of its own is
 * not refused: its replies end at their share, as they would at the context's end. */
static bool share_tokens(const struct server_job *job, size_t *share)
{
    struct server_request *request = job->request;
    size_t scores = MOST_SCORES, tokens = MOST_REPLY_TOKENS, width = 1 + request->top_logprobs;
    if (!check_echo(job, &scores))
        return false;
    if (width > 0 && scores / width < tokens)
        tokens = scores / width;
    *share = tokens / job->count;
    bool asks_for_more = request->gives_max_tokens && request->max_tokens > (int)*share;
    for (int i = 0; asks_for_more && i < job->prompts.count; i++)
        if (request->service->context - job->prompts.tokens[i].count > *share)
            return server_refuse_field(
                request, "max_tokens",
                "a request's replies may have %d tokens and %d log-probabilities in all, so each "
                "of these %d may have %zu tokens; lower 'max_tokens' or 'n'",
                MOST_REPLY_TOKENS, MOST_SCORES, job->count, *share);
    return true;
}

bool server_job_start(struct server_job *job)
{
    struct server_request *request = job->request;
    draw_id(job);
    job->created = time(NULL);
    size_t share;
    if (!take_room(job) || !server_encode_prompts(&job->prompts, request) || !check_lengths(job) ||
        !share_tokens(job, &share) || !server_constrain(&job->prompts, request))
        return false;
    int most = request->max_tokens;
    bool ends_at_share = most == SERVER_NONE || (!request->gives_max_tokens && most > (int)share);
    struct moe_generation *generations[SERVER_MOST_CHOICES];
    for (int i = 0; i < job->count; i++) {
        struct server_choice *choice = &job->choices[i];
        *choice = (struct server_choice){
            .job = job, .index = i, .prompt = &job->prompts.tokens[i / job->request->choices]};
        if (!server_choice_prepare(choice))
            return false;
        if (ends_at_share)
            moe_generation_set_max_tokens(choice->generation, share);
        generations[i] = choice->generation;
    }
    struct moe_error error;
    if (!moe_submit(generations, job->count, &error))
        return server_refuse(request, "%s", error.message);
    job->unfinished = job->count;
    job->submitted = true;
    return true;
}

static void note_time(struct server_choice *choice, const struct moe_event *event)
{
    struct server_job *job = choice->job;
    if (event->kind == MOE_EVENT_PROGRESS && (choice->progress = event->fraction) == 1)
        job->times.prefilled = fmax(job->times.prefilled, event->seconds);
    if (event->kind != MOE_EVENT_TOKEN)
        return;
    if (job->times.first_token == 0 || event->seconds < job->times.first_token)
        job->times.first_token = event->seconds;
    job->times.last_token = fmax(job->times.last_token, event->seconds);
}

double server_job_progress(const struct server_job *job)
{
    double done = 0, all = 0;
    for (int i = 0; i < job->count; i += job->request->choices) {
        double tokens = (double)job->choices[i].prompt->count;
        done += job->choices[i].progress * tokens;
        all += tokens;
    }
    return all > 0 ? done / all : 0;
}

/* Only one generation can be waited for, so with several the wait is short. */
bool server_job_advance(struct server_job *job, double seconds)
{
    const double among_several = 0.02;
    if (!job->unfinished || job->request->failure.status)
        return false;
    seconds = job->unfinished > 1 ? fmin(seconds, among_several) : seconds;
    for (struct server_choice *choice = job->choices; choice < job->choices + job->count; choice++)
        while (!choice->reply.finish &&
               !(job->stream && job->stream->length >= SERVER_BUFFER_BYTES)) {
            const struct moe_event *event = moe_next_event(choice->generation, seconds);
            seconds = 0;
            if (!event)
                break;
            note_time(choice, event);
            if (!server_choice_take(choice, event))
                return false;
            job->unfinished -= choice->reply.finish != MOE_UNFINISHED;
        }
    return job->unfinished > 0;
}

struct server_usage server_job_usage(const struct server_job *job)
{
    struct server_usage sum = {0};
    for (int i = 0; job->submitted && i < job->count; i++) {
        const struct server_choice *choice = &job->choices[i];
        bool is_first = i % job->request->choices == 0;
        sum.prompt += is_first ? (int)choice->prompt->count : 0;
        sum.cached += is_first ? choice->cached_tokens : 0;
        sum.generated += choice->reply.tokens;
        sum.reasoning += choice->reply.reasoning_tokens;
    }
    return sum;
}

void server_job_close(struct server_job *job)
{
    if (!job->choices)
        return;
    struct server_metrics *metrics = &job->request->service->metrics;
    struct server_usage usage = server_job_usage(job);
    for (int i = 0; i < job->count; i++)
        if (job->choices[i].generation)
            moe_generation_cancel(job->choices[i].generation);
    for (int i = 0; i < job->count; i++)
        server_choice_close(&job->choices[i]);
    metrics->prompt_tokens += usage.prompt;
    metrics->cached_tokens += usage.cached;
    metrics->choices -= job->count;
    free(job->choices);
    server_prompts_free(&job->prompts);
}
