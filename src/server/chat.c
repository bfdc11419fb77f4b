/* OpenAI's /v1/chat/completions. */
#include "server/openai.h"

/* ---- The request ---- */

/* Ollama's clients list a message's images beside its content. The images become one more part.
 */
static void move_images(struct server_request *request, json_t *message)
{
    if (json_array_size(server_take(request, message, "images", SERVER_LIST)) == 0)
        return;
    json_t *parts = server_take(request, message, "content", SERVER_STRING | SERVER_LIST);
    if (json_is_string(parts))
        parts = server_keep(request, json_pack("[{ss sO}]", "type", "text", "text", parts));
    else if (!parts)
        parts = server_keep(request, json_array());
    server_append(request, parts, json_pack("{ss}", "type", "image_url"));
    server_set(request, message, "content", json_incref(parts));
}

/* A message goes to the template as it came, but that every part becomes one of text. The library
 * checks its shape. */
static void read_message(struct server_request *request, json_t *message, bool is_newest)
{
    server_check_aliases(request, message, "chat message");
    move_images(request, message);
    const char *role = json_string_value(json_object_get(message, "role"));
    json_t *content = json_object_get(message, "content"),
           *refusal = json_object_get(message, "refusal"),
           *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; role && i < json_array_size(content); i++) {
        json_t *text = server_read_text(request, json_array_get(content, i), role, is_newest);
        if (text &&
            json_array_set_new(content, i, json_pack("{ss sO}", "type", "text", "text", text)) != 0)
            server_fail_for_memory(request);
    }
    if (json_is_string(refusal) && (!content || json_is_null(content)))
        server_set(request, message, "content", json_incref(refusal));
    moe_json_each (call, calls) {
        server_check_rest(request, call, "chat call");
        server_check_rest(request, json_object_get(call, "function"), "chat call");
    }
    server_check_rest(request, message, "chat message");
}

static void read_messages(struct server_request *request)
{
    json_t *messages = request->messages =
        server_need(request, request->body, "messages", SERVER_LIST);
    size_t newest = server_newest_user_message(messages);
    for (size_t i = 0; i < json_array_size(messages); i++)
        read_message(request, json_array_get(messages, i), i == newest);
}

static void read_tool(struct server_request *request, json_t *tool)
{
    if (!moe_json_is(json_object_get(tool, "type"), "function")) {
        server_leave_out_tool(request, server_need_word(request, tool, "type"));
        return;
    }
    json_t *function = json_object_get(tool, "function");
    server_check_aliases(request, tool, "tool");
    bool strict = false; /* some clients put it beside the function, as in /v1/responses */
    server_take_flag(request, tool, "strict", &strict);
    if (strict && json_is_object(function))
        server_set(request, function, "strict", json_true());
    server_append(request, request->tools, json_incref(tool));
    server_check_rest(request, tool, "tool");
    server_check_rest(request, function, "function");
}

static const char *name_tool(struct server_request *request, json_t *object, const char *type)
{
    if (strcmp(type, "function") != 0)
        return NULL;
    json_t *function = server_need(request, object, "function", SERVER_OBJECT);
    const char *name = server_need_word(request, function, "name");
    server_check_rest(request, function, "tool_choice");
    return name;
}

static void read_tools(struct server_request *request)
{
    json_t *tools = server_take(request, request->body, "tools", SERVER_LIST);
    moe_json_each (tool, tools)
        read_tool(request, tool);
    server_take_flag(request, request->body, "parallel_tool_calls", &request->parallel_calls);
    server_read_tool_choice(request, name_tool);
}

/* vLLM's clients send both members. */
static void read_continuation(struct server_request *request)
{
    server_take_flag(request, request->body, "continue_final_message", &request->continues);
    bool opens_turn = !request->continues;
    server_take_flag(request, request->body, "add_generation_prompt", &opens_turn);
    if (opens_turn == request->continues)
        server_refuse(request,
                      "'add_generation_prompt' must be false with 'continue_final_message', "
                      "and true without");
}

static void read_request(struct server_request *request)
{
    json_t *body = request->body;
    read_messages(request);
    openai_read_options(request);
    read_tools(request);
    read_continuation(request);
    server_hint_effort(request, server_take(request, body, "reasoning_effort", SERVER_STRING));
    bool scores = false;
    int top = 0;
    server_take_flag(request, body, "logprobs", &scores);
    server_take_integer(request, "top_logprobs", 0, MOE_MAX_LOGPROBS, &top);
    request->top_logprobs = scores || top ? top : SERVER_NONE;
    server_check_rest(request, body, "chat");
}

/* ---- The result ---- */

static json_t *score_of(const struct server_job *job, struct moe_logprob score, json_t *top)
{
    struct moe_span text = moe_decode(job->request->service->vocab, score.token);
    json_t *bytes = json_array();
    for (size_t i = 0; i < text.length; i++)
        bytes = moe_json_with(bytes, json_integer((unsigned char)text.text[i]));
    return json_pack("{so sf so so*}", "token", openai_token(job, score.token), "logprob",
                     score.logprob, "bytes", bytes, "top_logprobs", top);
}

static json_t *make_scores(struct server_lazy_list *list)
{
    const struct server_choice *choice = list->source;
    const struct server_job *job = choice->job;
    const struct moe_logprob *scores = moe_scores_of(&choice->reply, (int)list->next);
    json_t *top = json_array();
    for (int i = 1; i <= job->request->top_logprobs; i++)
        top = moe_json_with(top, score_of(job, scores[i], NULL));
    return top ? score_of(job, *scores, top) : NULL;
}

static json_t *scores_from(const struct server_choice *choice, int first)
{
    if (choice->job->request->top_logprobs == SERVER_NONE)
        return json_null();
    const struct server_lazy_list content = {
        .make = make_scores, .source = choice, .next = first, .end = choice->reply.scored};
    return json_pack("{so sn}", "content", server_lazy(content), "refusal");
}

static json_t *message_of(const struct server_choice *choice)
{
    const struct moe_transcript *reply = &choice->reply;
    bool answers = reply->calls == 0 || moe_transcript_has(reply, MOE_ITEM_ANSWER),
         reasons = moe_transcript_has(reply, MOE_ITEM_REASONING);
    return json_pack("{ss so so* so*}", "role", "assistant", "content",
                     answers ? moe_transcript_text(reply, MOE_ITEM_ANSWER) : json_null(),
                     "reasoning_content",
                     reasons ? moe_transcript_text(reply, MOE_ITEM_REASONING) : NULL, "tool_calls",
                     reply->calls ? moe_transcript_calls(reply) : NULL);
}

static json_t *make_choice(struct server_lazy_list *list)
{
    const struct server_choice *choice = (const struct server_choice *)list->source + list->next;
    return json_pack("{si so so ss}", "index", choice->index, "message", message_of(choice),
                     "logprobs", scores_from(choice, 0), "finish_reason",
                     moe_transcript_ending(&choice->reply).openai);
}

static json_t *result(const struct server_job *job)
{
    return openai_result(job, make_choice);
}

/* ---- The stream ---- */

static void send_delta(const struct server_choice *choice, json_t *delta, json_t *scores)
{
    openai_send(choice->job,
                json_pack("{si so so? ss?}", "index", choice->index, "delta", delta, "logprobs",
                          scores, "finish_reason", moe_transcript_ending(&choice->reply).openai));
}

static void begin(struct server_job *job)
{
    for (int i = 0; i < job->count; i++)
        send_delta(&job->choices[i], json_pack("{ss}", "role", "assistant"), NULL);
}

static json_t *delta_of(const struct server_choice *choice)
{
    const struct moe_passage *passage = moe_last_passage(&choice->reply);
    if (passage->kind == MOE_ITEM_CALL)
        return json_pack("{s[o]}", "tool_calls",
                         moe_call_json(passage, json_integer(choice->reply.calls - 1)));
    return json_pack("{so}", passage->kind == MOE_ITEM_ANSWER ? "content" : "reasoning_content",
                     moe_json_string(moe_latest_text(passage)));
}

static void tell(struct server_choice *choice, enum moe_news news)
{
    if (news == MOE_PASSAGE_GROWS)
        send_delta(choice, delta_of(choice), NULL);
    else if (news == MOE_TOKEN_SCORED)
        send_delta(choice, json_object(), scores_from(choice, choice->reply.scored - 1));
}

static void end_choice(struct server_choice *choice)
{
    send_delta(choice, json_object(), NULL);
}

const struct server_protocol server_chat = {.read = read_request,
                                            .result = result,
                                            .error = openai_error,
                                            .begin = begin,
                                            .news = tell,
                                            .ping = openai_ping,
                                            .end_choice = end_choice,
                                            .end = openai_end};
