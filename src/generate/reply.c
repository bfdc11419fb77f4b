#include "generate/reply.h"

#include "generate/masks.h"
#include "generate/speculation.h"
#include "text/sampler/sampler.h"

static bool report_overflow(const struct moe_network *network, int position,
                            struct moe_error *error)
{
    bool logits = moe_is_language_model(network->resolved->graph);
    moe_error_set(error, false, "the %s %d hold a NaN or an infinity",
                  logits ? "logits of position" : "results of row", position);
    moe_node_blame(&network->nodes[network->count - 1], error);
    return moe_fail_in(error, "%s%s", network->model->path, logits ? ": the output layer" : "");
}

static bool hand_over(moe_logits_fn *on_logits, void *user, const float *logits, int position,
                      struct moe_error *error)
{
    error->message[0] = '\0';
    if (on_logits(logits, position, user, error))
        return true;
    return error->message[0] ? false
                             : moe_fail(error, "the function that takes logits refused them");
}

/* Logits leave a GPU only where its top-k candidates will not do. */
static int32_t sample(struct moe_request_state *request, struct moe_buffer_set *set, int output)
{
    const struct moe_tokens *history = &request->sequence.tokens;
    const struct moe_candidates *list = moe_buffer_set_candidates(set, output);
    if (list && moe_candidates_suffice(request->sampler, list))
        return moe_sample_candidates(request->sampler, list);
    return moe_sample_after(request->sampler, moe_buffer_set_logits(set, output), history->ids,
                            history->count);
}

static bool report_dead_end(const struct moe_sampler *sampler, struct moe_error *error)
{
    const struct moe_error *failure = moe_masker_failure(moe_sampler_masker(sampler));
    if (!failure)
        return moe_fail_usage(error, "no token can go on with the reply: the schema allows no "
                                     "value there, or all that it allows are banned");
    *error = *failure;
    return false;
}

/* Sets the request's `next`, which until now is the best token. */
static bool choose(const struct moe_config *config, struct moe_request_state *request,
                   struct moe_buffer_set *set, int output, struct moe_error *error)
{
    int32_t closing = moe_tracker_forced_token(request->tracker);
    moe_sampler_exclude(request->sampler, moe_tracker_barred_token(request->tracker));
    if (request->forced && request->generated < request->max_tokens)
        request->next = request->forced[request->generated];
    else if (closing >= 0 && moe_sampler_force(request->sampler, closing))
        request->next = closing;
    else if (!moe_sampler_is_greedy(request->sampler))
        request->next = sample(request, set, output);
    if (request->next < 0)
        return report_dead_end(request->sampler, error);
    if (request->logprob_count)
        moe_logprobs(moe_buffer_set_logits(set, output), config->network->tokens, request->next,
                     request->logprob_count - 1, request->logprobs);
    return true;
}

static bool take_logits(const struct moe_config *config, struct moe_scheduled_segment segment,
                        struct moe_buffer_set *set, int first_output, struct moe_error *error)
{
    struct moe_request_state *request = segment.request;
    for (int output = first_output; output < first_output + segment.output_count; output++) {
        int position = request->first_logits++;
        if ((request->next = moe_buffer_set_best(set, output)) < 0)
            return report_overflow(config->network, position, error);
        if (request->on_logits && !hand_over(request->on_logits, request->user,
                                             moe_buffer_set_logits(set, output), position, error))
            return false;
        if (position + 1 == (int)request->sequence.tokens.count &&
            !choose(config, request, set, output, error))
            return false;
    }
    return true;
}

static enum moe_finish limit_reached(const struct moe_config *config,
                                     const struct moe_request_state *request)
{
    if (request->generated == request->max_tokens)
        return MOE_FINISH_LENGTH;
    return (int)request->sequence.tokens.count == config->longest ? MOE_FINISH_CONTEXT
                                                                  : MOE_UNFINISHED;
}

static bool go_on(const struct moe_config *config, struct moe_request_state *request,
                  struct moe_error *error)
{
    if ((request->finish = limit_reached(config, request)))
        return true;
    int32_t token = request->next;
    if (!request->ignore_eos && moe_model_stops_at(config->model, token)) {
        request->finish = MOE_FINISH_STOP;
        return moe_tracker_check_stop(request->tracker, &request->finish, error);
    }
    if (!moe_tokens_add(&request->sequence.tokens, token, error))
        return false;
    request->generated++;
    request->phase = MOE_DECODE;
    request->finish = limit_reached(config, request);
    return (!request->tracker || moe_tracker_take(request->tracker, token, error)) &&
           moe_tracker_check_stop(request->tracker, &request->finish, error) &&
           request->on_token(request, token, error);
}

static bool take_rows(const struct moe_config *config, struct moe_store *store,
                      struct moe_scheduled_segment rows, struct moe_buffer_set *set,
                      int first_output)
{
    struct moe_request_state *request = rows.request;
    struct moe_sequence *sequence = &request->sequence;
    if (!take_logits(config, rows, set, first_output, &request->error))
        return false;
    moe_sequence_commit(store, sequence, rows.rows);
    if (request->generated == 0)
        request->on_progress(request, sequence->computed / (double)sequence->tokens.count);
    return sequence->computed < (int)sequence->tokens.count ||
           go_on(config, request, &request->error);
}

/* One row at a time, as if each were a step of its own. A slow mask ends the draft. */
static bool verify(const struct moe_config *config, struct moe_store *store,
                   struct moe_outcome outcome)
{
    struct moe_request_state *request = outcome.segment.request;
    struct moe_draft *draft = &request->draft;
    const struct moe_scheduled_segment one_row = {.request = request, .rows = 1, .output_count = 1};
    int accepted = 0;
    bool ok;
    while ((ok = take_rows(config, store, one_row, outcome.set, outcome.first_output + accepted)) &&
           !request->finish && accepted < draft->length &&
           request->next == draft->tokens[accepted] && moe_mask_is_ready(request))
        accepted++;
    moe_sequence_take_back(store, &request->sequence);
    moe_end_draft(draft, accepted);
    return ok;
}

bool moe_reply_take(const struct moe_config *config, struct moe_store *store,
                    struct moe_outcome outcome)
{
    struct moe_request_state *request = outcome.segment.request;
    bool finite = moe_buffer_set_check_segment(outcome.set, outcome.index, &request->error);
    if (request->draft.length == 0)
        return finite ? take_rows(config, store, outcome.segment, outcome.set, outcome.first_output)
                      : moe_fail_in(&request->error, "%s", config->network->model->path);
    if (finite)
        return verify(config, store, outcome);
    /* The fault may lie in a wrong guess, so the step is made again with no draft. */
    moe_sequence_take_back(store, &request->sequence);
    moe_end_draft(&request->draft, 0);
    request->draft.barred = true;
    return true;
}

/* Any token will do where the head's logits are not finite. */
bool moe_reply_take_guess(struct moe_request_state *request, int index, struct moe_buffer_set *set,
                          int output)
{
    request->draft.tokens[index] = moe_max(moe_buffer_set_best(set, output), 0);
    return !request->on_head_logits ||
           hand_over(request->on_head_logits, request->head_user,
                     moe_buffer_set_logits(set, output), request->sequence.computed + index,
                     &request->error);
}
