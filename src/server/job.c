#include "server/job.h"

#include <math.h>
#include <stdlib.h>
#include <sys/random.h>

/* The most log-probabilities, the top ones included, that a request's echoed prompts may have. */
enum { MOST_SCORES = 1 << 22 };

static void draw_id(struct server_job *job)
{
    uint8_t bytes[sizeof job->id / 2] = {0};
    (void)!getrandom(bytes, sizeof bytes, 0);
    for (size_t i = 0; i < sizeof bytes; i++)
        sprintf(job->id + 2 * i, "%02x", bytes[i]);
}

/* Comes before any costly work, so that a full server refuses quickly. */
static bool take_room(struct server_job *job, struct server_failure *failure)
{
    const struct server_request *request = job->request;
    struct server_service *service = job->service;
    size_t count = request->choices * (request->prompts ? json_array_size(request->prompts) : 1);
    int most = service->room < SERVER_MOST_CHOICES ? service->room : SERVER_MOST_CHOICES;
    if (count == 0 || count > (size_t)most)
        return server_refuse(failure, "the prompts times 'n' must come to between 1 and %d", most);
    if (!(job->choices = calloc(count, sizeof *job->choices)))
        return server_fail_for_memory(failure);
    if (atomic_fetch_add(&service->metrics.choices, (int)count) + (int)count <= service->room) {
        job->count = (int)count;
        return true;
    }
    service->metrics.choices -= (int)count;
    return server_fail(failure, SERVER_BUSY, "the queue is full; try again later");
}

/* Keep the wording and the code of this refusal: agents look for them. */
static bool check_lengths(const struct server_job *job, struct server_failure *failure)
{
    const struct server_request *request = job->request;
    size_t longest = job->service->context - (request->max_tokens != 0), scores = 0;
    for (int i = 0; i < job->prompts.count; i++) {
        size_t count = job->prompts.tokens[i].count;
        scores += count * request->choices * (1 + request->top_logprobs);
        if (count <= longest && (double)count > request->edit_trigger) {
            server_refuse_context_edit(failure);
            return false;
        }
        if (count <= longest)
            continue;
        failure->code = "context_length_exceeded";
        return server_refuse(failure,
                             "prompt is too long: %zu tokens > %zu maximum. This model's maximum "
                             "context length is %d tokens",
                             count, longest, job->service->context);
    }
    return !request->echo || scores <= MOST_SCORES ||
           server_refuse(failure, "'echo' may ask for %d log-probabilities", MOST_SCORES);
}

bool server_job_start(struct server_job *job, struct server_failure *failure)
{
    draw_id(job);
    job->created = time(NULL);
    if (!take_room(job, failure) ||
        !server_encode_prompts(&job->prompts, job->service, job->request, failure) ||
        !check_lengths(job, failure) ||
        !server_constrain(&job->prompts, job->service, job->request, job->cancellation, failure))
        return false;
    struct moe_generation *generations[SERVER_MOST_CHOICES];
    for (int i = 0; i < job->count; i++) {
        struct server_choice *choice = &job->choices[i];
        *choice = (struct server_choice){job, i, &job->prompts.tokens[i / job->request->choices]};
        if (!server_choice_prepare(choice, failure))
            return false;
        generations[i] = choice->generation;
    }
    struct moe_error error;
    if (!moe_submit(generations, job->count, &error))
        return server_refuse(failure, "%s", error.message);
    job->unfinished = job->count;
    job->submitted = true;
    return true;
}

/* Only one generation can be waited for, so with several the wait is short. */
bool server_job_advance(struct server_job *job, double seconds, struct server_failure *failure)
{
    const double among_several = 0.02;
    seconds = job->unfinished > 1 ? fmin(seconds, among_several) : seconds;
    for (struct server_choice *choice = job->choices; choice < job->choices + job->count; choice++)
        while (!choice->finish) {
            const struct moe_event *event = moe_next_event(choice->generation, seconds);
            seconds = 0;
            if (!event)
                break;
            if (!server_choice_take(choice, event, failure))
                return false;
            job->unfinished -= choice->finish != SERVER_UNFINISHED;
        }
    return true;
}

struct server_usage server_job_usage(const struct server_job *job)
{
    struct server_usage sum = {0};
    for (int i = 0; i < job->count; i++) {
        struct server_usage own = job->choices[i].usage;
        bool is_first = i % job->request->choices == 0;
        sum.prompt += is_first ? own.prompt : 0;
        sum.cached += is_first ? own.cached : 0;
        sum.generated += own.generated;
        sum.reasoning += own.reasoning;
    }
    return sum;
}

void server_job_close(struct server_job *job)
{
    struct server_metrics *metrics = &job->service->metrics;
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
