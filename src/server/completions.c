/* OpenAI's /v1/completions. */
#include <math.h>

#include "server/fields.h"
#include "server/openai.h"

enum { USUAL_MAX_TOKENS = 16 };

static void read_request(struct server_reader *reader, struct server_request *request)
{
    json_t *prompt = server_need(reader, reader->body, "prompt", SERVER_STRING | SERVER_LIST);
    bool is_one = json_is_string(prompt) || json_is_number(json_array_get(prompt, 0));
    request->prompts = is_one ? server_keep(reader, json_pack("[O]", prompt)) : prompt;
    if (request->max_tokens == SERVER_NONE)
        request->max_tokens = USUAL_MAX_TOKENS;
    openai_read_options(reader, request);
    server_take_flag(reader, reader->body, "echo", &request->echo);
    if (!json_is_false(json_object_get(reader->body, "logprobs")))
        server_take_integer(reader, "logprobs", 0, MOE_MAX_LOGPROBS, &request->top_logprobs);
    server_check_rest(reader, reader->body, "completions");
}

/* The top ones, and the token itself. Of two with one spelling, the likelier stays. */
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
    struct moe_span text =
        moe_decode(choice->job->service->vocab, server_choice_scores(choice, token)->token);
    bool shown = !text.markup || (choice->job->request->echo && token < choice->usage.prompt);
    size_t count = 0;
    for (size_t i = 0; shown && i < text.length; i++)
        count += (text.text[i] & 0xc0) != 0x80;
    return count;
}

static const struct moe_logprob *scores_at(const struct server_lazy_list *list)
{
    return server_choice_scores(list->source, (int)list->next);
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
                                                 .end = choice->scored,
                                                 .carried = choice->told_characters});
}

/* Those that no stream has sent. */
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
                     "finish_reason", openai_finish_reason(choice));
}

static json_t *make_choice(struct server_lazy_list *list)
{
    const struct server_choice *choice = (const struct server_choice *)list->source + list->next;
    return choice_of(choice, server_choice_text(choice, MOE_ITEM_ANSWER), scores_of(choice));
}

static json_t *result(const struct server_job *job)
{
    return openai_result(job, server_lazy((struct server_lazy_list){
                                  .make = make_choice, .source = job->choices, .end = job->count}));
}

static void tell(struct server_stream *stream, struct server_choice *choice, enum server_news news)
{
    if (news == SERVER_PART_BEGINS || news == SERVER_PART_ENDS)
        return;
    json_t *text = news == SERVER_TEXT ? json_incref(server_last_text(server_last_part(choice)))
                                       : json_string(""),
           *scores = json_null();
    if (news == SERVER_SCORES) {
        scores = scores_of(choice);
        while (choice->told < choice->scored)
            choice->told_characters += count_characters(choice, choice->told++);
    }
    openai_send(stream, choice->job, choice_of(choice, text, scores));
}

const struct server_protocol server_completions = {.read = read_request,
                                                   .result = result,
                                                   .error = openai_error,
                                                   .begin = NULL,
                                                   .news = tell,
                                                   .ping = openai_ping,
                                                   .end = openai_end};
