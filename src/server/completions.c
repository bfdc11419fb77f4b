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

/* `offset` counts the characters before token `first`, and is moved on. */
static json_t *scores_from(const struct server_choice *choice, int first, size_t *offset)
{
    const struct server_job *job = choice->job;
    if (job->request->top_logprobs == SERVER_NONE)
        return json_null();
    json_t *tokens = json_array(), *own = json_array(), *top = json_array(),
           *offsets = json_array();
    for (int token = first; token < choice->scored; *offset += count_characters(choice, token++)) {
        const struct moe_logprob *scores = server_choice_scores(choice, token);
        bool known = !isnan(scores->logprob);
        tokens = server_with(tokens, openai_token(job, scores->token));
        own = server_with(own, known ? json_real(scores->logprob) : json_null());
        top = server_with(top, known ? top_of(job, scores) : json_null());
        offsets = server_with(offsets, json_integer((json_int_t)*offset));
    }
    return json_pack("{so so so so}", "tokens", tokens, "token_logprobs", own, "top_logprobs", top,
                     "text_offset", offsets);
}

static json_t *choice_of(const struct server_choice *choice, json_t *text, json_t *scores)
{
    return json_pack("{si so so ss?}", "index", choice->index, "text", text, "logprobs", scores,
                     "finish_reason", openai_finish_reason(choice));
}

static json_t *result(const struct server_job *job)
{
    json_t *choices = json_array();
    for (const struct server_choice *it = job->choices; it < job->choices + job->count; it++)
        choices = server_with(choices, choice_of(it, server_choice_text(it, MOE_ITEM_ANSWER),
                                                 scores_from(it, 0, &(size_t){0})));
    return openai_result(job, choices);
}

static void tell(struct server_stream *stream, struct server_choice *choice, enum server_news news)
{
    if (news == SERVER_PART_BEGINS || news == SERVER_PART_ENDS)
        return;
    json_t *text = news == SERVER_TEXT ? json_incref(server_last_text(server_last_part(choice)))
                                       : json_string(""),
           *scores = json_null();
    if (news == SERVER_SCORES) {
        scores = scores_from(choice, choice->told, &choice->told_characters);
        choice->told = choice->scored;
    }
    openai_send(stream, choice->job, choice_of(choice, text, scores));
}

const struct server_protocol server_completions = {read_request, result,      openai_error, NULL,
                                                   tell,         openai_ping, openai_end};
