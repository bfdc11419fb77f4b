/* A request to OpenAI's /v1/responses. The request lists its whole conversation, in which an item
 * of an earlier output may be given by its id. */
#include "server/openai.h"

/* A model knows a function of a namespace by both names in one. "functions" is the namespace of
 * those that have none. */
static json_t *full_name(struct server_request *request, json_t *namespace, json_t *name)
{
    return namespace && name && !moe_json_is(namespace, "functions")
               ? server_keep(request, json_sprintf("%s__%s", json_string_value(namespace),
                                                   json_string_value(name)))
               : name;
}

/* A custom tool takes one text, so to the model it is a function of one string. A regular
 * expression for that text is enforced. Any other grammar is only shown to the model. */
static void make_custom(struct server_request *request, json_t *function, json_t *format)
{
    json_t *input = server_keep(request, json_pack("{ss}", "type", "string"));
    const char *type = format ? server_need_word(request, format, "type") : "text";
    if (strcmp(type, "grammar") == 0) {
        const char *syntax = server_need_word(request, format, "syntax"),
                   *definition = server_need_word(request, format, "definition");
        if (strcmp(syntax, "regex") == 0) {
            server_set(request, input, "pattern", json_sprintf("^(?:%s)$", definition));
            server_set(request, function, "strict", json_true());
        } else {
            server_describe(request, function, "The input must follow this grammar:", definition);
            server_pass_over(request, "format");
        }
    } else if (strcmp(type, "text") != 0) {
        server_refuse_field(request, "format", "the format \"%.60s\" is not supported", type);
    }
    server_check_rest(request, format, "input format");
    server_set(request, function, "parameters",
               json_pack("{ss s{sO} s[s] sb}", "type", "object", "properties", "input", input,
                         "required", "input", "additionalProperties", false));
}

static void read_function(struct server_request *request, json_t *tool, json_t *namespace,
                          bool is_custom)
{
    json_t *function = server_add_tool(request, tool, "parameters"),
           *name = json_object_get(function, "name"), *full = full_name(request, namespace, name);
    if (is_custom && full) {
        server_set(request, request->custom, json_string_value(full), json_true());
        make_custom(request, function, server_take(request, tool, "format", SERVER_OBJECT));
    }
    if (namespace && full) {
        server_set(request, request->namespaces, json_string_value(full),
                   json_pack("[OO]", namespace, name));
        server_set(request, function, "name", json_incref(full));
    }
    server_check_rest(request, tool, "function");
}

/* Templates know no namespaces, so the first tool of one carries its description. */
static void describe_namespace(struct server_request *request, json_t *first_tool,
                               json_t *namespace)
{
    const json_t *description = server_take(request, namespace, "description", SERVER_STRING);
    if (json_string_length(description) > 0)
        server_describe(request, json_object_get(first_tool, "function"),
                        "Of all the tools in its namespace:", json_string_value(description));
}

static void read_tools(struct server_request *request, json_t *tools, json_t *namespace)
{
    moe_json_each (tool, tools) {
        const char *type = server_need_word(request, tool, "type");
        if (strcmp(type, "function") == 0 || strcmp(type, "custom") == 0) {
            read_function(request, tool, namespace, strcmp(type, "custom") == 0);
        } else if (strcmp(type, "namespace") == 0 && !namespace) {
            json_t *name = server_need(request, tool, "name", SERVER_STRING);
            size_t first = json_array_size(request->tools);
            read_tools(request, server_need(request, tool, "tools", SERVER_LIST), name);
            describe_namespace(request, json_array_get(request->tools, first), tool);
            server_check_rest(request, tool, "tool");
        } else {
            server_leave_out_tool(request, type);
        }
    }
}

static void read_message(struct server_request *request, json_t *item, bool is_newest)
{
    const char *role = server_need_word(request, item, "role");
    json_t *content = server_need(request, item, "content", SERVER_STRING | SERVER_LIST);
    if (json_is_string(content))
        server_add_text(request, role, content, false);
    for (size_t i = 0; i < json_array_size(content); i++)
        server_add_text(request, role,
                        server_read_text(request, json_array_get(content, i), role, is_newest),
                        i > 0);
}

static void read_reasoning(struct server_request *request, json_t *item)
{
    json_t *parts = server_take(request, item, "content", SERVER_LIST);
    if (json_array_size(parts) == 0)
        parts = server_take(request, item, "summary", SERVER_LIST);
    moe_json_each (part, parts) {
        server_add_reasoning(request, server_need(request, part, "text", SERVER_STRING));
        server_check_rest(request, part, "block");
    }
}

static void read_call(struct server_request *request, json_t *item, bool is_custom)
{
    json_t *namespace = server_take(request, item, "namespace", SERVER_STRING),
           *name = server_need(request, item, "name", SERVER_STRING),
           *id = server_need(request, item, "call_id", SERVER_STRING),
           *arguments =
               server_need(request, item, is_custom ? "input" : "arguments", SERVER_STRING);
    if (is_custom && arguments)
        arguments = server_keep(request, json_pack("{sO}", "input", arguments));
    server_add_call(request, id, full_name(request, namespace, name), arguments);
}

static void read_item(struct server_request *request, json_t *item, bool is_newest)
{
    const json_t *given = server_take(request, item, "type", SERVER_STRING);
    const char *type = given ? json_string_value(given) : "message";
    if (server_leave_out_hosted_call(request, type))
        return;
    if (strcmp(type, "message") == 0) {
        read_message(request, item, is_newest);
    } else if (strcmp(type, "reasoning") == 0) {
        read_reasoning(request, item);
    } else if (strcmp(type, "additional_tools") == 0) {
        read_tools(request, server_need(request, item, "tools", SERVER_LIST), NULL);
    } else if (strcmp(type, "function_call") == 0 || strcmp(type, "custom_tool_call") == 0) {
        read_call(request, item, strcmp(type, "custom_tool_call") == 0);
    } else if (strcmp(type, "function_call_output") == 0 ||
               strcmp(type, "custom_tool_call_output") == 0) {
        json_t *id = server_need(request, item, "call_id", SERVER_STRING);
        server_add_result(request, id,
                          server_need(request, item, "output", SERVER_STRING | SERVER_LIST));
    } else {
        server_refuse_field(request, "input", "items of the type '%.60s' are not supported", type);
    }
    server_check_rest(request, item, "item");
}

/* A reference may have an `id` and nothing else. */
static bool is_reference(const json_t *item)
{
    const json_t *type = json_object_get(item, "type");
    return moe_json_is(type, "item_reference") ||
           (!json_is_string(type) && json_object_get(item, "id") && !json_object_get(item, "role"));
}

/* Returns the stored item. `bytes` counts those of all that the request has referred to. */
static json_t *follow_reference(struct server_request *request, json_t *reference, size_t *bytes)
{
    enum { MOST_MIB = 16 };
    const char *id = server_need_word(request, reference, "id");
    server_check_rest(request, reference, "item");
    if (request->failure.status)
        return NULL;
    json_t *item = server_items_get(&request->service->items, request->key_index, id, bytes);
    if (!item)
        server_refuse_field(request, "item_reference",
                            "the item '%.80s' was not stored, or is no longer; send the item "
                            "itself, as clients do when 'store' is false",
                            id);
    else if (*bytes > (size_t)MOST_MIB << 20)
        server_refuse_field(request, "item_reference", "a request may refer to %d MiB of items",
                            MOST_MIB);
    return server_keep(request, item);
}

static void read_input(struct server_request *request)
{
    json_t *input = server_need(request, request->body, "input", SERVER_STRING | SERVER_LIST);
    if (json_is_string(input))
        server_add_text(request, "user", input, false);
    size_t newest = server_newest_user_message(input), referred_bytes = 0;
    for (size_t i = 0; i < json_array_size(input); i++) {
        json_t *item = json_array_get(input, i);
        item = is_reference(item) ? follow_reference(request, item, &referred_bytes) : item;
        read_item(request, item, i == newest);
    }
}

static const char *name_tool(struct server_request *request, json_t *object, const char *type)
{
    if (strcmp(type, "function") != 0 && strcmp(type, "custom") != 0)
        return NULL;
    json_t *namespace = server_take(request, object, "namespace", SERVER_STRING);
    return json_string_value(
        full_name(request, namespace, server_need(request, object, "name", SERVER_STRING)));
}

static void read_options(struct server_request *request)
{
    json_t *body = request->body, *text = server_take(request, body, "text", SERVER_OBJECT),
           *format = server_take(request, text, "format", SERVER_OBJECT),
           *reasoning = server_take(request, body, "reasoning", SERVER_OBJECT),
           *included = server_take(request, body, "include", SERVER_LIST);
    if (format)
        server_read_format(request, server_need_word(request, format, "type"), format);
    server_check_rest(request, text, "text");
    server_hint_effort(request, server_take(request, reasoning, "effort", SERVER_STRING));
    if (moe_json_is(json_object_get(reasoning, "context"), "current_turn"))
        server_clear_thinking(request, 0);
    server_check_rest(request, reasoning, "reasoning");
    moe_json_each (item, included)
        if (moe_json_is(item, "message.output_text.logprobs"))
            server_refuse_field(request, "include",
                                "log-probabilities are given by /v1/chat/completions, not here");
    server_read_max_tokens(request, "max_output_tokens");
    server_take_flag(request, body, "parallel_tool_calls", &request->parallel_calls);
    request->store = true;
    server_take_flag(request, body, "store", &request->store);
    server_read_context_edits(request,
                              server_take(request, body, "context_management", SERVER_LIST));
}

void openai_read_responses(struct server_request *request)
{
    json_t *body = request->body;
    if (server_take(request, body, "previous_response_id", SERVER_STRING))
        server_refuse_field(request, "previous_response_id",
                            "'previous_response_id' is not supported, since no response is stored; "
                            "send the whole conversation as 'input'");
    json_t *instructions = server_take(request, body, "instructions", SERVER_STRING);
    if (json_string_length(instructions) > 0)
        server_add_text(request, "system", instructions, false);
    read_tools(request, server_take(request, body, "tools", SERVER_LIST), NULL);
    read_input(request);
    server_read_tool_choice(request, name_tool);
    read_options(request);
    server_read_common(request);
    server_check_rest(request, body, "responses");
}
