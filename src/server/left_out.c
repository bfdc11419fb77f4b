/* What a model of text cannot be given: images, files and hosted tools. */
#include "server/fields.h"

void server_leave_out_tool(struct server_request *request, const char *type)
{
    const char *tool = server_look_up("hosted tools", type);
    if (!tool) {
        server_refuse_field(request, "tools", "tools of the type '%.60s' are not supported", type);
        return;
    }
    request->left_out = tool;
    server_pass_over(request, type);
}

bool server_leave_out_hosted_call(struct server_request *request, const char *type)
{
    const char *name = server_look_up("hosted calls", type);
    if (name)
        server_pass_over(request, name);
    return name != NULL;
}

/* A client sends its history again with each turn. Were an image in that refused, the conversation
 * could never go on. */
static json_t *leave_out_media(struct server_request *request, const char *type, const char *role,
                               bool is_newest)
{
    const char *media = server_look_up("media", type);
    if (!media || is_newest || strcmp(role, "system") == 0 || strcmp(role, "developer") == 0) {
        /* One agent adds the user's next words to a refused message. The agent drops the image or
         * the document only if the refusal has the words that its makers' server uses. */
        const char *opening = server_look_up("media refusals", type);
        server_refuse_field(
            request, "content",
            "%sinput of the type '%.60s' is not supported: this model reads only text",
            opening ? opening : "", type);
        return NULL;
    }
    server_pass_over(request, type);
    return server_keep(request,
                       json_sprintf("[%s was left out here: this model reads only text.]", media));
}

json_t *server_read_text(struct server_request *request, json_t *block, const char *role,
                         bool is_newest)
{
    const char *type = server_need_word(request, block, "type"),
               *key = server_look_up("texts", type);
    if (!key)
        return leave_out_media(request, type, role, is_newest);
    json_t *text = server_need(request, block, key, SERVER_STRING);
    server_check_rest(request, block, "block");
    return text;
}

size_t server_newest_user_message(const json_t *messages)
{
    size_t i = json_array_size(messages);
    while (i-- > 0 && !moe_json_is(json_object_get(json_array_get(messages, i), "role"), "user"))
        continue;
    return i;
}
