#include "text/chat/conversation.h"

#include "base/arena.h"
#include "base/arith.h"
#include "base/names.h"
#include "text/chat/syntax.h"

/* The first three are in the order of enum moe_role. */
static const struct {
    const char *name;
    enum moe_role role;
} roles[] = {
    {.name = "system", .role = MOE_ROLE_SYSTEM},
    {.name = "user", .role = MOE_ROLE_USER},
    {.name = "assistant", .role = MOE_ROLE_ASSISTANT},
    {.name = "developer", .role = MOE_ROLE_SYSTEM},
    {.name = "tool", .role = MOE_ROLE_USER},
    {.name = "tool_response", .role = MOE_ROLE_USER},
    {.name = "ipython", .role = MOE_ROLE_USER},
};
enum { FIRST_TOOL_ROLE = 4 };

const char *moe_role_name(enum moe_role role)
{
    return roles[role].name;
}

/* A null counts as absent. */
static json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* `holder` is a tool or a call. */
static struct moe_span function_name(const json_t *holder)
{
    return moe_json_span(member(member(holder, "function"), "name"));
}

const json_t *moe_tool_parameters(const json_t *tools, struct moe_span name)
{
    moe_json_each (tool, tools) {
        const json_t *parameters = member(member(tool, "function"), "parameters");
        if (moe_span_equals(function_name(tool), name))
            return parameters ? parameters : json_null();
    }
    return NULL;
}

static json_t *load(struct moe_span text, struct moe_error *error)
{
    json_error_t cause;
    json_t *value = moe_json_parse(text, JSON_REJECT_DUPLICATES, &cause);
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
    moe_bytes_add(text, moe_json_span(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        struct moe_span type = moe_json_span(member(part, "type"));
        if (!moe_span_equals(type, moe_span_of("text")))
            return moe_fail(error,
                            "content[%zu] has the type '%.40s', but only 'text' is supported", i,
                            type.text);
        if (!json_is_string(member(part, "text")))
            return moe_fail(error, "content[%zu] needs a string as its 'text'", i);
        moe_bytes_add(text, moe_span_of(i ? "\n" : ""));
        moe_bytes_add(text, moe_json_span(member(part, "text")));
    }
    return !text->failed || moe_fail(error, "out of memory");
}

static struct moe_turn *add_turn(struct moe_conversation *conversation, enum moe_role role,
                                 struct moe_error *error)
{
    if (moe_append(&conversation->turns, (struct moe_turn){.role = role}))
        return &conversation->turns.items[conversation->turns.count - 1];
    moe_error_set(error, false, "out of memory");
    return NULL;
}

static bool read_message(struct moe_conversation *conversation, const json_t *message,
                         struct moe_error *error)
{
    struct moe_span name = moe_json_span(member(message, "role"));
    struct moe_hint hint = {.typed = name.text};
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
    const json_t *reasoning = member(message, "reasoning_content");
    if (!reasoning && json_is_string(member(message, "reasoning")))
        reasoning = member(message, "reasoning");
    struct moe_turn *turn = add_turn(conversation, roles[role].role, error);
    return turn && read_content(content, &turn->text, error) &&
           (read_content(reasoning, &turn->reasoning, error) ||
            moe_fail_in(error, "reasoning_content")) &&
           check_functions(calls, "tool_calls", error);
}

static bool check_variables(const json_t *variables, struct moe_error *error)
{
    if (!json_is_object(variables) || moe_long_integer(variables))
        return moe_fail(error, "a template's variables must be a JSON object");
    if (json_object_get(variables, "messages") || json_object_get(variables, "tools"))
        return moe_fail(error, "'messages' and 'tools' cannot be set as variables");
    return true;
}

/* Refuses a key such as `temperature`, which would seem obeyed. The last four are only labels. */
static bool check_keys(json_t *request, struct moe_error *error)
{
    static const char *const known[] = {"messages",
                                        "tools",
                                        "tool_choice",
                                        "chat_template_kwargs",
                                        "continue_final_message",
                                        "model",
                                        "stream",
                                        "user",
                                        "metadata"};
    moe_json_each_member (key, value, request) {
        struct moe_hint hint = {.typed = key};
        int i = 0;
        for (; i < MOE_COUNT(known) && strcmp(key, known[i]) != 0; i++)
            moe_hint_offer(&hint, known[i]);
        if (i == MOE_COUNT(known) && !json_is_null(value)) {
            moe_error_set(error, false, "the key '%.40s' is not read beside the messages", key);
            return moe_hint_append(&hint, error);
        }
    }
    return true;
}

static bool read_tools(struct moe_conversation *conversation, json_t *request,
                       struct moe_error *error)
{
    json_t *tools = member(request, "tools"), *choice = member(request, "tool_choice");
    bool is_barred = moe_json_is(choice, "none");
    if (choice && !is_barred && !moe_json_is(choice, "auto"))
        return moe_fail(error, "'tool_choice' must be \"auto\" or \"none\"");
    if (!check_functions(tools, "tools", error))
        return false;
    if (json_array_size(tools) == 0)
        return true;
    if (is_barred) {
        conversation->barred_tools = json_incref(tools);
        return true;
    }
    conversation->exact_tools = json_incref(tools);
    conversation->tools = moe_json_round(json_deep_copy(tools), NULL);
    return conversation->tools || moe_fail(error, "out of memory");
}

static bool read_continuation(struct moe_conversation *conversation, const json_t *request,
                              const json_t *last, struct moe_error *error)
{
    const json_t *flag = member(request, "continue_final_message");
    if (flag && !json_is_boolean(flag))
        return moe_fail(error, "'continue_final_message' must be true or false");
    conversation->continues = json_is_true(flag);
    return !conversation->continues || json_array_size(member(last, "tool_calls")) == 0 ||
           moe_fail(error, "the last message has tool calls, so it cannot be continued; "
                           "their results must follow it");
}

static bool read_request(struct moe_conversation *conversation, json_t *request,
                         struct moe_error *error)
{
    json_t *messages = json_is_array(request) ? request : member(request, "messages");
    json_t *variables = member(request, "chat_template_kwargs");
    if (!json_is_array(messages))
        return moe_fail(error,
                        "it must be a list of messages, or an object with one as 'messages'");
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!read_message(conversation, json_array_get(messages, i), error))
            return moe_fail_in(error, "messages[%zu]", i);
    conversation->read_count = conversation->turns.count;
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    conversation->has_variables = json_object_size(variables) > 0;
    return check_keys(request, error) && read_tools(conversation, request, error) &&
           read_continuation(conversation, request, last, error) &&
           (!variables || check_variables(variables, error));
}

struct moe_conversation *moe_conversation_of(json_t *request, struct moe_error *error)
{
    struct moe_conversation *conversation = moe_calloc(1, sizeof *conversation, error);
    if (conversation && read_request(conversation, request, error)) {
        moe_json_write(&conversation->json, request);
        if (!conversation->json.failed || moe_fail(error, "out of memory"))
            return conversation;
    }
    moe_conversation_close(conversation);
    return NULL;
}

struct moe_conversation *moe_conversation_new(const char *json, size_t length,
                                              struct moe_error *error)
{
    if (!json)
        return moe_calloc(1, sizeof(struct moe_conversation), error);
    json_t *request = load(moe_span_at(json, length), error);
    struct moe_conversation *conversation = request ? moe_conversation_of(request, error) : NULL;
    json_decref(request);
    return conversation;
}

json_t *moe_parse_variables(const char *json, struct moe_error *error)
{
    json_t *variables = load(moe_span_of(json), error);
    if (variables && check_variables(variables, error))
        return variables;
    json_decref(variables);
    return NULL;
}

bool moe_conversation_set_variables(struct moe_conversation *conversation, const char *json,
                                    struct moe_error *error)
{
    json_t *variables = moe_parse_variables(json, error);
    if (!variables)
        return false;
    conversation->has_variables |= json_object_size(variables) > 0;
    moe_bytes_free(&conversation->variables);
    moe_json_write(&conversation->variables, variables);
    json_decref(variables);
    return !conversation->variables.failed || moe_fail(error, "out of memory");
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
    moe_bytes_add(&turn->text, moe_span_at(message.length ? message.text : "", message.length));
    moe_bytes_add(&turn->reasoning, moe_span_of(reasoning));
    if (!turn->text.failed && !turn->reasoning.failed)
        return true;
    drop_last_turn(conversation);
    return moe_fail(error, "out of memory");
}

static const struct moe_turn *last_turn(const struct moe_conversation *conversation)
{
    return &conversation->turns.items[conversation->turns.count - 1];
}

/* Where the reasoning at the start of `text` ends: 0 if there is none, SIZE_MAX if it is open. */
static size_t reasoning_end(struct moe_span text, const struct moe_syntax *syntax)
{
    const struct moe_yaml *open = syntax->reasoning_open, *close = syntax->reasoning_close;
    if (!open || !moe_span_begins(moe_span_trim(text), moe_span_of(open->text)))
        return 0;
    const char *end = memmem(text.text, text.length, close->text, strlen(close->text));
    return end ? end - text.text + strlen(close->text) : SIZE_MAX;
}

enum moe_continued moe_continued_part(const struct moe_conversation *conversation,
                                      const struct moe_syntax *syntax)
{
    if (!conversation->continues || conversation->turns.count == 0)
        return MOE_NEW_TURN;
    const struct moe_turn *last = last_turn(conversation);
    if (last->text.length == 0)
        return last->reasoning.length ? MOE_CONTINUED_REASONING : MOE_EMPTY_TURN;
    return reasoning_end(moe_bytes_span(&last->text), syntax) == SIZE_MAX ? MOE_CONTINUED_REASONING
                                                                          : MOE_CONTINUED_ANSWER;
}

struct moe_span moe_continued_answer(const struct moe_conversation *conversation,
                                     const struct moe_syntax *syntax)
{
    if (moe_continued_part(conversation, syntax) != MOE_CONTINUED_ANSWER)
        return moe_span_of("");
    struct moe_span text = moe_bytes_span(&last_turn(conversation)->text);
    text = moe_span_from(text, reasoning_end(text, syntax));
    while (text.length > 0 && moe_is_space(*text.text))
        text = moe_span_from(text, 1);
    return text;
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
    json_decref(conversation->barred_tools);
    json_decref(conversation->exact_tools);
    free(conversation->json.data);
    free(conversation->variables.data);
    free(conversation);
}
