/* One choice of a job: its generation, and the transcript of its reply.
 *
 * The engine's thread writes the scores of an echoed prompt. The writing is over before the first
 * token or the end comes, and until then the job's thread leaves the scores alone. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "server/protocol.h"

/* ---- Preparing ---- */

static bool add_biases(struct moe_sampler *sampler, json_t *biases, struct moe_error *error)
{
    const char *key;
    json_t *bias;
    json_object_foreach (biases, key, bias) {
        char *end;
        long token = strtol(key, &end, 10);
        if (!isdigit((unsigned char)*key) || *end || token > INT32_MAX ||
            !(json_is_number(bias) || json_is_false(bias)))
            return moe_fail_usage(error, "'logit_bias' must map token ids to numbers");
        double value = json_is_false(bias) ? -INFINITY : json_number_value(bias);
        if (!moe_sampler_add_bias(sampler, (int32_t)token, value, error))
            return false;
    }
    return true;
}

static bool open_sampler(struct server_choice *choice, struct moe_error *error)
{
    const struct server_job *job = choice->job;
    const struct server_request *request = job->request;
    struct moe_sampling sampling = request->sampling;
    sampling.seed += choice->index % request->choices;
    struct moe_sampler *sampler = choice->sampler =
        moe_sampler_open(&sampling, moe_model_info(request->service->model)->vocabulary, error);
    bool ok =
        sampler && moe_sampler_set_penalties(sampler, &request->penalties, error) &&
        moe_sampler_set_reply_penalties(sampler, request->presence_penalty,
                                        request->frequency_penalty, error) &&
        add_biases(sampler, request->biases, error) &&
        moe_sampler_bar_calls(sampler, request->service->model, job->prompts.conversation, error) &&
        (!job->prompts.grammar || moe_sampler_set_grammar(sampler, job->prompts.grammar, error));
    for (size_t i = 0; ok && i < json_array_size(request->stops); i++) {
        struct moe_span stop = moe_json_span(json_array_get(request->stops, i));
        ok = moe_sampler_add_stop(sampler, stop.text, stop.length, error);
    }
    return ok;
}

static bool score_prompt(const float *logits, size_t position, void *user, struct moe_error *error)
{
    const struct server_choice *choice = user;
    (void)error;
    if (position + 1 < choice->prompt->count)
        moe_logprobs(logits, moe_model_info(choice->job->request->service->model)->vocabulary,
                     choice->prompt->ids[position + 1], choice->job->request->top_logprobs,
                     moe_scores_of(&choice->reply, position + 1));
    return true;
}

static bool choose_cache(struct moe_generation *generation, const struct server_request *request,
                         struct moe_error *error)
{
    const char *key = request->api_key, *salt = json_string_value(request->cache_salt);
    moe_generation_set_cache_reuse(generation, request->reuses_cache);
    return (!key || moe_generation_add_cache_salt(generation, key, strlen(key), error)) &&
           (!salt || moe_generation_add_cache_salt(generation, salt,
                                                   json_string_length(request->cache_salt), error));
}

static void tell(void *listener, enum moe_news news)
{
    struct server_choice *choice = listener;
    if (choice->job->stream)
        choice->job->protocol->news(choice, news);
}

bool server_choice_prepare(struct server_choice *choice)
{
    const struct server_job *job = choice->job;
    struct server_request *request = job->request;
    const struct moe_tokens *prompt = choice->prompt;
    struct moe_transcript *reply = &choice->reply;
    *reply = (struct moe_transcript){.width = 1 + request->top_logprobs,
                                     .scores_answer_only = job->prompts.conversation != NULL,
                                     .takes_one_call = !request->parallel_calls,
                                     .tell = tell,
                                     .listener = choice};
    struct moe_error error;
    if (!open_sampler(choice, &error) ||
        !(reply->parser = moe_parser_new(request->service->model, job->prompts.conversation, prompt,
                                         choice->sampler, &error)) ||
        !(choice->generation =
              moe_generation_new(request->service->engine, prompt->ids, prompt->count, &error)) ||
        !choose_cache(choice->generation, request, &error))
        return server_refuse(request, "%s", error.message);
    moe_generation_set_sampler(choice->generation, choice->sampler);
    moe_generation_set_conversation(choice->generation, job->prompts.conversation);
    if (job->prompts.conversation && request->reasoning_budget != SERVER_NONE)
        moe_generation_set_reasoning_budget(choice->generation, request->reasoning_budget);
    moe_generation_set_ignore_eos(choice->generation, request->ignore_eos);
    if (request->max_tokens != SERVER_NONE)
        moe_generation_set_max_tokens(choice->generation, request->max_tokens);
    if (request->top_logprobs == SERVER_NONE)
        return true;
    moe_generation_set_logprobs(choice->generation, request->top_logprobs);
    if (!request->echo)
        return true;
    if (!moe_reserve(&reply->scores, prompt->count * reply->width))
        return server_fail_for_memory(request);
    reply->scores.items[0] = (struct moe_logprob){.token = prompt->ids[0], .logprob = NAN};
    moe_generation_set_on_logits(choice->generation, 0, score_prompt, choice);
    return true;
}

/* ---- Taking events ---- */

static bool echo_prompt(struct server_choice *choice)
{
    const struct server_request *request = choice->job->request;
    json_t *given = json_array_get(request->prompts, choice->index / request->choices);
    json_t *text = json_is_string(given) ? json_incref(given)
                                         : server_decode(request->service, choice->prompt);
    bool ok = text && moe_transcribe_item(&choice->reply,
                                          &(struct moe_item){.kind = MOE_ITEM_ANSWER,
                                                             .text = json_string_value(text),
                                                             .length = json_string_length(text)});
    json_decref(text);
    choice->reply.scored = choice->reply.width ? (int)choice->prompt->count : 0;
    if (choice->reply.scored)
        tell(choice, MOE_TOKEN_SCORED);
    return ok;
}

static bool take_event(struct server_choice *choice, const struct moe_event *event,
                       struct moe_error *error)
{
    struct server_job *job = choice->job;
    struct server_service *service = job->request->service;
    struct moe_transcript *reply = &choice->reply;
    if (reply->tokens == 0 && job->request->echo && !echo_prompt(choice))
        return moe_fail(error, "out of memory");
    if (event->kind == MOE_EVENT_TOKEN) {
        if (reply->tokens == 0)
            server_count_first_token(&service->metrics, event->seconds);
        service->metrics.generated_tokens++;
        if (!moe_transcribe_token(reply, event, moe_decode(service->vocab, event->token), error))
            return false;
        if (!moe_has_its_one_call(reply))
            return true;
        moe_generation_cancel(choice->generation);
        event = moe_await_end(choice->generation);
    }
    choice->cached_tokens = (int)event->cached_tokens;
    /* Evaluation tools drop the last of an echo's scores unseen, so a stop token needs one too. */
    if (!moe_transcribe_end(reply, event->finish, job->request->echo ? event : NULL, error))
        return false;
    if (job->stream && job->protocol->end_choice)
        job->protocol->end_choice(choice);
    return true;
}

bool server_choice_take(struct server_choice *choice, const struct moe_event *event)
{
    struct server_request *request = choice->job->request;
    struct moe_error error;
    if (event->error)
        return server_fail(request, event->error->usage ? SERVER_BAD_REQUEST : SERVER_FAULT, "%s",
                           event->error->message);
    if (event->kind == MOE_EVENT_PROGRESS || take_event(choice, event, &error))
        return true;
    if (strcmp(error.message, "out of memory") == 0)
        return server_fail_for_memory(request);
    request->failure.summary = "the reply does not fit its schema";
    return server_fail(request, SERVER_FAULT, "%s", error.message);
}

void server_choice_close(struct server_choice *choice)
{
    moe_generation_close(choice->generation);
    moe_transcript_close(&choice->reply);
    moe_sampler_close(choice->sampler);
}
