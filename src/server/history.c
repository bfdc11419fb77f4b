/* Builds a conversation in the form of OpenAI's chat from another protocol's blocks. */
#include "server/reader.h"

static json_t *last_of_role(const struct server_request *request, const char *role)
{
    json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    return moe_json_is(json_object_get(last, "role"), role) ? last : NULL;
}

static json_t *add_message(struct server_request *request, const char *role)
{
    server_append(request, request->messages, json_pack("{ss s[]}", "role", role, "content"));
    return last_of_role(request, role);
}

static json_t *assistant_message(struct server_request *request)
{
    json_t *last = last_of_role(request, "assistant");
    return last ? last : add_message(request, "assistant");
}

static json_t *text_part(json_t *text)
{
    return json_pack("{ss sO}", "type", "text", "text", text);
}

static void add_part(struct server_request *request, json_t *message, json_t *text)
{
    server_append(request, json_object_get(message, "content"), text_part(text));
}

void server_add_text(struct server_request *request, const char *role, json_t *text, bool continues)
{
    json_t *last = last_of_role(request, role);
    bool joins = last && (continues || last == last_of_role(request, "assistant"));
    add_part(request, joins ? last : add_message(request, role), text);
}

void server_add_reasoning(struct server_request *request, json_t *text)
{
    json_t *message = assistant_message(request);
    if (!json_object_get(message, "reasoning_content"))
        server_set(request, message, "reasoning_content", json_array());
    server_append(request, json_object_get(message, "reasoning_content"), text_part(text));
}

void server_add_call(struct server_request *request, json_t *id, json_t *name, json_t *arguments)
{
    json_t *message = assistant_message(request);
    if (!json_object_get(message, "tool_calls"))
        server_set(request, message, "tool_calls", json_array());
    server_append(request, json_object_get(message, "tool_calls"),
                  json_pack("{sO ss s{sO sO}}", "id", id, "type", "function", "function", "name",
                            name, "arguments", arguments));
}

json_t *server_add_result(struct server_request *request, json_t *id, json_t *content)
{
    json_t *message = add_message(request, "tool");
    server_set(request, message, "tool_call_id", json_incref(id));
    if (json_is_string(content))
        add_part(request, message, content);
    moe_json_each (block, content)
        add_part(request, message, server_read_text(request, block, "tool", false));
    return json_object_get(message, "content");
}
