#include "text/chat/conversation.h"

#include "base/arith.h"
#include "base/names.h"

/* The first three are in the order of enum moe_role. */
static const struct {
    const char *name;
    enum moe_role role;
} roles[] = {
    {"system", MOE_ROLE_SYSTEM},    {"user", MOE_ROLE_USER}, {"assistant", MOE_ROLE_ASSISTANT},
    {"developer", MOE_ROLE_SYSTEM}, {"tool", MOE_ROLE_USER}, {"tool_response", MOE_ROLE_USER},
    {"ipython", MOE_ROLE_USER},
};
enum { FIRST_TOOL_ROLE = 4 };

const char *moe_role_name(enum moe_role role)
{
    return roles[role].name;
}

static struct moe_span span_of(const json_t *string)
{
    return json_is_string(string)
               ? (struct moe_span){json_string_value(string), json_string_length(string)}
               : moe_span_of("");
}

/* A null counts as absent. */
static json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* Of a tool, or of a call. */
static struct moe_span function_name(const json_t *holder)
{
    return span_of(member(member(holder, "function"), "name"));
}

const json_t *moe_tool_parameters(const json_t *tools, struct moe_span name)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const json_t *parameters = member(member(tool, "function"), "parameters");
        if (moe_span_equals(function_name(tool), name))
            return parameters ? parameters : json_null();
    }
    return NULL;
}

static json_t *load(struct moe_span text, struct moe_error *error)
{
    json_error_t cause;
    json_t *value = json_loadb(text.text, text.length, MOE_JSON_FLAGS, &cause);
    if (!value)
        moe_error_set(error, false, "line %d, column %d: not valid JSON: %s", cause.line,
                      cause.column, cause.text);
    return value;
}

static bool check_functions(const json_t *list, const char *key, struct moe_error *error)
{
    if (list && !json_is_array(list))
        return moe_fail(error, "'%s' must be a list", key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (function_name(json_array_get(list, i)).length == 0)
            return moe_fail(error, "%s[%zu] must be like %s", key, i,
                            "{\"type\": \"function\", \"function\": {\"name\": ...}}");
    return true;
}

static bool read_content(const json_t *content, struct moe_bytes *text, struct moe_error *error)
{
    if (content && !json_is_string(content) && !json_is_array(content))
        return moe_fail(error, "'content' must be a string, or a list of parts");
    moe_bytes_add(text, span_of(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        struct moe_span type = span_of(member(part, "type"));
        if (!moe_span_equals(type, moe_span_of("text")))
            return moe_fail(error,
                            "content[%zu] has the type '%.40s', but only 'text' is supported", i,
                            type.text);
        if (!json_is_string(member(part, "text")))
            return moe_fail(error, "content[%zu] needs a string as its 'text'", i);
        moe_bytes_add(text, moe_span_of(i ? "\n" : ""));
        moe_bytes_add(text, span_of(member(part, "text")));
    }
    return !text->failed || moe_fail(error, "out of memory");
}

static struct moe_turn *add_turn(struct moe_conversation *conversation, enum moe_role role,
                                 struct moe_error *error)
{
    if (moe_append(&conversation->turns, (struct moe_turn){role}))
        return &conversation->turns.items[conversation->turns.count - 1];
    moe_error_set(error, false, "out of memory");
    return NULL;
}

static bool read_message(struct moe_conversation *conversation, const json_t *message,
                         struct moe_error *error)
{
    struct moe_span name = span_of(member(message, "role"));
    struct moe_hint hint = {name.text};
    int role = 0;
    for (; role < MOE_COUNT(roles) && !moe_span_equals(name, moe_span_of(roles[role].name)); role++)
        moe_hint_offer(&hint, roles[role].name);
    if (name.length == 0)
        return moe_fail(error, "a message must be an object with a 'role'");
    if (role == MOE_COUNT(roles)) {
        moe_error_set(error, false, "unknown role '%.40s'", name.text);
        return moe_hint_append(&hint, error);
    }
    const json_t *calls = member(message, "tool_calls"), *content = member(message, "content");
    bool may_lack_content =
        roles[role].role == MOE_ROLE_ASSISTANT &&
        (calls || json_object_get(message, "content") || member(message, "reasoning_content") ||
         member(message, "function_call"));
    if (!content && !may_lack_content)
        return moe_fail(error, "a message of the role '%s' needs a 'content'", name.text);
    if (member(message, "function_call"))
        return moe_fail(error, "'function_call' is not supported; use 'tool_calls'");
    conversation->has_calls |= role >= FIRST_TOOL_ROLE || json_array_size(calls) > 0;
    struct moe_turn *turn = add_turn(conversation, roles[role].role, error);
    return turn && read_content(content, &turn->text, error) &&
           check_functions(calls, "tool_calls", error);
}

static bool take_variables(struct moe_conversation *conversation, json_t *variables,
                           struct moe_error *error)
{
    if (!json_is_object(variables))
        return moe_fail(error, "a template's variables must be a JSON object");
    if (json_object_get(variables, "messages") || json_object_get(variables, "tools"))
        return moe_fail(error, "'messages' and 'tools' cannot be set as variables");
    return json_object_update(conversation->variable_names, variables) == 0 ||
           moe_fail(error, "out of memory");
}

static void warn_of_other_keys(json_t *request)
{
    static const char *const known[] = {"messages", "tools", "chat_template_kwargs", "model",
                                        "stream"};
    char list[300] = "";
    const char *key;
    json_t *value;
    json_object_foreach (request, key, value) {
        int i = 0;
        while (i < MOE_COUNT(known) && strcmp(key, known[i]) != 0)
            i++;
        if (i == MOE_COUNT(known) && !json_is_null(value))
            moe_list_add(list, sizeof list, key);
    }
    if (*list)
        moe_warn("these keys beside the messages are not used: %s", list);
}

static bool read_request(struct moe_conversation *conversation, json_t *request,
                         struct moe_error *error)
{
    json_t *messages = json_is_array(request) ? request : member(request, "messages");
    json_t *tools = member(request, "tools"), *variables = member(request, "chat_template_kwargs");
    if (!json_is_array(messages))
        return moe_fail(error,
                        "it must be a list of messages, or an object with one as 'messages'");
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!read_message(conversation, json_array_get(messages, i), error))
            return moe_fail_in(error, "messages[%zu]", i);
    conversation->read_count = conversation->turns.count;
    if (!check_functions(tools, "tools", error) ||
        (variables && !take_variables(conversation, variables, error)))
        return false;
    conversation->tools = json_array_size(tools) ? json_incref(tools) : NULL;
    warn_of_other_keys(request);
    return true;
}

static bool keep(struct moe_conversation *conversation, struct moe_span *kept, struct moe_span text,
                 struct moe_error *error)
{
    char *copy = moe_arena_text(&conversation->arena, text.text, text.length, error);
    if (copy)
        *kept = (struct moe_span){copy, text.length};
    return copy != NULL;
}

struct moe_conversation *moe_conversation_new(const char *json, size_t length,
                                              struct moe_error *error)
{
    struct moe_conversation *conversation = moe_calloc(1, sizeof *conversation, error);
    if (!conversation)
        return NULL;
    conversation->variable_names = json_object();
    if (!json)
        return conversation;
    struct moe_span text = {json, length};
    json_t *request = load(text, error);
    bool ok = request && read_request(conversation, request, error) &&
              keep(conversation, &conversation->json, text, error);
    json_decref(request);
    if (ok)
        return conversation;
    moe_conversation_close(conversation);
    return NULL;
}

bool moe_conversation_set_variables(struct moe_conversation *conversation, const char *json,
                                    struct moe_error *error)
{
    json_t *variables = load(moe_span_of(json), error);
    bool ok = variables && take_variables(conversation, variables, error) &&
              keep(conversation, &conversation->variables, moe_span_of(json), error);
    json_decref(variables);
    return ok;
}

static void drop_last_turn(struct moe_conversation *conversation)
{
    struct moe_turn *turn = &conversation->turns.items[--conversation->turns.count];
    free(turn->text.data);
    free(turn->reasoning.data);
}

bool moe_conversation_add(struct moe_conversation *conversation, struct moe_message message,
                          const char *reasoning, struct moe_error *error)
{
    if ((unsigned)message.role > MOE_ROLE_ASSISTANT)
        return moe_fail_usage(error, "the role of message %zu is none of its enum's values",
                              conversation->turns.count);
    struct moe_turn *turn = add_turn(conversation, message.role, error);
    if (!turn)
        return false;
    moe_bytes_add(&turn->text,
                  (struct moe_span){message.length ? message.text : "", message.length});
    moe_bytes_add(&turn->reasoning, moe_span_of(reasoning));
    if (!turn->text.failed && !turn->reasoning.failed)
        return true;
    drop_last_turn(conversation);
    return moe_fail(error, "out of memory");
}

size_t moe_conversation_length(const struct moe_conversation *conversation)
{
    return conversation->turns.count;
}

void moe_conversation_rewind(struct moe_conversation *conversation, size_t length)
{
    while (conversation->turns.count > length &&
           conversation->turns.count > conversation->read_count)
        drop_last_turn(conversation);
}

void moe_conversation_close(struct moe_conversation *conversation)
{
    if (!conversation)
        return;
    while (conversation->turns.count > 0)
        drop_last_turn(conversation);
    free(conversation->turns.items);
    json_decref(conversation->tools);
    json_decref(conversation->variable_names);
    moe_arena_free(&conversation->arena);
    free(conversation);
}
