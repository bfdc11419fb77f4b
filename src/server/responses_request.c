/* A request to OpenAI's /v1/responses. Nothing is stored, so it brings its whole conversation. */
#include <string.h>

#include "server/responses.h"

/* A model knows a function of a namespace by both names in one. */
static json_t *full_name(struct server_reader *reader, json_t *namespace, json_t *name)
{
    return namespace && name
               ? server_keep(reader, json_sprintf("%s__%s", json_string_value(namespace),
                                                  json_string_value(name)))
               : name;
}

static void read_message(struct server_reader *reader, struct server_request *request, json_t *item)
{
    const char *role = server_need_word(reader, item, "role");
    json_t *content = server_need(reader, item, "content", SERVER_STRING | SERVER_LIST);
    if (json_is_string(content))
        server_add_text(reader, request, role, content, false);
    for (size_t i = 0; i < json_array_size(content); i++) {
        json_t *part = json_array_get(content, i);
        const char *type = server_need_word(reader, part, "type");
        bool refuses = strcmp(type, "refusal") == 0;
        if (!refuses && strcmp(type, "input_text") != 0 && strcmp(type, "output_text") != 0)
            server_refuse_block(reader, type);
        server_add_text(reader, request, role,
                        server_need(reader, part, refuses ? "refusal" : "text", SERVER_STRING),
                        i > 0);
    }
}

static void read_reasoning(struct server_reader *reader, struct server_request *request,
                           json_t *item)
{
    json_t *parts = server_take(reader, item, "content", SERVER_LIST);
    if (json_array_size(parts) == 0)
        parts = server_take(reader, item, "summary", SERVER_LIST);
    for (size_t i = 0; i < json_array_size(parts); i++)
        server_add_reasoning(reader, request,
                             server_need(reader, json_array_get(parts, i), "text", SERVER_STRING));
}

static void read_item(struct server_reader *reader, struct server_request *request, json_t *item)
{
    json_t *type = server_take(reader, item, "type", SERVER_STRING);
    if (!type || server_is(type, "message")) {
        read_message(reader, request, item);
    } else if (server_is(type, "reasoning")) {
        read_reasoning(reader, request, item);
    } else if (server_is(type, "function_call")) {
        json_t *namespace = server_take(reader, item, "namespace", SERVER_STRING),
               *name = server_need(reader, item, "name", SERVER_STRING),
               *id = server_need(reader, item, "call_id", SERVER_STRING);
        server_add_call(reader, request, id, full_name(reader, namespace, name),
                        server_need(reader, item, "arguments", SERVER_STRING));
    } else if (server_is(type, "function_call_output")) {
        json_t *id = server_need(reader, item, "call_id", SERVER_STRING);
        server_add_result(reader, request, id,
                          server_need(reader, item, "output", SERVER_STRING | SERVER_LIST),
                          "input_text");
    } else {
        server_refuse_block(reader, json_string_value(type));
    }
}

/* A web_search tool is left out, and not refused. A server is free not to run it, and an agent
 * offers one in every request. */
static void read_tools(struct server_reader *reader, struct server_request *request, json_t *tools,
                       json_t *namespace)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        const char *type = server_need_word(reader, tool, "type");
        if (strcmp(type, "function") == 0) {
            json_t *function = server_add_tool(reader, request, tool, "parameters"),
                   *name = json_object_get(function, "name"),
                   *full = full_name(reader, namespace, name);
            if (namespace && full) {
                server_set(reader, request->namespaces, json_string_value(full),
                           json_pack("[OO]", namespace, name));
                server_set(reader, function, "name", json_incref(full));
            }
        } else if (strcmp(type, "namespace") == 0 && !namespace) {
            json_t *name = server_need(reader, tool, "name", SERVER_STRING);
            read_tools(reader, request, server_need(reader, tool, "tools", SERVER_LIST), name);
        } else if (strncmp(type, "web_search", strlen("web_search")) == 0) {
            request->left_out = "the web_search tool";
        } else {
            server_failure_set(reader->failure, SERVER_BAD_REQUEST,
                               "tools of the type '%.60s' are not supported", type);
        }
    }
}

static void read_tool_choice(struct server_reader *reader, struct server_request *request)
{
    json_t *choice =
        server_take(reader, reader->body, "tool_choice", SERVER_STRING | SERVER_OBJECT);
    if (!choice)
        return;
    const char *word = json_is_string(choice) ? json_string_value(choice)
                                              : server_need_word(reader, choice, "type");
    if (strcmp(word, "function") == 0) {
        json_t *namespace = server_take(reader, choice, "namespace", SERVER_STRING);
        request->tool = json_string_value(
            full_name(reader, namespace, server_need(reader, choice, "name", SERVER_STRING)));
    }
    server_read_tool_use(reader, request, request->tool ? "required" : word);
}

static void read_options(struct server_reader *reader, struct server_request *request)
{
    json_t *body = reader->body, *text = server_take(reader, body, "text", SERVER_OBJECT),
           *format = server_take(reader, text, "format", SERVER_OBJECT),
           *reasoning = server_take(reader, body, "reasoning", SERVER_OBJECT),
           *included = server_take(reader, body, "include", SERVER_LIST);
    if (format)
        server_read_format(reader, request, server_need_word(reader, format, "type"), format);
    server_refuse_rest(reader, text, "verbosity=\"medium\"");
    server_hint_effort(reader, request, server_take(reader, reasoning, "effort", SERVER_STRING));
    server_refuse_rest(reader, reasoning, "summary generate_summary");
    for (size_t i = 0; i < json_array_size(included); i++)
        if (server_is(json_array_get(included, i), "message.output_text.logprobs"))
            server_failure_set(reader->failure, SERVER_BAD_REQUEST,
                               "log-probabilities are given by /v1/chat/completions, not here");
    server_read_max_tokens(reader, request, "max_output_tokens");
    server_take_flag(reader, body, "parallel_tool_calls", &request->parallel_calls);
}

void responses_read(struct server_reader *reader, struct server_request *request)
{
    json_t *body = reader->body;
    if (server_take(reader, body, "previous_response_id", SERVER_STRING))
        server_failure_set(reader->failure, SERVER_BAD_REQUEST,
                           "'previous_response_id' is not supported, since no response is stored; "
                           "send the whole conversation as 'input'");
    json_t *instructions = server_take(reader, body, "instructions", SERVER_STRING),
           *input = server_need(reader, body, "input", SERVER_STRING | SERVER_LIST);
    if (json_string_length(instructions) > 0)
        server_add_text(reader, request, "system", instructions, false);
    if (json_is_string(input))
        server_add_text(reader, request, "user", input, false);
    for (size_t i = 0; i < json_array_size(input); i++)
        read_item(reader, request, json_array_get(input, i));
    read_tools(reader, request, server_take(reader, body, "tools", SERVER_LIST), NULL);
    read_tool_choice(reader, request);
    read_options(reader, request);
    server_read_common(reader, request);
    server_refuse_rest(reader, body,
                       "store client_metadata max_tool_calls background=false top_logprobs=0 "
                       "truncation=\"disabled\"");
}
