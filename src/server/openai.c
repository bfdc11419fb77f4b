#include "server/openai.h"

json_t *openai_error(const struct server_failure *failure)
{
    const char *type = "invalid_request_error", *code = failure->code;
    if (failure->status >= SERVER_FAULT)
        type = "server_error";
    else if (failure->status == SERVER_BUSY)
        type = "rate_limit_error", code = "rate_limit_exceeded";
    else if (failure->status == SERVER_UNAUTHORIZED)
        code = "invalid_api_key";
    return json_pack("{s{ss ss ss? ss?}}", "error", "message", failure->error.message, "type", type,
                     "param", *failure->param ? failure->param : NULL, "code", code);
}

void openai_read_options(struct server_request *request)
{
    server_read_common(request);
    server_take_integer(request, "n", 1, SERVER_MOST_CHOICES, &request->choices);
    server_read_max_tokens(request, "max_tokens");
    server_read_max_tokens(request, "max_completion_tokens");
    server_read_stops(request, "stop");
    json_t *format = server_take(request, request->body, "response_format", SERVER_OBJECT);
    if (!format)
        return;
    const char *type = server_need_word(request, format, "type");
    json_t *inner = server_take(request, format, "json_schema", SERVER_OBJECT);
    server_read_format(request, type, inner ? inner : format);
    server_check_rest(request, format, "format");
}

static json_t *usage_of(const struct server_job *job)
{
    struct server_usage usage = server_job_usage(job);
    return json_pack("{si si si s{si} s{si}}", "prompt_tokens", usage.prompt, "completion_tokens",
                     usage.generated, "total_tokens", usage.prompt + usage.generated,
                     "prompt_tokens_details", "cached_tokens", usage.cached,
                     "completion_tokens_details", "reasoning_tokens", usage.reasoning);
}

static json_t *wrap(const struct server_job *job, json_t *choices, bool with_usage)
{
    bool chats = !job->request->prompts;
    const char *chat_object = job->request->stream ? "chat.completion.chunk" : "chat.completion";
    return json_pack("{ss+ ss sI so so so*}", "id", chats ? "chatcmpl-" : "cmpl-", job->id,
                     "object", chats ? chat_object : "text_completion", "created",
                     (json_int_t)job->created, "model", json_copy(job->request->service->name),
                     "choices", choices, "usage", with_usage ? usage_of(job) : NULL);
}

json_t *openai_result(const struct server_job *job, json_t *(*make)(struct server_lazy_list *list))
{
    const struct server_lazy_list choices = {
        .make = make, .source = job->choices, .end = job->count};
    return wrap(job, server_lazy(choices), true);
}

void openai_send(struct server_job *job, json_t *choice)
{
    server_send(job, wrap(job, json_pack("[o]", choice), job->request->running_usage));
}

void openai_ping(struct server_job *job)
{
    moe_put(job->stream, ": ping\n\n");
}

void openai_end(struct server_job *job)
{
    if (job->request->failure.status)
        server_send(job, openai_error(&job->request->failure));
    else if (job->request->stream_usage)
        server_send(job, wrap(job, json_array(), true));
    moe_put(job->stream, "data: [DONE]\n\n");
}

json_t *openai_token(const struct server_job *job, int32_t token)
{
    struct moe_span text = moe_decode(job->request->service->vocab, token);
    json_t *string = memchr(text.text, 0, text.length) ? NULL : moe_json_string(text);
    if (string)
        return string;
    struct moe_bytes escapes = {0};
    for (size_t i = 0; i < text.length; i++)
        moe_put(&escapes, "\\x%02x", (unsigned char)text.text[i]);
    string = escapes.failed ? NULL : json_sprintf("bytes:%s", moe_bytes_span(&escapes).text);
    free(escapes.data);
    return string;
}
