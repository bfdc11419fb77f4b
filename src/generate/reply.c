#include "generate/reply.h"

#include "text/sampler.h"

static bool report_overflow(const struct moe_network *network, int position,
                            struct moe_error *error)
{
    bool logits = moe_is_language_model(network->blueprint->graph);
    moe_error_set(error, false, "the %s %d hold a NaN or an infinity",
                  logits ? "logits of position" : "results of row", position);
    moe_node_blame(&network->nodes[network->count - 1], error);
    return moe_fail_in(error, "%s%s", network->model->path, logits ? ": the output layer" : "");
}

static bool hand_over(const struct moe_request_state *request, const float *logits, int position,
                      struct moe_error *error)
{
    error->message[0] = '\0';
    if (request->on_logits(logits, position, request->user, error))
        return true;
    return error->message[0] ? false
                             : moe_fail(error, "the function that takes logits refused them");
}

/* `next` is the best token so far. Logits leave a GPU only where more than that is needed. */
static bool choose(const struct moe_reply_rules *rules, struct moe_request_state *request,
                   struct moe_lane *lane, int output, struct moe_error *error)
{
    const struct moe_tokens *history = &request->sequence.tokens;
    if (request->forced && request->generated < request->max_tokens)
        request->next = request->forced[request->generated];
    else if (!moe_sampler_is_greedy(request->sampler))
        request->next = moe_sample_after(request->sampler, moe_lane_logits(lane, output),
                                         history->ids, history->count);
    if (request->next < 0)
        return moe_fail_usage(error, "no token can go on with the reply: the schema allows no "
                                     "value there, or all that it allows are banned");
    if (request->logprob_count)
        moe_logprobs(moe_lane_logits(lane, output), rules->network->tokens, request->next,
                     request->logprob_count - 1, request->logprobs);
    return true;
}

bool moe_reply_take_logits(const struct moe_reply_rules *rules, struct moe_lineup_segment segment,
                           struct moe_lane *lane, int first_output, struct moe_error *error)
{
    struct moe_request_state *request = segment.request;
    for (int output = first_output; output < first_output + segment.wanted; output++) {
        int position = request->first_logits++;
        if ((request->next = moe_lane_best(lane, output)) < 0)
            return report_overflow(rules->network, position, error);
        if (request->on_logits &&
            !hand_over(request, moe_lane_logits(lane, output), position, error))
            return false;
        if (position + 1 == (int)request->sequence.tokens.count &&
            !choose(rules, request, lane, output, error))
            return false;
    }
    return true;
}

static enum moe_finish limit_reached(const struct moe_reply_rules *rules,
                                     const struct moe_request_state *request)
{
    if (request->generated == request->max_tokens)
        return MOE_FINISH_LENGTH;
    return (int)request->sequence.tokens.count == rules->context ? MOE_FINISH_CONTEXT
                                                                 : MOE_UNFINISHED;
}

bool moe_reply_continue(const struct moe_reply_rules *rules, struct moe_request_state *request,
                        struct moe_error *error)
{
    if ((request->finish = limit_reached(rules, request)))
        return true;
    int32_t token = request->next;
    if (!request->ignore_eos && moe_model_stops_at(rules->model, token)) {
        request->finish = MOE_FINISH_STOP;
        return true;
    }
    if (!moe_tokens_add(&request->sequence.tokens, token, error))
        return false;
    request->generated++;
    request->phase = MOE_DECODE;
    struct moe_stop_search *search = &request->stop_search;
    if (search->stops)
        moe_stop_search_feed(search, moe_decode(request->vocab, token));
    if (search->text.failed)
        return moe_fail(error, "out of memory");
    request->finish = search->found ? MOE_FINISH_STOP_STRING : limit_reached(rules, request);
    return request->on_token(request, token, error);
}
