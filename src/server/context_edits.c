/* `context_management`, with which a client asks the server to shorten a conversation. Old thinking
 * is cleared. Other edits are not made, so a request that would trigger one is refused. */
#include <math.h>
#include <string.h>

#include "server/fields.h"
#include "server/request.h"

/* Anthropic's lowest default, for an edit with no trigger of its own. */
enum { USUAL_TRIGGER_TOKENS = 100000 };

static bool begins(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static double take_number(struct server_reader *reader, json_t *object, const char *key,
                          double usual)
{
    const json_t *number = server_take(reader, object, key, SERVER_NUMBER);
    return number ? json_number_value(number) : usual;
}

void server_clear_thinking(struct server_request *request, double kept_turns)
{
    int turns = 0;
    bool in_turn = true; /* the reply belongs to turn 0, with any steps that led to it */
    for (size_t i = json_array_size(request->messages); i-- > 0;) {
        json_t *message = json_array_get(request->messages, i),
               *role = json_object_get(message, "role");
        if (server_is(role, "user")) {
            in_turn = false;
        } else if (server_is(role, "assistant")) {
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
        if (server_is(json_object_get(json_array_get(messages, i), "role"), "assistant"))
            return true;
    return false;
}

static void read_kept_thinking(struct server_reader *reader, struct server_request *request,
                               json_t *edit)
{
    json_t *keep = server_take(reader, edit, "keep", SERVER_STRING | SERVER_OBJECT);
    if (server_is(keep, "all") || server_is(json_object_get(keep, "type"), "all"))
        return;
    if (json_is_string(keep))
        server_refuse_field(reader->failure, "keep", "'keep' must be \"all\", or an object");
    double kept_turns = take_number(reader, keep, "value", 1);
    server_clear_thinking(request, fmax(0, kept_turns - has_turn_in_progress(request)));
}

static double count_calls(const struct server_request *request)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(request->messages); i++)
        count +=
            json_array_size(json_object_get(json_array_get(request->messages, i), "tool_calls"));
    return (double)count;
}

static void read_trigger(struct server_reader *reader, struct server_request *request, json_t *edit)
{
    json_t *trigger = server_take(reader, edit, "trigger", SERVER_OBJECT);
    double value = take_number(reader, edit, "compact_threshold", USUAL_TRIGGER_TOKENS);
    value = take_number(reader, trigger, "value", value);
    if (!server_is(json_object_get(trigger, "type"), "tool_uses"))
        request->edit_trigger = fmin(request->edit_trigger, value);
    else if (count_calls(request) > value)
        server_refuse_context_edit(reader->failure);
}

void server_read_context_edits(struct server_reader *reader, struct server_request *request,
                               json_t *edits)
{
    enum { MOST_EDITS = 16 };
    if (json_array_size(edits) > MOST_EDITS)
        server_refuse_field(reader->failure, "context_management",
                            "'context_management' may have %d edits", MOST_EDITS);
    for (size_t i = 0; i < json_array_size(edits); i++) {
        json_t *edit = json_array_get(edits, i);
        const char *type = server_need_word(reader, edit, "type");
        if (begins(type, "clear_thinking"))
            read_kept_thinking(reader, request, edit);
        else if (begins(type, "clear_tool_uses") || begins(type, "compact"))
            read_trigger(reader, request, edit);
        else
            server_refuse_field(reader->failure, "context_management",
                                "'context_management' of the type '%.60s' is not supported", type);
        server_check_rest(reader, edit, "context edit");
    }
}

void server_refuse_context_edit(struct server_failure *failure)
{
    server_refuse_field(failure, "context_management",
                        "the conversation has passed a trigger of 'context_management', whose "
                        "edit is not supported; raise the trigger, or shorten the conversation");
}
