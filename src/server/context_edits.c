/* `context_management`, with which a client asks the server to shorten a conversation. Old thinking
 * is cleared. Other edits are not made, so a request that would trigger one is refused. */
#include <math.h>

#include "server/fields.h"

/* Anthropic's lowest default, for an edit with no trigger of its own. */
enum { USUAL_TRIGGER_TOKENS = 100000 };

static double take_number(struct server_request *request, json_t *object, const char *key,
                          double usual)
{
    const json_t *number = server_take(request, object, key, SERVER_NUMBER);
    return number ? json_number_value(number) : usual;
}

void server_clear_thinking(struct server_request *request, double kept_turns)
{
    int turns = 0;
    bool in_turn = true; /* the reply belongs to turn 0, with any steps that led to it */
    for (size_t i = json_array_size(request->messages); i-- > 0;) {
        json_t *message = json_array_get(request->messages, i),
               *role = json_object_get(message, "role");
        if (moe_json_is(role, "user")) {
            in_turn = false;
        } else if (moe_json_is(role, "assistant")) {
            turns += !in_turn;
            in_turn = true;
        }
        if (turns > kept_turns)
            json_object_del(message, "reasoning_content");
    }
}

static bool has_turn_in_progress(const struct server_request *request)
{
    const json_t *messages = request->messages;
    for (size_t i = server_newest_user_message(messages) + 1; i < json_array_size(messages); i++)
        if (moe_json_is(json_object_get(json_array_get(messages, i), "role"), "assistant"))
            return true;
    return false;
}

static void read_kept_thinking(struct server_request *request, json_t *edit)
{
    json_t *keep = server_take(request, edit, "keep", SERVER_STRING | SERVER_OBJECT);
    if (moe_json_is(keep, "all") || moe_json_is(json_object_get(keep, "type"), "all"))
        return;
    if (json_is_string(keep))
        server_refuse_field(request, "keep", "'keep' must be \"all\", or an object");
    double kept_turns = take_number(request, keep, "value", 1);
    server_clear_thinking(request, fmax(0, kept_turns - has_turn_in_progress(request)));
}

static double count_calls(const struct server_request *request)
{
    size_t count = 0;
    moe_json_each (message, request->messages)
        count += json_array_size(json_object_get(message, "tool_calls"));
    return (double)count;
}

static void read_trigger(struct server_request *request, json_t *edit)
{
    json_t *trigger = server_take(request, edit, "trigger", SERVER_OBJECT);
    double value = take_number(request, edit, "compact_threshold", USUAL_TRIGGER_TOKENS);
    value = take_number(request, trigger, "value", value);
    if (!moe_json_is(json_object_get(trigger, "type"), "tool_uses"))
        request->edit_trigger = fmin(request->edit_trigger, value);
    else if (count_calls(request) > value)
        server_refuse_context_edit(request);
}

void server_read_context_edits(struct server_request *request, json_t *edits)
{
    enum { MOST_EDITS = 16 };
    if (json_array_size(edits) > MOST_EDITS)
        server_refuse_field(request, "context_management", "'context_management' may have %d edits",
                            MOST_EDITS);
    moe_json_each (edit, edits) {
        const char *type = server_need_word(request, edit, "type");
        if (moe_begins(type, "clear_thinking"))
            read_kept_thinking(request, edit);
        else if (moe_begins(type, "clear_tool_uses") || moe_begins(type, "compact"))
            read_trigger(request, edit);
        else
            server_refuse_field(request, "context_management",
                                "'context_management' of the type '%.60s' is not supported", type);
        server_check_rest(request, edit, "context edit");
    }
}

bool server_refuse_context_edit(struct server_request *request)
{
    return server_refuse_field(
        request, "context_management",
        "the conversation has passed a trigger of 'context_management', whose "
        "edit is not supported; raise the trigger, or shorten the conversation");
}
