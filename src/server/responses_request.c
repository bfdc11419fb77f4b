/* A request to OpenAI's /v1/responses. It lists its whole conversation, in which an item of an
 * earlier output may be given by its id. */
#include <string.h>

#include "server/fields.h"
#include "server/items.h"
#include "server/json.h"
#include "server/responses.h"

/* A model knows a function of a namespace by both names in one. "functions" is the namespace of
 * those that have none. */
static json_t *full_name(struct server_reader *reader, json_t *namespace, json_t *name)
{
    return namespace && name && !server_is(namespace, "functions")
               ? server_keep(reader, json_sprintf("%s__%s", json_string_value(namespace),
                                                  json_string_value(name)))
               : name;
}

/* A custom tool takes one text, so to the model it is a function of one string. A regular
 * expression for that text is enforced. Any other grammar is only shown to the model. */
static void make_custom(struct server_reader *reader, json_t *function, json_t *format)
{
    json_t *input = server_keep(reader, json_pack("{ss}", "type", "string"));
    const char *type = format ? server_need_word(reader, format, "type") : "text";
    if (strcmp(type, "grammar") == 0) {
        const char *syntax = server_need_word(reader, format, "syntax"),
                   *definition = server_need_word(reader, format, "definition");
        if (strcmp(syntax, "regex") == 0) {
            server_set(reader, input, "pattern", json_sprintf("^(?:%s)$", definition));
            server_set(reader, function, "strict", json_true());
        } else {
            server_describe(reader, function, "The input must follow this grammar:", definition);
            server_pass_over(reader, "format");
        }
    } else if (strcmp(type, "text") != 0) {
        server_refuse_field(reader->failure, "format", "the format \"%.60s\" is not supported",
                            type);
    }
    server_check_rest(reader, format, "input format");
    server_set(reader, function, "parameters",
               json_pack("{ss s{sO} s[s] sb}", "type", "object", "properties", "input", input,
                         "required", "input", "additionalProperties", false));
}

static void read_function(struct server_reader *reader, struct server_request *request,
                          json_t *tool, json_t *namespace, bool is_custom)
{
    json_t *function = server_add_tool(reader, request, tool, "parameters"),
           *name = json_object_get(function, "name"), *full = full_name(reader, namespace, name);
    if (is_custom && full) {
        server_set(reader, request->custom, json_string_value(full), json_true());
        make_custom(reader, function, server_take(reader, tool, "format", SERVER_OBJECT));
    }
    if (namespace && full) {
        server_set(reader, request->namespaces, json_string_value(full),
                   json_pack("[OO]", namespace, name));
        server_set(reader, function, "name", json_incref(full));
    }
    server_check_rest(reader, tool, "function");
}

/* Templates know no namespaces, so the first tool of one carries its description. */
static void describe_namespace(struct server_reader *reader, json_t *first_tool, json_t *namespace)
{
    const json_t *description = server_take(reader, namespace, "description", SERVER_STRING);
    if (json_string_length(description) > 0)
        server_describe(reader, json_object_get(first_tool, "function"),
                        "Of all the tools in its namespace:", json_string_value(description));
}

static void read_tools(struct server_reader *reader, struct server_request *request, json_t *tools,
                       json_t *namespace)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        const char *type = server_need_word(reader, tool, "type");
        if (strcmp(type, "function") == 0 || strcmp(type, "custom") == 0) {
            read_function(reader, request, tool, namespace, strcmp(type, "custom") == 0);
        } else if (strcmp(type, "namespace") == 0 && !namespace) {
            json_t *name = server_need(reader, tool, "name", SERVER_STRING);
            size_t first = json_array_size(request->tools);
            read_tools(reader, request, server_need(reader, tool, "tools", SERVER_LIST), name);
            describe_namespace(reader, json_array_get(request->tools, first), tool);
            server_check_rest(reader, tool, "tool");
        } else {
            server_leave_out_tool(reader, request, type);
        }
    }
}

static void read_message(struct server_reader *reader, struct server_request *request, json_t *item,
                         bool is_newest)
{
    const char *role = server_need_word(reader, item, "role");
    json_t *content = server_need(reader, item, "content", SERVER_STRING | SERVER_LIST);
    if (json_is_string(content))
        server_add_text(reader, request, role, content, false);
    for (size_t i = 0; i < json_array_size(content); i++)
        server_add_text(reader, request, role,
                        server_read_text(reader, json_array_get(content, i), role, is_newest),
                        i > 0);
}

static void read_reasoning(struct server_reader *reader, struct server_request *request,
                           json_t *item)
{
    json_t *parts = server_take(reader, item, "content", SERVER_LIST);
    if (json_array_size(parts) == 0)
        parts = server_take(reader, item, "summary", SERVER_LIST);
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        server_add_reasoning(reader, request, server_need(reader, part, "text", SERVER_STRING));
        server_check_rest(reader, part, "block");
    }
}

static void read_call(struct server_reader *reader, struct server_request *request, json_t *item,
                      bool is_custom)
{
    json_t *namespace = server_take(reader, item, "namespace", SERVER_STRING),
           *name = server_need(reader, item, "name", SERVER_STRING),
           *id = server_need(reader, item, "call_id", SERVER_STRING),
           *arguments = server_need(reader, item, is_custom ? "input" : "arguments", SERVER_STRING);
    if (is_custom && arguments)
        arguments = server_keep(reader, json_pack("{sO}", "input", arguments));
    server_add_call(reader, request, id, full_name(reader, namespace, name), arguments);
}

static void read_item(struct server_reader *reader, struct server_request *request, json_t *item,
                      bool is_newest)
{
    const json_t *given = server_take(reader, item, "type", SERVER_STRING);
    const char *type = given ? json_string_value(given) : "message";
    if (server_leave_out_hosted_call(reader, type))
        return;
    if (strcmp(type, "message") == 0) {
        read_message(reader, request, item, is_newest);
    } else if (strcmp(type, "reasoning") == 0) {
        read_reasoning(reader, request, item);
    } else if (strcmp(type, "additional_tools") == 0) {
        read_tools(reader, request, server_need(reader, item, "tools", SERVER_LIST), NULL);
    } else if (strcmp(type, "function_call") == 0 || strcmp(type, "custom_tool_call") == 0) {
        read_call(reader, request, item, strcmp(type, "custom_tool_call") == 0);
    } else if (strcmp(type, "function_call_output") == 0 ||
               strcmp(type, "custom_tool_call_output") == 0) {
        json_t *id = server_need(reader, item, "call_id", SERVER_STRING);
        server_add_result(reader, request, id,
                          server_need(reader, item, "output", SERVER_STRING | SERVER_LIST));
    } else {
        server_refuse_field(reader->failure, "input", "items of the type '%.60s' are not supported",
                            type);
    }
    server_check_rest(reader, item, "item");
}

/* A reference may have an `id` and nothing else. */
static bool is_reference(const json_t *item)
{
    const json_t *type = json_object_get(item, "type");
    return server_is(type, "item_reference") ||
           (!json_is_string(type) && json_object_get(item, "id") && !json_object_get(item, "role"));
}

/* Returns the stored item. `bytes` counts those of all that the request has referred to. */
static json_t *follow_reference(struct server_reader *reader, json_t *reference, size_t *bytes)
{
    enum { MOST_MIB = 16 };
    const char *id = server_need_word(reader, reference, "id");
    server_check_rest(reader, reference, "item");
    if (reader->failure->status)
        return NULL;
    json_t *item = server_items_get(reader->items, reader->owner, id, bytes);
    if (!item)
        server_refuse_field(reader->failure, "item_reference",
                            "the item '%.80s' was not stored, or is no longer; send the item "
                            "itself, as clients do when 'store' is false",
                            id);
    else if (*bytes > (size_t)MOST_MIB << 20)
        server_refuse_field(reader->failure, "item_reference",
                            "a request may refer to %d MiB of items", MOST_MIB);
    return server_keep(reader, item);
}

static void read_input(struct server_reader *reader, struct server_request *request)
{
    json_t *input = server_need(reader, reader->body, "input", SERVER_STRING | SERVER_LIST);
    if (json_is_string(input))
        server_add_text(reader, request, "user", input, false);
    size_t newest = server_newest_user_message(input), referred_bytes = 0;
    for (size_t i = 0; i < json_array_size(input); i++) {
        json_t *item = json_array_get(input, i);
        item = is_reference(item) ? follow_reference(reader, item, &referred_bytes) : item;
        read_item(reader, request, item, i == newest);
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
    if (strcmp(word, "function") == 0 || strcmp(word, "custom") == 0) {
        json_t *namespace = server_take(reader, choice, "namespace", SERVER_STRING);
        request->tool = json_string_value(
            full_name(reader, namespace, server_need(reader, choice, "name", SERVER_STRING)));
    }
    server_read_tool_use(reader, request, request->tool ? "required" : word);
    server_check_rest(reader, choice, "tool_choice");
}

static void read_options(struct server_reader *reader, struct server_request *request)
{
    json_t *body = reader->body, *text = server_take(reader, body, "text", SERVER_OBJECT),
           *format = server_take(reader, text, "format", SERVER_OBJECT),
           *reasoning = server_take(reader, body, "reasoning", SERVER_OBJECT),
           *included = server_take(reader, body, "include", SERVER_LIST);
    if (format)
        server_read_format(reader, request, server_need_word(reader, format, "type"), format);
    server_check_rest(reader, text, "text");
    server_hint_effort(reader, request, server_take(reader, reasoning, "effort", SERVER_STRING));
    if (server_is(json_object_get(reasoning, "context"), "current_turn"))
        server_clear_thinking(request, 0);
    server_check_rest(reader, reasoning, "reasoning");
    for (size_t i = 0; i < json_array_size(included); i++)
        if (server_is(json_array_get(included, i), "message.output_text.logprobs"))
            server_refuse_field(reader->failure, "include",
                                "log-probabilities are given by /v1/chat/completions, not here");
    server_read_max_tokens(reader, request, "max_output_tokens");
    server_take_flag(reader, body, "parallel_tool_calls", &request->parallel_calls);
    request->owner = reader->owner;
    request->store = true;
    server_take_flag(reader, body, "store", &request->store);
    server_read_context_edits(reader, request,
                              server_take(reader, body, "context_management", SERVER_LIST));
}

void responses_read(struct server_reader *reader, struct server_request *request)
{
    json_t *body = reader->body;
    if (server_take(reader, body, "previous_response_id", SERVER_STRING))
        server_refuse_field(reader->failure, "previous_response_id",
                            "'previous_response_id' is not supported, since no response is stored; "
                            "send the whole conversation as 'input'");
    json_t *instructions = server_take(reader, body, "instructions", SERVER_STRING);
    if (json_string_length(instructions) > 0)
        server_add_text(reader, request, "system", instructions, false);
    read_tools(reader, request, server_take(reader, body, "tools", SERVER_LIST), NULL);
    read_input(reader, request);
    read_tool_choice(reader, request);
    read_options(reader, request);
    server_read_common(reader, request);
    server_check_rest(reader, body, "responses");
}
