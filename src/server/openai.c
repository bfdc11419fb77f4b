#include "server/openai.h"

#include <stdlib.h>
#include <string.h>

#include "server/fields.h"

json_t *openai_error(const struct server_failure *failure)
{
    const char *type = "invalid_request_error", *code = failure->code;
    if (failure->status >= SERVER_FAULT)
        type = "server_error";
    else if (failure->status == SERVER_BUSY)
        type = "rate_limit_error", code = "rate_limit_exceeded";
    else if (failure->status == SERVER_UNAUTHORIZED)
        code = "invalid_api_key";
    return json_pack("{s{ss ss ss? ss?}}", "error", "message", failure->message, "type", type,
                     "param", *failure->param ? failure->param : NULL, "code", code);
}

void openai_read_options(struct server_reader *reader, struct server_request *request)
{
    server_read_common(reader, request);
    server_take_integer(reader, "n", 1, SERVER_MOST_CHOICES, &request->choices);
    server_read_max_tokens(reader, request, "max_tokens");
    server_read_max_tokens(reader, request, "max_completion_tokens");
    server_read_stops(reader, request, "stop");
    json_t *format = server_take(reader, reader->body, "response_format", SERVER_OBJECT);
    if (!format)
        return;
    const char *type = server_need_word(reader, format, "type");
    json_t *inner = server_take(reader, format, "json_schema", SERVER_OBJECT);
    server_read_format(reader, request, type, inner ? inner : format);
    server_check_rest(reader, format, "format");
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
                     (json_int_t)job->created, "model", json_copy(job->service->name), "choices",
                     choices, "usage", with_usage ? usage_of(job) : NULL);
}

json_t *openai_result(const struct server_job *job, json_t *choices)
{
    return wrap(job, choices, true);
}

void openai_send(struct server_stream *stream, const struct server_job *job, json_t *choice)
{
    server_send(stream, wrap(job, json_pack("[o]", choice), job->request->running_usage));
}

void openai_ping(struct server_stream *stream, const struct server_job *job)
{
    (void)job;
    fputs(": ping\n\n", stream->out);
}

void openai_end(struct server_stream *stream, const struct server_job *job,
                const struct server_failure *failure)
{
    if (failure)
        server_send(stream, openai_error(failure));
    else if (job->request->stream_usage)
        server_send(stream, wrap(job, json_array(), true));
    fputs("data: [DONE]\n\n", stream->out);
}

const char *openai_finish_reason(const struct server_choice *choice)
{
    static const char *const reasons[] = {[SERVER_END_OF_TURN] = "stop",
                                          [SERVER_STOP_STRING] = "stop",
                                          [SERVER_CALLS] = "tool_calls",
                                          [SERVER_MAX_TOKENS] = "length",
                                          [SERVER_FULL_CONTEXT] = "length"};
    return reasons[choice->finish];
}

json_t *openai_token(const struct server_job *job, int32_t token)
{
    struct moe_span text = moe_decode(job->service->vocab, token);
    json_t *string =
        memchr(text.text, 0, text.length) ? NULL : json_stringn(text.text, text.length);
    char *spelled = string ? NULL : malloc(sizeof "bytes:" + 4 * text.length);
    if (!spelled)
        return string;
    char *end = stpcpy(spelled, "bytes:");
    for (size_t i = 0; i < text.length; i++)
        end += sprintf(end, "\\x%02x", (unsigned char)text.text[i]);
    string = json_string(spelled);
    free(spelled);
    return string;
}
