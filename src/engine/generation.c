/* A generation: a request for the loop, and the events that come back.
 *
 * Until a generation is submitted, it is its maker's. From then until it ends, `request` is the
 * loop's. The lock guards what the loop reports, and `news` wakes a reader. Unlocking after the end
 * is the loop's last touch, so a reader that has seen the end may free it all. */
#include <pthread.h>

#include "base/list.h"
#include "engine/thread.h"
#include "text/sampler/sampler.h"

struct timed_token {
    int32_t token;
    double seconds;
};

struct moe_generation {
    struct moe_request_state request; /* first, so that the loop's calls lead here */
    struct moe_engine *engine;
    const struct moe_conversation *conversation; /* NULL for plain text */
    size_t prompt_length, max_tokens, reasoning_budget, forced_count, first_logits;
    int top_count;                   /* of log-probabilities, if `request.logprob_count` is set */
    struct moe_sampler *own_sampler; /* greedy, if tokens must be banned and none was given */
    int64_t submission;

    pthread_mutex_t lock;
    pthread_cond_t news;
    bool submitted, awaits_only_end;
    struct moe_event progress, end; /* the end has no `finish` until it comes */
    MOE_LIST(struct timed_token) tokens;
    MOE_LIST(struct moe_logprob) logprobs; /* `request.logprob_count` for each token */

    /* The reader's: */
    double fraction_read;
    size_t tokens_read;
    struct moe_event event;
    struct moe_logprob event_logprobs[1 + MOE_MAX_LOGPROBS];
};

/* ---- On the loop's thread ---- */

static struct moe_generation *lock_for_news(struct moe_request_state *request)
{
    struct moe_generation *generation = (struct moe_generation *)request;
    pthread_mutex_lock(&generation->lock);
    return generation;
}

static void tell_reader(struct moe_generation *generation)
{
    if (!generation->awaits_only_end || generation->end.finish)
        pthread_cond_broadcast(&generation->news);
    pthread_mutex_unlock(&generation->lock);
}

static double age(const struct moe_generation *generation)
{
    return 1e-9 * (double)(moe_nanoseconds() - generation->submission);
}

/* A prompt that is preempted goes back, but its progress does not. */
static void report_progress(struct moe_request_state *request, double fraction)
{
    struct moe_generation *generation = lock_for_news(request);
    if (fraction > generation->progress.fraction)
        generation->progress = (struct moe_event){
            .kind = MOE_EVENT_PROGRESS, .seconds = age(generation), .fraction = fraction};
    tell_reader(generation);
}

static bool report_token(struct moe_request_state *request, int32_t token, struct moe_error *error)
{
    struct moe_generation *generation = lock_for_news(request);
    bool ok = true;
    for (int i = 0; ok && i < request->logprob_count; i++)
        ok = moe_append(&generation->logprobs, request->logprobs[i]);
    ok = ok && moe_append(&generation->tokens,
                          (struct timed_token){.token = token, .seconds = age(generation)});
    tell_reader(generation);
    return ok || moe_fail(error, "out of memory");
}

/* The chosen token's log-probability comes first. */
static void set_logprobs(struct moe_event *event, const struct moe_logprob *logprobs, int count)
{
    event->token = logprobs->token;
    event->logprob = logprobs->logprob;
    event->top = logprobs + 1;
    event->top_count = count - 1;
}

static void report_end(struct moe_request_state *request)
{
    struct moe_generation *generation = lock_for_news(request);
    moe_engine_publish_counts(generation->engine);
    moe_sampler_release(request->sampler);
    generation->end = (struct moe_event){
        .kind = MOE_EVENT_END,
        .seconds = age(generation),
        .finish = request->finish,
        .error = request->finish == MOE_FINISH_FAILED ? &request->error : NULL,
        .cached_tokens = request->cached,
        .prompt_seconds = generation->progress.fraction == 1 ? generation->progress.seconds : 0,
        .drafted = request->draft.drafted,
        .accepted = request->draft.accepted,
    };
    if (request->finish == MOE_FINISH_STOP && request->logprob_count)
        set_logprobs(&generation->end, request->logprobs, request->logprob_count);
    tell_reader(generation);
}

/* ---- Making a generation ---- */

static bool check_prompt(const struct moe_engine *engine, const int32_t *prompt, size_t count,
                         struct moe_error *error)
{
    int longest = engine->config->longest;
    bool fills_pool = longest == engine->config->settings.options.context;
    if (count == 0)
        return moe_fail_usage(error, "a prompt needs at least one token");
    if (count > (size_t)longest)
        return moe_fail(error, "the prompt has %zu tokens, but the %s holds %d", count,
                        fills_pool ? "context" : "model's context", longest);
    return moe_engine_check_tokens(engine, prompt, count, error);
}

struct moe_generation *moe_generation_new(struct moe_engine *engine, const int32_t *prompt,
                                          size_t count, struct moe_error *error)
{
    if (!moe_engine_check_ready(engine, false, error) ||
        !check_prompt(engine, prompt, count, error))
        return NULL;
    struct moe_generation *generation = moe_calloc(1, sizeof *generation, error);
    if (!generation)
        return NULL;
    *generation = (struct moe_generation){
        .request = {.on_progress = report_progress, .on_token = report_token, .on_end = report_end},
        .engine = engine,
        .prompt_length = count,
        .max_tokens = SIZE_MAX,
        .reasoning_budget = SIZE_MAX,
        .first_logits = count - 1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .news = PTHREAD_COND_INITIALIZER,
    };
    moe_engine_ref(engine);
    struct moe_sequence *sequence = &generation->request.sequence;
    bool ok = moe_sequence_init(sequence, engine->config->longest, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = moe_tokens_add(&sequence->tokens, prompt[i], error);
    if (ok)
        return generation;
    moe_generation_close(generation);
    return NULL;
}

static bool may_set(const struct moe_generation *generation)
{
    if (generation->submitted)
        moe_warn("a generation's settings cannot change once it has been submitted");
    return !generation->submitted;
}

void moe_generation_set_max_tokens(struct moe_generation *generation, size_t tokens)
{
    if (may_set(generation))
        generation->max_tokens = tokens;
}

void moe_generation_set_sampler(struct moe_generation *generation, struct moe_sampler *sampler)
{
    if (may_set(generation))
        generation->request.sampler = sampler;
}

void moe_generation_set_conversation(struct moe_generation *generation,
                                     const struct moe_conversation *conversation)
{
    if (may_set(generation))
        generation->conversation = conversation;
}

void moe_generation_set_reasoning_budget(struct moe_generation *generation, size_t tokens)
{
    if (may_set(generation))
        generation->reasoning_budget = tokens;
}

void moe_generation_set_cache_reuse(struct moe_generation *generation, bool reuses)
{
    if (may_set(generation))
        generation->request.recomputed = reuses ? 0 : (int)generation->prompt_length;
}

bool moe_generation_add_cache_salt(struct moe_generation *generation, const void *salt,
                                   size_t length, struct moe_error *error)
{
    if (generation->submitted)
        return moe_fail_usage(error, "a generation takes no salt once it has been submitted");
    return moe_salt_add(&generation->request.sequence.salt, salt, length, error);
}

void moe_generation_set_logprobs(struct moe_generation *generation, int top)
{
    if (!may_set(generation))
        return;
    generation->request.logprob_count = 1;
    generation->top_count = top;
}

void moe_generation_set_ignore_eos(struct moe_generation *generation, bool ignores)
{
    if (may_set(generation))
        generation->request.ignore_eos = ignores;
}

void moe_generation_force_reply(struct moe_generation *generation, const int32_t *tokens,
                                size_t count)
{
    if (!may_set(generation))
        return;
    generation->request.forced = tokens;
    generation->forced_count = count;
}

void moe_generation_set_on_logits(struct moe_generation *generation, size_t first,
                                  moe_logits_fn *on_logits, void *user)
{
    if (!may_set(generation))
        return;
    generation->first_logits = on_logits ? first : generation->prompt_length - 1;
    generation->request.on_logits = on_logits;
    generation->request.user = user;
}

void moe_generation_set_on_head_logits(struct moe_generation *generation, moe_logits_fn *on_logits,
                                       void *user)
{
    if (!may_set(generation))
        return;
    generation->request.on_head_logits = on_logits;
    generation->request.head_user = user;
}

static bool prepare_sampling(struct moe_generation *generation, struct moe_error *error)
{
    struct moe_request_state *request = &generation->request;
    const struct moe_model *model = generation->engine->model;
    int vocabulary = model->info.vocabulary, most = moe_min(MOE_MAX_LOGPROBS, vocabulary);
    if (request->sampler && moe_sampler_vocabulary(request->sampler) != vocabulary)
        return moe_fail_usage(
            error, "the sampler is for a vocabulary of %d, but the model's has %d tokens",
            moe_sampler_vocabulary(request->sampler), vocabulary);
    if (request->ignore_eos && moe_sampler_masker(request->sampler))
        return moe_fail_usage(error, "a constrained reply ends with a stop token, so it cannot "
                                     "ignore those");
    if (generation->top_count < 0 || generation->top_count > most)
        return moe_fail_usage(error, "log-probabilities are given of 0 to %d top tokens, not %d",
                              most, generation->top_count);
    if (request->logprob_count)
        request->logprob_count = 1 + generation->top_count;
    return true;
}

static bool prepare_tracker(struct moe_generation *generation, struct moe_error *error)
{
    struct moe_request_state *request = &generation->request;
    const struct moe_model *model = generation->engine->model;
    const struct moe_conversation *conversation = generation->conversation;
    bool has_budget = generation->reasoning_budget != SIZE_MAX;
    moe_tracker_close(request->tracker); /* of a submission that was refused */
    request->tracker = NULL;
    if (!has_budget && moe_sampler_stops(request->sampler)->count == 0)
        return true;
    if (has_budget && !conversation)
        return moe_fail_usage(error, "a budget for reasoning needs a chat template, and the "
                                     "prompt is plain text");
    if (!model->vocab)
        return moe_fail(error, "stop strings need a vocabulary, and that of %s cannot be read",
                        model->info.path);
    const struct moe_tracker_setup setup = {
        .parser = moe_model_parser(model, conversation, &request->sequence.tokens, request->sampler,
                                   true, error),
        .vocab = model->vocab,
        .syntax = &model->syntax,
        .reasoning_budget = generation->reasoning_budget,
        .may_call = conversation && conversation->tools,
    };
    return (request->tracker = moe_tracker_new(&setup, error)) != NULL;
}

/* Checks the settings, and puts them in the request. */
static bool prepare(struct moe_generation *generation, const struct moe_engine *engine,
                    struct moe_error *error)
{
    if (generation->submitted)
        return moe_fail_usage(error, "a generation is submitted only once");
    if (generation->engine != engine)
        return moe_fail_usage(error, "generations that are submitted together need one engine");
    struct moe_request_state *request = &generation->request;
    size_t most = request->forced ? generation->forced_count : MOE_MAX_CONTEXT;
    if (generation->first_logits >= generation->prompt_length)
        return moe_fail_usage(
            error, "logits are wanted from position %zu on, but the prompt has %zu tokens",
            generation->first_logits, generation->prompt_length);
    request->first_logits = (int)generation->first_logits;
    request->max_tokens =
        (int)fmin(fmin((double)generation->max_tokens, (double)most), MOE_MAX_CONTEXT);
    request->ignore_eos |= request->forced != NULL;
    return moe_engine_check_ready(engine, !request->ignore_eos && request->max_tokens > 0, error) &&
           prepare_sampling(generation, error) && prepare_tracker(generation, error) &&
           (!request->forced || moe_engine_check_tokens(engine, request->forced, most, error));
}

/* Claims the sampler, and only then may change it. */
static bool take_sampler(struct moe_generation *generation, struct moe_error *error)
{
    const struct moe_model *model = generation->engine->model;
    struct moe_request_state *request = &generation->request;
    if (!request->sampler && (moe_model_suppresses_tokens(model) || request->tracker)) {
        const struct moe_sampling greedy = {.top_p = 1};
        moe_sampler_close(generation->own_sampler);
        request->sampler = generation->own_sampler =
            moe_sampler_open(&greedy, model->info.vocabulary, error);
        if (!request->sampler)
            return false;
    }
    if (!moe_sampler_claim(request->sampler, error))
        return false;
    if (moe_model_ban_suppressed(model, request->sampler, error))
        return true;
    moe_sampler_release(request->sampler);
    return false;
}

static void set_submitted(struct moe_generation *generation, bool submitted)
{
    pthread_mutex_lock(&generation->lock);
    generation->submitted = submitted;
    pthread_cond_broadcast(&generation->news);
    pthread_mutex_unlock(&generation->lock);
}

bool moe_submit(struct moe_generation *const *generations, size_t count, struct moe_error *error)
{
    struct moe_request_list requests = TAILQ_HEAD_INITIALIZER(requests);
    int64_t now = moe_nanoseconds();
    for (size_t i = 0; i < count; i++) {
        struct moe_generation *generation = generations[i];
        if (!prepare(generation, generations[0]->engine, error) ||
            !take_sampler(generation, error)) {
            while (i-- > 0) {
                moe_sampler_release(generations[i]->request.sampler);
                set_submitted(generations[i], false);
            }
            return false;
        }
        generation->submission = now;
        set_submitted(generation, true);
        TAILQ_INSERT_TAIL(&requests, &generation->request, link);
    }
    if (count > 0)
        moe_engine_post(generations[0]->engine, &requests);
    return true;
}

/* ---- Reading its events ---- */

/* The caller of take_token and take_event holds the lock. */
static void take_token(struct moe_generation *generation)
{
    size_t index = generation->tokens_read++;
    struct timed_token next = generation->tokens.items[index];
    generation->event =
        (struct moe_event){.kind = MOE_EVENT_TOKEN, .seconds = next.seconds, .token = next.token};
    int count = generation->request.logprob_count;
    if (count == 0)
        return;
    memcpy(generation->event_logprobs, generation->logprobs.items + index * count,
           count * sizeof *generation->event_logprobs);
    set_logprobs(&generation->event, generation->event_logprobs, count);
}

static const struct moe_event *take_event(struct moe_generation *generation)
{
    if (generation->progress.fraction > generation->fraction_read) {
        generation->fraction_read = generation->progress.fraction;
        generation->event = generation->progress;
    } else if (generation->tokens_read < generation->tokens.count) {
        take_token(generation);
        if (generation->tokens_read == generation->tokens.count) /* their room is used again */
            generation->tokens_read = generation->tokens.count = generation->logprobs.count = 0;
    } else {
        return generation->end.finish ? &generation->end : NULL;
    }
    return &generation->event;
}

/* The end of a generation that was never submitted. A wait for its real end would never return. */
static const struct moe_error not_submitted = {.usage = true,
                                               .message = "the generation has not been submitted"};
static const struct moe_event never_submitted = {
    .kind = MOE_EVENT_END, .finish = MOE_FINISH_FAILED, .error = &not_submitted};

const struct moe_event *moe_next_event(struct moe_generation *generation, double seconds)
{
    const double longest = 1e9;
    struct timespec deadline =
        moe_timespec_of(moe_nanoseconds() + (int64_t)(1e9 * fmin(fmax(seconds, 0), longest)));
    pthread_mutex_lock(&generation->lock);
    const struct moe_event *event =
        generation->submitted ? take_event(generation) : &never_submitted;
    for (int status = 0; !event && status == 0; event = take_event(generation))
        status = pthread_cond_clockwait(&generation->news, &generation->lock, CLOCK_MONOTONIC,
                                        &deadline);
    pthread_mutex_unlock(&generation->lock);
    return event;
}

const struct moe_event *moe_await_end(struct moe_generation *generation)
{
    pthread_mutex_lock(&generation->lock);
    generation->awaits_only_end = true;
    while (generation->submitted && !generation->end.finish)
        pthread_cond_wait(&generation->news, &generation->lock);
    generation->awaits_only_end = false;
    const struct moe_event *end = generation->submitted ? &generation->end : &never_submitted;
    pthread_mutex_unlock(&generation->lock);
    return end;
}

/* The engine cannot close before the generation has ended, which needs the lock. */
void moe_generation_cancel(struct moe_generation *generation)
{
    pthread_mutex_lock(&generation->lock);
    generation->request.cancelled = true;
    if (generation->submitted && !generation->end.finish)
        moe_generator_notice_cancellation(generation->engine->generator);
    pthread_mutex_unlock(&generation->lock);
}

void moe_generation_close(struct moe_generation *generation)
{
    if (!generation)
        return;
    moe_generation_cancel(generation);
    moe_await_end(generation);
    pthread_cond_destroy(&generation->news);
    pthread_mutex_destroy(&generation->lock);
    moe_sequence_free(&generation->request.sequence);
    moe_engine_unref(generation->engine);
    moe_tracker_close(generation->request.tracker);
    moe_sampler_close(generation->own_sampler);
    free(generation->tokens.items);
    free(generation->logprobs.items);
    free(generation);
}
