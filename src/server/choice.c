/* One choice of a job: from its generation's events to parts and scores.
 *
 * The engine's thread writes the scores of an echoed prompt. It has done so before the first token
 * or the end comes, and until then the job's thread leaves `scores` alone. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/job.h"

static size_t scores_a_token(const struct server_choice *choice)
{
    return 1 + choice->job->request->top_logprobs;
}

const struct moe_logprob *server_choice_scores(const struct server_choice *choice, int token)
{
    return choice->scores + token * scores_a_token(choice);
}

/* ---- Preparing ---- */

static bool add_biases(struct moe_sampler *sampler, json_t *biases, struct moe_error *error)
{
    const char *key;
    json_t *bias;
    json_object_foreach (biases, key, bias) {
        char *end;
        long token = strtol(key, &end, 10);
        if (!isdigit((unsigned char)*key) || *end || token > INT32_MAX ||
            !(json_is_number(bias) || json_is_false(bias))) {
            *error = (struct moe_error){.usage = true,
                                        .message = "'logit_bias' must map token ids to numbers"};
            return false;
        }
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
        moe_sampler_open(&sampling, moe_model_info(job->service->model)->vocabulary, error);
    bool ok =
        sampler && moe_sampler_set_penalties(sampler, &request->penalties, error) &&
        moe_sampler_set_reply_penalties(sampler, request->presence_penalty,
                                        request->frequency_penalty, error) &&
        add_biases(sampler, request->biases, error) &&
        moe_sampler_bar_calls(sampler, job->service->model, job->prompts.conversation, error) &&
        (!job->prompts.grammar || moe_sampler_set_grammar(sampler, job->prompts.grammar, error));
    for (size_t i = 0; ok && i < json_array_size(request->stops); i++) {
        const json_t *stop = json_array_get(request->stops, i);
        ok =
            moe_sampler_add_stop(sampler, json_string_value(stop), json_string_length(stop), error);
    }
    return ok;
}

static bool score_prompt(const float *logits, size_t position, void *user, struct moe_error *error)
{
    const struct server_choice *choice = user;
    (void)error;
    if (position + 1 < choice->prompt->count)
        moe_logprobs(logits, moe_model_info(choice->job->service->model)->vocabulary,
                     choice->prompt->ids[position + 1], choice->job->request->top_logprobs,
                     choice->scores + (position + 1) * scores_a_token(choice));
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

bool server_choice_prepare(struct server_choice *choice, struct server_failure *failure)
{
    const struct server_job *job = choice->job;
    const struct server_request *request = job->request;
    const struct moe_tokens *prompt = choice->prompt;
    struct moe_error error;
    if (!open_sampler(choice, &error) ||
        !(choice->parser = moe_parser_new(job->service->model, job->prompts.conversation, prompt,
                                          choice->sampler, &error)) ||
        !(choice->generation =
              moe_generation_new(job->service->engine, prompt->ids, prompt->count, &error)) ||
        !choose_cache(choice->generation, request, &error))
        return server_refuse(failure, "%s", error.message);
    choice->usage.prompt = (int)prompt->count;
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
    if (!(choice->scores = calloc(prompt->count * scores_a_token(choice), sizeof *choice->scores)))
        return server_fail_for_memory(failure);
    choice->scores[0] = (struct moe_logprob){.token = prompt->ids[0], .logprob = NAN};
    moe_generation_set_on_logits(choice->generation, 0, score_prompt, choice);
    return true;
}

/* ---- Taking events. These fail where memory runs out, or a value does not fit its schema. ---- */

static void tell(struct server_choice *choice, enum server_news news)
{
    if (choice->job->tell)
        choice->job->tell(choice, news, choice->job->listener);
}

static void end_part(struct server_choice *choice)
{
    struct server_part *part = server_last_part(choice);
    if (!part || part->whole)
        return;
    part->whole = true;
    tell(choice, SERVER_PART_ENDS);
}

static bool begin_part(struct server_choice *choice, const struct moe_item *item)
{
    end_part(choice);
    struct server_part *parts = reallocarray(choice->parts, choice->part_count + 1, sizeof *parts);
    if (!parts)
        return false;
    choice->parts = parts;
    parts[choice->part_count++] = (struct server_part){.kind = item->kind,
                                                       .texts = json_array(),
                                                       .name = json_string(item->name),
                                                       .id = json_string(item->id)};
    choice->calls += item->kind == MOE_ITEM_CALL;
    tell(choice, SERVER_PART_BEGINS);
    return true;
}

/* One string, from those of a list from `first` on. */
static json_t *join(const json_t *texts, size_t first)
{
    size_t length = 0;
    for (size_t i = first; i < json_array_size(texts); i++)
        length += json_string_length(json_array_get(texts, i));
    char *joined = malloc(length + 1), *end = joined;
    for (size_t i = first; joined && i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        end = mempcpy(end, json_string_value(text), json_string_length(text));
    }
    json_t *string = json_stringn(joined, length);
    free(joined);
    return string;
}

/* A string for each token would take many times the text's room, so the latest are joined now and
 * then. */
static bool join_latest(struct server_part *part)
{
    enum { MOST_LOOSE = 64 };
    size_t count = json_array_size(part->texts);
    if (count - part->joined < MOST_LOOSE)
        return true;
    json_t *text = join(part->texts, part->joined);
    while (count > part->joined)
        json_array_remove(part->texts, --count);
    part->joined++;
    return json_array_append_new(part->texts, text) == 0;
}

static bool add_item(struct server_choice *choice, const struct moe_item *item)
{
    const struct server_part *last = server_last_part(choice);
    if ((!last || last->whole || last->kind != item->kind) && !begin_part(choice, item))
        return false;
    if (!join_latest(server_last_part(choice)) ||
        json_array_append_new(server_last_part(choice)->texts,
                              json_stringn(item->text, item->length)) != 0)
        return false;
    tell(choice, SERVER_TEXT);
    if (item->kind == MOE_ITEM_REASONING)
        choice->usage.reasoning = choice->usage.generated;
    if (item->kind == MOE_ITEM_CALL)
        end_part(choice);
    return true;
}

static bool has_its_one_call(const struct server_choice *choice)
{
    return choice->calls > 0 && !choice->job->request->parallel_calls;
}

static bool take_items(struct server_choice *choice)
{
    for (const struct moe_item *item;
         !has_its_one_call(choice) && (item = moe_parser_next(choice->parser));)
        if (!add_item(choice, item))
            return false;
    return true;
}

static bool echo_prompt(struct server_choice *choice)
{
    const struct server_job *job = choice->job;
    json_t *given = json_array_get(job->request->prompts, choice->index / job->request->choices);
    json_t *text =
        json_is_string(given) ? json_incref(given) : server_decode(job->service, choice->prompt);
    bool ok = text && add_item(choice, &(struct moe_item){.kind = MOE_ITEM_ANSWER,
                                                          .text = json_string_value(text),
                                                          .length = json_string_length(text)});
    json_decref(text);
    choice->scored = choice->scores ? (int)choice->prompt->count : 0;
    if (choice->scored)
        tell(choice, SERVER_SCORES);
    return ok;
}

static bool add_scores(struct server_choice *choice, const struct moe_event *event)
{
    size_t width = scores_a_token(choice);
    bool waits = choice->job->prompts.conversation != NULL;
    size_t row = waits ? choice->usage.generated - 1 : choice->scored;
    struct moe_logprob *scores = reallocarray(choice->scores, (row + 1) * width, sizeof *scores);
    if (!scores)
        return false;
    choice->scores = scores;
    scores += row * width;
    *scores = (struct moe_logprob){.token = event->token, .logprob = event->logprob};
    memcpy(scores + 1, event->top, event->top_count * sizeof *scores);
    if (!waits) {
        choice->scored++;
        tell(choice, SERVER_SCORES);
    }
    return true;
}

/* The parser may hold a token back for long before it shows the token to be the answer's. */
static void score_answer(struct server_choice *choice)
{
    size_t width = scores_a_token(choice), index;
    if (!choice->job->prompts.conversation || !choice->scores)
        return;
    while (moe_parser_next_answer_token(choice->parser, &index)) {
        memmove(choice->scores + choice->scored++ * width, choice->scores + index * width,
                width * sizeof *choice->scores);
        tell(choice, SERVER_SCORES);
    }
}

static void end(struct server_choice *choice, const struct moe_event *event)
{
    end_part(choice);
    choice->usage.cached = (int)event->cached_tokens;
    bool stopped = event->finish == MOE_FINISH_STOP || event->finish == MOE_FINISH_STOP_STRING;
    if (has_its_one_call(choice) || (choice->calls && stopped))
        choice->finish = SERVER_CALLS;
    else if (event->finish == MOE_FINISH_STOP)
        choice->finish = SERVER_END_OF_TURN;
    else if (event->finish == MOE_FINISH_STOP_STRING)
        choice->finish = SERVER_STOP_STRING;
    else
        choice->finish =
            event->finish == MOE_FINISH_CONTEXT ? SERVER_FULL_CONTEXT : SERVER_MAX_TOKENS;
    tell(choice, SERVER_ENDS);
}

static bool take_token(struct server_choice *choice, const struct moe_event *event,
                       struct moe_error *error)
{
    struct server_service *service = choice->job->service;
    if (choice->usage.generated++ == 0)
        server_count_first_token(&service->metrics, event->seconds);
    service->metrics.generated_tokens++;
    if (!moe_parser_feed(choice->parser, moe_decode(service->vocab, event->token), error) ||
        !take_items(choice) || (event->top && !add_scores(choice, event)))
        return false;
    score_answer(choice);
    if (has_its_one_call(choice)) {
        moe_generation_cancel(choice->generation);
        end(choice, moe_await_end(choice->generation));
    }
    return true;
}

/* Evaluation tools drop the last of an echo's scores unseen, so a stop token must have one too. */
static bool take_end(struct server_choice *choice, const struct moe_event *event,
                     struct moe_error *error)
{
    if (!moe_parser_finish(choice->parser, event->finish != MOE_FINISH_STOP, error) ||
        !take_items(choice) ||
        (event->top && choice->job->request->echo && !add_scores(choice, event)))
        return false;
    score_answer(choice);
    end(choice, event);
    return true;
}

bool server_choice_take(struct server_choice *choice, const struct moe_event *event,
                        struct server_failure *failure)
{
    if (event->kind == MOE_EVENT_PROGRESS)
        return true;
    if (event->error)
        return server_fail(failure, event->error->usage ? SERVER_BAD_REQUEST : SERVER_FAULT, "%s",
                           event->error->message);
    bool ok = choice->has_begun || !choice->job->request->echo || echo_prompt(choice);
    choice->has_begun = true;
    struct moe_error error = {.message = "out of memory"};
    ok = ok && (event->kind == MOE_EVENT_TOKEN ? take_token(choice, event, &error)
                                               : take_end(choice, event, &error));
    if (ok)
        return true;
    if (strcmp(error.message, "out of memory") == 0)
        return server_fail_for_memory(failure);
    failure->summary = "the reply does not fit its schema";
    return server_fail(failure, SERVER_FAULT, "%s", error.message);
}

json_t *server_part_text(const struct server_part *part)
{
    return join(part->texts, 0);
}

json_t *server_choice_text(const struct server_choice *choice, enum moe_item_kind kind)
{
    json_t *texts = json_array();
    int status = 0;
    for (int i = 0; i < choice->part_count; i++)
        if (choice->parts[i].kind == kind)
            status |= json_array_extend(texts, choice->parts[i].texts);
    json_t *text = status == 0 ? join(texts, 0) : NULL;
    json_decref(texts);
    return text;
}

void server_choice_close(struct server_choice *choice)
{
    moe_generation_close(choice->generation);
    moe_parser_close(choice->parser);
    moe_sampler_close(choice->sampler);
    for (int i = 0; i < choice->part_count; i++) {
        json_decref(choice->parts[i].texts);
        json_decref(choice->parts[i].name);
        json_decref(choice->parts[i].id);
    }
    free(choice->parts);
    free(choice->scores);
}
