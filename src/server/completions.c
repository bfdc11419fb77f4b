/* OpenAI's /v1/completions. */
#include <math.h>

#include "server/openai.h"

enum { USUAL_MAX_TOKENS = 16 };

static void read_request(struct server_request *request)
{
    json_t *prompt = server_need(request, request->body, "prompt", SERVER_STRING | SERVER_LIST);
    bool is_one = json_is_string(prompt) || json_is_number(json_array_get(prompt, 0));
    request->prompts = is_one ? server_keep(request, json_pack("[O]", prompt)) : prompt;
    if (request->max_tokens == SERVER_NONE)
        request->max_tokens = USUAL_MAX_TOKENS;
    openai_read_options(request);
    server_take_flag(request, request->body, "echo", &request->echo);
    if (!json_is_false(json_object_get(request->body, "logprobs")))
        server_take_integer(request, "logprobs", 0, MOE_MAX_LOGPROBS, &request->top_logprobs);
    server_check_rest(request, request->body, "completions");
}

/* The top tokens, and the token itself. Of two with one spelling, the likelier stays. */
static json_t *top_of(const struct server_job *job, const struct moe_logprob *scores)
{
    json_t *top = json_object();
    int count = 1 + job->request->top_logprobs;
    for (int rank = 1; top && rank <= count; rank++) {
        struct moe_logprob score = scores[rank % count];
        json_t *token = openai_token(job, score.token);
        const char *key = json_string_value(token);
        size_t length = json_string_length(token);
        if (!json_object_getn(top, key, length) &&
            json_object_setn_new(top, key, length, json_real(score.logprob)) != 0) {
            json_decref(top);
            top = NULL;
        }
        json_decref(token);
    }
    return top;
}

/* A special token is in the text only where it is echoed. */
static size_t count_characters(const struct server_choice *choice, int token)
{
    struct moe_span text = moe_decode(choice->job->request->service->vocab,
                                      moe_scores_of(&choice->reply, token)->token);
    bool shown = !text.markup || (choice->job->request->echo && token < (int)choice->prompt->count);
    size_t count = 0;
    for (size_t i = 0; shown && i < text.length; i++)
        count += (text.text[i] & 0xc0) != 0x80;
    return count;
}

static const struct moe_logprob *scores_at(const struct server_lazy_list *list)
{
    const struct server_choice *choice = list->source;
    return moe_scores_of(&choice->reply, list->next);
}

static json_t *make_token(struct server_lazy_list *list)
{
    const struct server_choice *choice = list->source;
    return openai_token(choice->job, scores_at(list)->token);
}

static json_t *make_own(struct server_lazy_list *list)
{
    double logprob = scores_at(list)->logprob;
    return isnan(logprob) ? json_null() : json_real(logprob);
}

static json_t *make_top(struct server_lazy_list *list)
{
    const struct server_choice *choice = list->source;
    return isnan(scores_at(list)->logprob) ? json_null() : top_of(choice->job, scores_at(list));
}

static json_t *make_offset(struct server_lazy_list *list)
{
    size_t offset = list->carried;
    list->carried += count_characters(list->source, (int)list->next);
    return json_integer((json_int_t)offset);
}

static json_t *list_untold(const struct server_choice *choice,
                           json_t *(*make)(struct server_lazy_list *))
{
    return server_lazy((struct server_lazy_list){.make = make,
                                                 .source = choice,
                                                 .next = choice->told,
                                                 .end = choice->reply.scored,
                                                 .carried = choice->told_characters});
}

/* The scores that no stream has sent. */
static json_t *scores_of(const struct server_choice *choice)
{
    if (choice->job->request->top_logprobs == SERVER_NONE)
        return json_null();
    return json_pack("{so so so so}", "tokens", list_untold(choice, make_token), "token_logprobs",
                     list_untold(choice, make_own), "top_logprobs", list_untold(choice, make_top),
                     "text_offset", list_untold(choice, make_offset));
}

static json_t *choice_of(const struct server_choice *choice, json_t *text, json_t *scores)
{
    return json_pack("{si so so ss?}", "index", choice->index, "text", text, "logprobs", scores,
                     "finish_reason", moe_transcript_ending(&choice->reply).openai);
}

static json_t *make_choice(struct server_lazy_list *list)
{
    const struct server_choice *choice = (const struct server_choice *)list->source + list->next;
    return choice_of(choice, moe_transcript_text(&choice->reply, MOE_ITEM_ANSWER),
                     scores_of(choice));
}

static json_t *result(const struct server_job *job)
{
    return openai_result(job, make_choice);
}

static void tell(struct server_choice *choice, enum moe_news news)
{
    if (news == MOE_PASSAGE_GROWS) {
        json_t *text = moe_json_string(moe_latest_text(moe_last_passage(&choice->reply)));
        openai_send(choice->job, choice_of(choice, text, json_null()));
    } else if (news == MOE_TOKEN_SCORED) {
        openai_send(choice->job, choice_of(choice, json_string(""), scores_of(choice)));
        while (choice->told < choice->reply.scored)
            choice->told_characters += count_characters(choice, choice->told++);
    }
}

static void end_choice(struct server_choice *choice)
{
    openai_send(choice->job, choice_of(choice, json_string(""), json_null()));
}

const struct server_protocol server_completions = {.read = read_request,
                                                   .result = result,
                                                   .error = openai_error,
                                                   .news = tell,
                                                   .ping = openai_ping,
                                                   .end_choice = end_choice,
                                                   .end = openai_end};
