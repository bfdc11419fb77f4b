/* Anthropic's /v1/messages. Each passage of the one choice is a block of its content. */
#include "server/protocol.h"

/* ---- The request ---- */

/* An agent begins its system prompt with a line that differs in every request. The line is for its
 * makers' accounts, and would keep all that follows out of the prefix cache. */
static json_t *without_billing(struct server_request *request, json_t *text)
{
    static const char header[] = "x-anthropic-billing-header:";
    const char *start = json_string_value(text);
    if (!start || !moe_begins(start, header))
        return text;
    size_t line = strcspn(start, "\n");
    line += start[line] == '\n';
    return server_keep(request, json_stringn(start + line, json_string_length(text) - line));
}

static void read_system(struct server_request *request)
{
    json_t *system = server_take(request, request->body, "system", SERVER_STRING | SERVER_LIST);
    for (size_t i = 0; i < (json_is_string(system) ? 1 : json_array_size(system)); i++) {
        json_t *block = json_array_get(system, i),
               *text = block ? server_need(request, block, "text", SERVER_STRING) : system;
        server_check_rest(request, block, "block");
        if (json_string_length(text = without_billing(request, text)) > 0)
            server_add_text(request, "system", text, true);
    }
}

static void read_result(struct server_request *request, json_t *block)
{
    bool failed = false;
    server_take_flag(request, block, "is_error", &failed);
    json_t *id = server_need(request, block, "tool_use_id", SERVER_STRING),
           *content = server_take(request, block, "content", SERVER_STRING | SERVER_LIST),
           *parts = server_add_result(request, id, content);
    if (failed)
        json_array_insert_new(parts, 0, json_pack("{ss ss}", "type", "text", "text", "Error:"));
}

static void read_tool(struct server_request *request, json_t *tool)
{
    json_t *type = server_take(request, tool, "type", SERVER_STRING);
    if (type && !moe_json_is(type, "custom")) {
        server_leave_out_tool(request, json_string_value(type));
        return;
    }
    json_t *function = server_add_tool(request, tool, "input_schema"),
           *examples = server_take(request, tool, "input_examples", SERVER_LIST);
    if (json_array_size(examples) > 0) {
        struct moe_bytes text = {0};
        moe_json_write(&text, examples);
        if (text.failed)
            server_fail_for_memory(request);
        else
            server_describe(request, function, "Examples of its input:", text.data);
        free(text.data);
    }
    server_check_rest(request, tool, "messages tool");
}

/* A block may offer a tool, or withdraw one, from there on. Only the last state matters. */
static void read_tool_change(struct server_request *request, json_t *block, bool withdraws)
{
    json_t *tool = server_need(request, block, "tool", SERVER_OBJECT),
           *definition = server_take(request, tool, "definition", SERVER_OBJECT);
    const char *name = json_string_value(json_object_get(definition ? definition : tool, "name"));
    if (name)
        server_set(request, request->withdrawn, name, json_boolean(withdraws));
    if (definition)
        read_tool(request, definition);
}

/* Of two tools with one name, the later one stays. */
static void apply_tool_changes(struct server_request *request)
{
    if (json_object_size(request->withdrawn) == 0)
        return;
    json_t *by_name = server_keep(request, json_object());
    moe_json_each (tool, request->tools) {
        const json_t *name = json_object_get(json_object_get(tool, "function"), "name");
        server_set(request, by_name, json_string_value(name), json_incref(tool));
    }
    json_array_clear(request->tools);
    moe_json_each_member (name, tool, by_name)
        if (!json_is_true(json_object_get(request->withdrawn, name)))
            server_append(request, request->tools, json_incref(tool));
}

static void read_block(struct server_request *request, const char *role, json_t *block,
                       bool is_newest)
{
    const char *type = json_string_value(json_object_get(block, "type"));
    bool replies = strcmp(role, "assistant") == 0;
    type = type ? type : "";
    if (strcmp(type, "redacted_thinking") == 0 || server_leave_out_hosted_call(request, type))
        return;
    if (replies && strcmp(type, "thinking") == 0) {
        server_add_reasoning(request, server_need(request, block, "thinking", SERVER_STRING));
    } else if (replies && strcmp(type, "tool_use") == 0) {
        json_t *id = server_need(request, block, "id", SERVER_STRING),
               *name = server_need(request, block, "name", SERVER_STRING);
        server_add_call(request, id, name, server_need(request, block, "input", SERVER_OBJECT));
    } else if (!replies && strcmp(type, "tool_result") == 0) {
        read_result(request, block);
    } else if (strcmp(type, "tool_addition") == 0 || strcmp(type, "tool_removal") == 0) {
        read_tool_change(request, block, strcmp(type, "tool_removal") == 0);
    } else {
        server_add_text(request, role, server_read_text(request, block, role, is_newest), true);
        return;
    }
    server_check_rest(request, block, "block");
}

/* The request sets an effort, and any of its messages may change that. */
static void read_effort(struct server_request *request, json_t *config)
{
    server_hint_effort(request, server_take(request, config, "effort", SERVER_STRING));
}

static void read_messages(struct server_request *request)
{
    json_t *messages = server_need(request, request->body, "messages", SERVER_LIST);
    size_t newest = server_newest_user_message(messages);
    const char *role = "";
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        role = server_need_word(request, message, "role");
        json_t *content = server_need(request, message, "content", SERVER_STRING | SERVER_LIST);
        if (json_is_string(content))
            server_add_text(request, role, content, true);
        for (size_t at = 0; at < json_array_size(content); at++)
            read_block(request, role, json_array_get(content, at), i == newest);
        json_t *config = server_take(request, message, "output_config", SERVER_OBJECT);
        read_effort(request, config);
        server_check_rest(request, config, "message's output_config");
        server_check_rest(request, message, "message");
    }
    /* If all of the assistant's blocks were left out, its turn begins afresh. */
    const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    request->continues =
        strcmp(role, "assistant") == 0 && moe_json_is(json_object_get(last, "role"), role);
}

static void read_tools(struct server_request *request)
{
    json_t *tools = server_take(request, request->body, "tools", SERVER_LIST);
    moe_json_each (tool, tools)
        read_tool(request, tool);
    json_t *given = server_take(request, request->body, "tool_choice", SERVER_OBJECT);
    if (!given)
        return;
    bool one_call = false;
    server_take_flag(request, given, "disable_parallel_tool_use", &one_call);
    request->parallel_calls = !one_call;
    const char *type = server_need_word(request, given, "type");
    if (strcmp(type, "tool") == 0)
        request->tool = server_need_word(request, given, "name");
    server_read_tool_use(request, request->tool || strcmp(type, "any") == 0 ? "required" : type);
    server_check_rest(request, given, "messages tool_choice");
}

static void read_request(struct server_request *request)
{
    json_t *body = request->body;
    read_system(request);
    read_tools(request);
    server_read_common(request);
    server_read_max_tokens(request, "max_tokens");
    server_read_stops(request, "stop_sequences");

    json_t *thinking = server_take(request, body, "thinking", SERVER_OBJECT),
           *config = server_take(request, body, "output_config", SERVER_OBJECT),
           *format = server_take(request, config, "format", SERVER_OBJECT);
    read_effort(request, config);
    read_messages(request);
    apply_tool_changes(request);
    const char *mode = thinking ? server_need_word(request, thinking, "type") : "";
    bool enabled = strcmp(mode, "enabled") == 0 || strcmp(mode, "adaptive") == 0;
    if (enabled || strcmp(mode, "disabled") == 0)
        server_set(request, request->hints, "enable_thinking", json_boolean(enabled));
    else if (thinking)
        server_refuse_field(request, "thinking", "'thinking' of the type '%.60s' is not supported",
                            mode);
    server_read_reasoning_budget(request, thinking, "budget_tokens");
    if (format)
        server_read_format(request, server_need_word(request, format, "type"), format);
    json_t *management = server_take(request, body, "context_management", SERVER_OBJECT);
    server_read_context_edits(request, server_take(request, management, "edits", SERVER_LIST));
    server_check_rest(request, management, "context_management");
    server_check_rest(request, thinking, "thinking");
    server_check_rest(request, config, "output_config");
    server_check_rest(request, body, "messages");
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
                     failure->error.message);
}

/* A call that has just begun has no text. */
static json_t *input_of(const struct moe_passage *call)
{
    return call->text.length ? moe_json_parse(moe_bytes_span(&call->text), 0, NULL) : json_object();
}

static json_t *block_of(const struct moe_passage *passage)
{
    if (passage->kind == MOE_ITEM_CALL)
        return json_pack("{ss sO sO so}", "type", "tool_use", "id", passage->id, "name",
                         passage->name, "input", input_of(passage));
    if (passage->kind == MOE_ITEM_REASONING)
        return json_pack("{ss so ss}", "type", "thinking", "thinking", server_passage_text(passage),
                         "signature", "");
    return json_pack("{ss so}", "type", "text", "text", server_passage_text(passage));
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
    const struct moe_transcript *reply = &choice->reply;
    bool at_stop_string = reply->finish == MOE_FINISH_STOP_STRING && reply->calls == 0;
    return json_pack(
        "{ss? so?}", "stop_reason", moe_transcript_ending(reply).anthropic, "stop_sequence",
        at_stop_string ? moe_json_string(moe_parser_stop_string(reply->parser)) : NULL);
}

static json_t *result(const struct server_job *job)
{
    json_t *content = json_array();
    for (size_t i = 0; i < job->choices->reply.passages.count; i++)
        content = moe_json_with(content, block_of(&job->choices->reply.passages.items[i]));
    json_t *message =
        json_pack("{ss+ ss ss so so so}", "id", "msg_", job->id, "type", "message", "role",
                  "assistant", "model", json_copy(job->request->service->name), "content", content,
                  "usage", usage_of(job));
    if (json_object_update_new(message, ending_of(job->choices)) == 0)
        return message;
    json_decref(message);
    return NULL;
}

/* ---- The stream ---- */

static void begin(struct server_job *job)
{
    server_send(job, json_pack("{ss so}", "type", "message_start", "message", result(job)));
}

static json_t *delta_of(const struct moe_passage *passage)
{
    static const char *const words[][2] = {
        [MOE_ITEM_ANSWER] = {"text_delta", "text"},
        [MOE_ITEM_REASONING] = {"thinking_delta", "thinking"},
        [MOE_ITEM_CALL] = {"input_json_delta", "partial_json"},
    };
    return json_pack("{ss so}", "type", words[passage->kind][0], words[passage->kind][1],
                     moe_json_string(moe_latest_text(passage)));
}

static void tell(struct server_choice *choice, enum moe_news news)
{
    struct server_job *job = choice->job;
    const struct moe_passage *passage = moe_last_passage(&choice->reply);
    int index = (int)choice->reply.passages.count - 1;
    if (news == MOE_PASSAGE_BEGINS)
        server_send(job, json_pack("{ss si so}", "type", "content_block_start", "index", index,
                                   "content_block", block_of(passage)));
    else if (news == MOE_PASSAGE_GROWS)
        server_send(job, json_pack("{ss si so}", "type", "content_block_delta", "index", index,
                                   "delta", delta_of(passage)));
    else if (news == MOE_PASSAGE_ENDS)
        server_send(job, json_pack("{ss si}", "type", "content_block_stop", "index", index));
}

static void ping(struct server_job *job)
{
    server_send(job, json_pack("{ss}", "type", "ping"));
}

static void end(struct server_job *job)
{
    if (job->request->failure.status) {
        server_send(job, error_of(&job->request->failure));
        return;
    }
    server_send(job, json_pack("{ss so so}", "type", "message_delta", "delta",
                               ending_of(job->choices), "usage", usage_of(job)));
    server_send(job, json_pack("{ss}", "type", "message_stop"));
}

const struct server_protocol server_messages = {.read = read_request,
                                                .result = result,
                                                .error = error_of,
                                                .begin = begin,
                                                .news = tell,
                                                .ping = ping,
                                                .end = end};
