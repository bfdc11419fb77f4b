/* OpenAI's /v1/chat/completions. */
#include <string.h>

#include "server/fields.h"
#include "server/openai.h"

/* ---- The request ---- */

/* Ollama's clients list a message's images beside its content. They become one part of that. */
static void move_images(struct server_reader *reader, json_t *message)
{
    if (json_array_size(server_take(reader, message, "images", SERVER_LIST)) == 0)
        return;
    json_t *parts = server_take(reader, message, "content", SERVER_STRING | SERVER_LIST);
    if (json_is_string(parts))
        parts = server_keep(reader, json_pack("[{ss sO}]", "type", "text", "text", parts));
    else if (!parts)
        parts = server_keep(reader, json_array());
    server_append(reader, parts, json_pack("{ss}", "type", "image_url"));
    server_set(reader, message, "content", json_incref(parts));
}

/* A message goes to the template as it came, but that every part becomes one of text. The library
 * checks its shape. */
static void read_message(struct server_reader *reader, json_t *message, bool is_newest)
{
    server_check_aliases(reader, message, "chat message");
    move_images(reader, message);
    const char *role = json_string_value(json_object_get(message, "role"));
    json_t *content = json_object_get(message, "content"),
           *refusal = json_object_get(message, "refusal"),
           *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; role && i < json_array_size(content); i++) {
        json_t *text = server_read_text(reader, json_array_get(content, i), role, is_newest);
        if (text &&
            json_array_set_new(content, i, json_pack("{ss sO}", "type", "text", "text", text)) != 0)
            (void)server_fail_for_memory(reader->failure);
    }
    if (json_is_string(refusal) && (!content || json_is_null(content)))
        server_set(reader, message, "content", json_incref(refusal));
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i);
        server_check_rest(reader, call, "chat call");
        server_check_rest(reader, json_object_get(call, "function"), "chat call");
    }
    server_check_rest(reader, message, "chat message");
}

static void read_messages(struct server_reader *reader, struct server_request *request)
{
    json_t *messages = request->messages =
        server_need(reader, reader->body, "messages", SERVER_LIST);
    size_t newest = server_newest_user_message(messages);
    for (size_t i = 0; i < json_array_size(messages); i++)
        read_message(reader, json_array_get(messages, i), i == newest);
}

static void read_tool(struct server_reader *reader, struct server_request *request, json_t *tool)
{
    if (!server_is(json_object_get(tool, "type"), "function")) {
        server_leave_out_tool(reader, request, server_need_word(reader, tool, "type"));
        return;
    }
    json_t *function = json_object_get(tool, "function");
    server_check_aliases(reader, tool, "tool");
    bool strict = false; /* some clients put it beside the function, as in /v1/responses */
    server_take_flag(reader, tool, "strict", &strict);
    if (strict && json_is_object(function))
        server_set(reader, function, "strict", json_true());
    server_append(reader, request->tools, json_incref(tool));
    server_check_rest(reader, tool, "tool");
    server_check_rest(reader, function, "function");
}

static void read_tools(struct server_reader *reader, struct server_request *request)
{
    json_t *tools = server_take(reader, reader->body, "tools", SERVER_LIST);
    for (size_t i = 0; i < json_array_size(tools); i++)
        read_tool(reader, request, json_array_get(tools, i));
    server_take_flag(reader, reader->body, "parallel_tool_calls", &request->parallel_calls);
    json_t *choice =
        server_take(reader, reader->body, "tool_choice", SERVER_STRING | SERVER_OBJECT);
    if (!choice)
        return;
    const char *word = json_is_string(choice) ? json_string_value(choice)
                                              : server_need_word(reader, choice, "type");
    if (strcmp(word, "function") == 0) {
        json_t *function = server_need(reader, choice, "function", SERVER_OBJECT);
        request->tool = server_need_word(reader, function, "name");
        server_check_rest(reader, function, "tool_choice");
    }
    server_read_tool_use(reader, request, request->tool ? "required" : word);
    server_check_rest(reader, choice, "tool_choice");
}

/* vLLM's clients send both members. */
static void read_continuation(struct server_reader *reader, struct server_request *request)
{
    server_take_flag(reader, reader->body, "continue_final_message", &request->continues);
    bool opens_turn = !request->continues;
    server_take_flag(reader, reader->body, "add_generation_prompt", &opens_turn);
    if (opens_turn == request->continues)
        server_failure_set(reader->failure, SERVER_BAD_REQUEST,
                           "'add_generation_prompt' must be false with 'continue_final_message', "
                           "and true without");
}

static void read_request(struct server_reader *reader, struct server_request *request)
{
    json_t *body = reader->body;
    read_messages(reader, request);
    openai_read_options(reader, request);
    read_tools(reader, request);
    read_continuation(reader, request);
    server_hint_effort(reader, request,
                       server_take(reader, body, "reasoning_effort", SERVER_STRING));
    bool scores = false;
    int top = 0;
    server_take_flag(reader, body, "logprobs", &scores);
    server_take_integer(reader, "top_logprobs", 0, MOE_MAX_LOGPROBS, &top);
    request->top_logprobs = scores || top ? top : SERVER_NONE;
    server_check_rest(reader, body, "chat");
}

/* ---- The result ---- */

static json_t *score_of(const struct server_job *job, struct moe_logprob score, json_t *top)
{
    struct moe_span text = moe_decode(job->service->vocab, score.token);
    json_t *bytes = json_array();
    for (size_t i = 0; i < text.length; i++)
        bytes = server_with(bytes, json_integer((unsigned char)text.text[i]));
    return json_pack("{so sf so so*}", "token", openai_token(job, score.token), "logprob",
                     score.logprob, "bytes", bytes, "top_logprobs", top);
}

static json_t *make_scores(struct server_lazy_list *list)
{
    const struct server_choice *choice = list->source;
    const struct server_job *job = choice->job;
    const struct moe_logprob *scores = server_choice_scores(choice, (int)list->next);
    json_t *top = json_array();
    for (int i = 1; i <= job->request->top_logprobs; i++)
        top = server_with(top, score_of(job, scores[i], NULL));
    return top ? score_of(job, *scores, top) : NULL;
}

static json_t *scores_from(const struct server_choice *choice, int first)
{
    if (choice->job->request->top_logprobs == SERVER_NONE)
        return json_null();
    const struct server_lazy_list content = {
        .make = make_scores, .source = choice, .next = first, .end = choice->scored};
    return json_pack("{so sn}", "content", server_lazy(content), "refusal");
}

/* `index` is for a stream, and otherwise NULL. */
static json_t *call_of(const struct server_part *call, json_t *index)
{
    return json_pack("{so* sO ss s{sO sO}}", "index", index, "id", call->id, "type", "function",
                     "function", "name", call->name, "arguments", server_last_text(call));
}

static json_t *message_of(const struct server_choice *choice)
{
    json_t *calls = choice->calls ? json_array() : NULL;
    bool answers = choice->calls == 0, reasons = false;
    for (const struct server_part *part = choice->parts; part < choice->parts + choice->part_count;
         part++) {
        answers |= part->kind == MOE_ITEM_ANSWER;
        reasons |= part->kind == MOE_ITEM_REASONING;
        if (part->kind == MOE_ITEM_CALL)
            calls = server_with(calls, call_of(part, NULL));
    }
    return json_pack(
        "{ss so so* so*}", "role", "assistant", "content",
        answers ? server_choice_text(choice, MOE_ITEM_ANSWER) : json_null(), "reasoning_content",
        reasons ? server_choice_text(choice, MOE_ITEM_REASONING) : NULL, "tool_calls", calls);
}

static json_t *make_choice(struct server_lazy_list *list)
{
    const struct server_choice *choice = (const struct server_choice *)list->source + list->next;
    return json_pack("{si so so ss}", "index", choice->index, "message", message_of(choice),
                     "logprobs", scores_from(choice, 0), "finish_reason",
                     openai_finish_reason(choice));
}

static json_t *result(const struct server_job *job)
{
    return openai_result(job, server_lazy((struct server_lazy_list){
                                  .make = make_choice, .source = job->choices, .end = job->count}));
}

/* ---- The stream ---- */

static void send_delta(struct server_stream *stream, const struct server_choice *choice,
                       json_t *delta, json_t *scores)
{
    openai_send(stream, choice->job,
                json_pack("{si so so? ss?}", "index", choice->index, "delta", delta, "logprobs",
                          scores, "finish_reason", openai_finish_reason(choice)));
}

static void begin(struct server_stream *stream, const struct server_job *job)
{
    for (int i = 0; i < job->count; i++)
        send_delta(stream, &job->choices[i], json_pack("{ss}", "role", "assistant"), NULL);
}

static json_t *delta_of(const struct server_choice *choice)
{
    const struct server_part *part = server_last_part(choice);
    if (part->kind == MOE_ITEM_CALL)
        return json_pack("{s[o]}", "tool_calls", call_of(part, json_integer(choice->calls - 1)));
    return json_pack("{sO}", part->kind == MOE_ITEM_ANSWER ? "content" : "reasoning_content",
                     server_last_text(part));
}

static void tell(struct server_stream *stream, struct server_choice *choice, enum server_news news)
{
    if (news == SERVER_TEXT)
        send_delta(stream, choice, delta_of(choice), NULL);
    else if (news == SERVER_SCORES)
        send_delta(stream, choice, json_object(), scores_from(choice, choice->scored - 1));
    else if (news == SERVER_ENDS)
        send_delta(stream, choice, json_object(), NULL);
}

const struct server_protocol server_chat = {.read = read_request,
                                            .result = result,
                                            .error = openai_error,
                                            .begin = begin,
                                            .news = tell,
                                            .ping = openai_ping,
                                            .end = openai_end};
