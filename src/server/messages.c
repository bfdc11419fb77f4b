/* Anthropic's /v1/messages. Each part of the one choice is a block of its content. */
#include <string.h>

#include "server/fields.h"
#include "server/protocol.h"

/* ---- The request ---- */

/* An agent begins its system prompt with a line that differs in every request. It is for its
 * makers' accounts, and would keep all that follows out of the prefix cache. */
static json_t *without_billing(struct server_reader *reader, json_t *text)
{
    static const char header[] = "x-anthropic-billing-header:";
    const char *start = json_string_value(text);
    if (!start || strncmp(start, header, strlen(header)) != 0)
        return text;
    size_t line = strcspn(start, "\n");
    line += start[line] == '\n';
    return server_keep(reader, json_stringn(start + line, json_string_length(text) - line));
}

static void read_system(struct server_reader *reader, struct server_request *request)
{
    json_t *system = server_take(reader, reader->body, "system", SERVER_STRING | SERVER_LIST);
    for (size_t i = 0; i < (json_is_string(system) ? 1 : json_array_size(system)); i++) {
        json_t *block = json_array_get(system, i),
               *text = block ? server_need(reader, block, "text", SERVER_STRING) : system;
        server_check_rest(reader, block, "block");
        if (json_string_length(text = without_billing(reader, text)) > 0)
            server_add_text(reader, request, "system", text, true);
    }
}

static void read_result(struct server_reader *reader, struct server_request *request, json_t *block)
{
    bool failed = false;
    server_take_flag(reader, block, "is_error", &failed);
    json_t *id = server_need(reader, block, "tool_use_id", SERVER_STRING),
           *content = server_take(reader, block, "content", SERVER_STRING | SERVER_LIST),
           *parts = server_add_result(reader, request, id, content);
    if (failed)
        json_array_insert_new(parts, 0, json_pack("{ss ss}", "type", "text", "text", "Error:"));
}

static void read_tool(struct server_reader *reader, struct server_request *request, json_t *tool)
{
    json_t *type = server_take(reader, tool, "type", SERVER_STRING);
    if (type && !server_is(type, "custom")) {
        server_leave_out_tool(reader, request, json_string_value(type));
        return;
    }
    json_t *function = server_add_tool(reader, request, tool, "input_schema"),
           *examples = server_take(reader, tool, "input_examples", SERVER_LIST);
    char *text = json_array_size(examples) ? server_dump(examples) : NULL;
    if (text)
        server_describe(reader, function, "Examples of its input:", text);
    else if (json_array_size(examples))
        (void)server_fail_for_memory(reader->failure);
    free(text);
    server_check_rest(reader, tool, "messages tool");
}

/* A block may offer a tool, or withdraw one, from its place on. Only the last state matters. */
static void read_tool_change(struct server_reader *reader, struct server_request *request,
                             json_t *block, bool withdraws)
{
    json_t *tool = server_need(reader, block, "tool", SERVER_OBJECT),
           *definition = server_take(reader, tool, "definition", SERVER_OBJECT);
    const char *name = json_string_value(json_object_get(definition ? definition : tool, "name"));
    if (name)
        server_set(reader, request->withdrawn, name, json_boolean(withdraws));
    if (definition)
        read_tool(reader, request, definition);
}

/* Of two tools with one name, the later one stays. */
static void apply_tool_changes(struct server_reader *reader, struct server_request *request)
{
    if (json_object_size(request->withdrawn) == 0)
        return;
    json_t *by_name = server_keep(reader, json_object()), *tool;
    for (size_t i = 0; i < json_array_size(request->tools); i++) {
        tool = json_array_get(request->tools, i);
        server_set(reader, by_name,
                   json_string_value(json_object_get(json_object_get(tool, "function"), "name")),
                   json_incref(tool));
    }
    json_array_clear(request->tools);
    const char *name;
    json_object_foreach (by_name, name, tool)
        if (!json_is_true(json_object_get(request->withdrawn, name)))
            server_append(reader, request->tools, json_incref(tool));
}

static void read_block(struct server_reader *reader, struct server_request *request,
                       const char *role, json_t *block, bool is_newest)
{
    const char *type = json_string_value(json_object_get(block, "type"));
    bool replies = strcmp(role, "assistant") == 0;
    type = type ? type : "";
    if (strcmp(type, "redacted_thinking") == 0 || server_leave_out_hosted_call(reader, type))
        return;
    if (replies && strcmp(type, "thinking") == 0) {
        server_add_reasoning(reader, request,
                             server_need(reader, block, "thinking", SERVER_STRING));
    } else if (replies && strcmp(type, "tool_use") == 0) {
        json_t *id = server_need(reader, block, "id", SERVER_STRING),
               *name = server_need(reader, block, "name", SERVER_STRING);
        server_add_call(reader, request, id, name,
                        server_need(reader, block, "input", SERVER_OBJECT));
    } else if (!replies && strcmp(type, "tool_result") == 0) {
        read_result(reader, request, block);
    } else if (strcmp(type, "tool_addition") == 0 || strcmp(type, "tool_removal") == 0) {
        read_tool_change(reader, request, block, strcmp(type, "tool_removal") == 0);
    } else {
        server_add_text(reader, request, role, server_read_text(reader, block, role, is_newest),
                        true);
        return;
    }
    server_check_rest(reader, block, "block");
}

/* The request sets an effort, and any of its messages may change that. */
static void read_effort(struct server_reader *reader, struct server_request *request,
                        json_t *config)
{
    server_hint_effort(reader, request, server_take(reader, config, "effort", SERVER_STRING));
}

static void read_messages(struct server_reader *reader, struct server_request *request)
{
    json_t *messages = server_need(reader, reader->body, "messages", SERVER_LIST);
    size_t newest = server_newest_user_message(messages);
    const char *role = "";
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        role = server_need_word(reader, message, "role");
        json_t *content = server_need(reader, message, "content", SERVER_STRING | SERVER_LIST);
        if (json_is_string(content))
            server_add_text(reader, request, role, content, true);
        for (size_t at = 0; at < json_array_size(content); at++)
            read_block(reader, request, role, json_array_get(content, at), i == newest);
        json_t *config = server_take(reader, message, "output_config", SERVER_OBJECT);
        read_effort(reader, request, config);
        server_check_rest(reader, config, "message's output_config");
        server_check_rest(reader, message, "message");
    }
    /* If all of the assistant's blocks were left out, its turn begins afresh. */
    const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    request->continues =
        strcmp(role, "assistant") == 0 && server_is(json_object_get(last, "role"), role);
}

static void read_tools(struct server_reader *reader, struct server_request *request)
{
    json_t *tools = server_take(reader, reader->body, "tools", SERVER_LIST);
    for (size_t i = 0; i < json_array_size(tools); i++)
        read_tool(reader, request, json_array_get(tools, i));
    json_t *choice = server_take(reader, reader->body, "tool_choice", SERVER_OBJECT);
    if (!choice)
        return;
    bool one_call = false;
    server_take_flag(reader, choice, "disable_parallel_tool_use", &one_call);
    request->parallel_calls = !one_call;
    const char *type = server_need_word(reader, choice, "type");
    if (strcmp(type, "tool") == 0)
        request->tool = server_need_word(reader, choice, "name");
    server_read_tool_use(reader, request,
                         request->tool || strcmp(type, "any") == 0 ? "required" : type);
    server_check_rest(reader, choice, "messages tool_choice");
}

static void read_request(struct server_reader *reader, struct server_request *request)
{
    json_t *body = reader->body;
    read_system(reader, request);
    read_tools(reader, request);
    server_read_common(reader, request);
    server_read_max_tokens(reader, request, "max_tokens");
    server_read_stops(reader, request, "stop_sequences");

    json_t *thinking = server_take(reader, body, "thinking", SERVER_OBJECT),
           *config = server_take(reader, body, "output_config", SERVER_OBJECT),
           *format = server_take(reader, config, "format", SERVER_OBJECT);
    read_effort(reader, request, config);
    read_messages(reader, request);
    apply_tool_changes(reader, request);
    const char *mode = thinking ? server_need_word(reader, thinking, "type") : "";
    bool enabled = strcmp(mode, "enabled") == 0 || strcmp(mode, "adaptive") == 0;
    if (enabled || strcmp(mode, "disabled") == 0)
        server_set(reader, request->hints, "enable_thinking", json_boolean(enabled));
    else if (thinking)
        server_refuse_field(reader->failure, "thinking",
                            "'thinking' of the type '%.60s' is not supported", mode);
    server_read_reasoning_budget(reader, request, thinking, "budget_tokens");
    if (format)
        server_read_format(reader, request, server_need_word(reader, format, "type"), format);
    json_t *management = server_take(reader, body, "context_management", SERVER_OBJECT);
    server_read_context_edits(reader, request,
                              server_take(reader, management, "edits", SERVER_LIST));
    server_check_rest(reader, management, "context_management");
    server_check_rest(reader, thinking, "thinking");
    server_check_rest(reader, config, "output_config");
    server_check_rest(reader, body, "messages");
}

/* ---- The result ---- */

static json_t *error_of(const struct server_failure *failure)
{
    static const char *const types[SERVER_STATUSES] = {
        [SERVER_UNAUTHORIZED] = "authentication_error",
        [SERVER_FORBIDDEN] = "permission_error",
        [SERVER_NOT_FOUND] = "not_found_error",
        [SERVER_TOO_LARGE] = "request_too_large",
        [SERVER_BUSY] = "rate_limit_error",
        [SERVER_FAULT] = "api_error",
        [SERVER_STOPPING] = "overloaded_error",
    };
    const char *type = types[failure->status] ? types[failure->status] : "invalid_request_error";
    return json_pack("{ss s{ss ss}}", "type", "error", "error", "type", type, "message",
                     failure->message);
}

/* A call that has just begun has no text. */
static json_t *input_of(const struct server_part *call)
{
    const json_t *text = server_last_text(call);
    return text ? server_load(json_string_value(text), json_string_length(text), 0, NULL)
                : json_object();
}

static json_t *block_of(const struct server_part *part)
{
    if (part->kind == MOE_ITEM_CALL)
        return json_pack("{ss sO sO so}", "type", "tool_use", "id", part->id, "name", part->name,
                         "input", input_of(part));
    if (part->kind == MOE_ITEM_REASONING)
        return json_pack("{ss so ss}", "type", "thinking", "thinking", server_part_text(part),
                         "signature", "");
    return json_pack("{ss so}", "type", "text", "text", server_part_text(part));
}

/* Here the input's count leaves out what was cached. */
static json_t *usage_of(const struct server_job *job)
{
    struct server_usage usage = server_job_usage(job);
    return json_pack("{si si si si}", "input_tokens", usage.prompt - usage.cached,
                     "cache_read_input_tokens", usage.cached, "cache_creation_input_tokens", 0,
                     "output_tokens", usage.generated);
}

static json_t *ending_of(const struct server_choice *choice)
{
    static const char *const reasons[] = {[SERVER_END_OF_TURN] = "end_turn",
                                          [SERVER_STOP_STRING] = "stop_sequence",
                                          [SERVER_CALLS] = "tool_use",
                                          [SERVER_MAX_TOKENS] = "max_tokens",
                                          [SERVER_FULL_CONTEXT] = "model_context_window_exceeded"};
    struct moe_span stop = {0};
    if (choice->finish == SERVER_STOP_STRING)
        stop = moe_parser_stop_string(choice->parser);
    return json_pack("{ss? so?}", "stop_reason", reasons[choice->finish], "stop_sequence",
                     json_stringn(stop.text, stop.length));
}

static json_t *result(const struct server_job *job)
{
    json_t *content = json_array();
    for (int i = 0; i < job->choices->part_count; i++)
        content = server_with(content, block_of(&job->choices->parts[i]));
    json_t *message = json_pack("{ss+ ss ss so so so}", "id", "msg_", job->id, "type", "message",
                                "role", "assistant", "model", json_copy(job->service->name),
                                "content", content, "usage", usage_of(job));
    if (json_object_update_new(message, ending_of(job->choices)) == 0)
        return message;
    json_decref(message);
    return NULL;
}

/* ---- The stream ---- */

static void begin(struct server_stream *stream, const struct server_job *job)
{
    server_send(stream, json_pack("{ss so}", "type", "message_start", "message", result(job)));
}

static json_t *delta_of(const struct server_part *part)
{
    static const char *const words[][2] = {
        [MOE_ITEM_ANSWER] = {"text_delta", "text"},
        [MOE_ITEM_REASONING] = {"thinking_delta", "thinking"},
        [MOE_ITEM_CALL] = {"input_json_delta", "partial_json"},
    };
    return json_pack("{ss sO}", "type", words[part->kind][0], words[part->kind][1],
                     server_last_text(part));
}

static void tell(struct server_stream *stream, struct server_choice *choice, enum server_news news)
{
    int index = choice->part_count - 1;
    if (news == SERVER_PART_BEGINS)
        server_send(stream, json_pack("{ss si so}", "type", "content_block_start", "index", index,
                                      "content_block", block_of(&choice->parts[index])));
    else if (news == SERVER_TEXT)
        server_send(stream, json_pack("{ss si so}", "type", "content_block_delta", "index", index,
                                      "delta", delta_of(&choice->parts[index])));
    else if (news == SERVER_PART_ENDS)
        server_send(stream, json_pack("{ss si}", "type", "content_block_stop", "index", index));
}

static void ping(struct server_stream *stream, const struct server_job *job)
{
    (void)job;
    server_send(stream, json_pack("{ss}", "type", "ping"));
}

static void end(struct server_stream *stream, const struct server_job *job,
                const struct server_failure *failure)
{
    if (failure) {
        server_send(stream, error_of(failure));
        return;
    }
    server_send(stream, json_pack("{ss so so}", "type", "message_delta", "delta",
                                  ending_of(job->choices), "usage", usage_of(job)));
    server_send(stream, json_pack("{ss}", "type", "message_stop"));
}

const struct server_protocol server_messages = {.read = read_request,
                                                .result = result,
                                                .error = error_of,
                                                .begin = begin,
                                                .news = tell,
                                                .ping = ping,
                                                .end = end};
