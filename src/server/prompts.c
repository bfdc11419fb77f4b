#include "server/prompts.h"

#include <stdlib.h>
#include <string.h>

#include "server/json.h"

bool server_encode(const struct server_service *service, const json_t *prompt,
                   struct moe_tokens *tokens, struct server_failure *failure)
{
    struct moe_error error;
    const struct moe_span text = {
        .text = json_string_value(prompt), .length = json_string_length(prompt), .markup = true};
    if (text.text)
        return moe_encode(service->vocab, &text, 1, tokens, &error) ||
               server_refuse(failure, "%s", error.message);
    if (!json_is_array(prompt))
        return server_refuse(failure, "a prompt must be a string, or a list of token ids");
    int vocabulary = moe_model_info(service->model)->vocabulary;
    for (size_t i = 0; i < json_array_size(prompt); i++) {
        const json_t *item = json_array_get(prompt, i);
        json_int_t id = json_is_integer(item) ? json_integer_value(item) : -1;
        if (id < 0 || id >= vocabulary)
            return server_refuse(failure, "a token id must be a whole number from 0 to %d",
                                 vocabulary - 1);
        if (!moe_tokens_add(tokens, (int32_t)id, &error))
            return server_fail_for_memory(failure);
    }
    return true;
}

json_t *server_decode(const struct server_service *service, const struct moe_tokens *tokens)
{
    struct moe_error error;
    struct moe_parser *parser = moe_parser_new(service->model, NULL, NULL, NULL, &error);
    bool ok = parser != NULL;
    for (size_t i = 0; ok && i < tokens->count; i++) {
        struct moe_span text = moe_decode(service->vocab, tokens->ids[i]);
        ok = moe_parser_feed(parser, (struct moe_span){.text = text.text, .length = text.length},
                             &error);
    }
    ok = ok && moe_parser_finish(parser, false, &error);
    const struct moe_item *all = ok ? moe_parser_next(parser) : NULL;
    json_t *text = !ok ? NULL : all ? json_stringn(all->text, all->length) : json_string("");
    moe_parser_close(parser);
    return text;
}

static json_t *tools_in_use(const struct server_request *request)
{
    bool used = request->tool_use != SERVER_TOOLS_NONE && json_array_size(request->tools) > 0;
    return used ? request->tools : NULL;
}

/* Where a variable is set twice, the request's own value wins over its hint, and a hint wins over
 * the server's value. */
static json_t *gather_variables(const struct server_service *service,
                                const struct server_request *request)
{
    json_t *variables = service->variables ? json_deep_copy(service->variables) : json_object();
    bool has_template = moe_model_reads(service->model, "");
    int status = has_template ? json_object_update(variables, request->hints) : 0;
    if (status == 0 && (!request->variables || !json_object_update(variables, request->variables)))
        return variables;
    json_decref(variables);
    return NULL;
}

static char *write_conversation(const struct server_service *service,
                                const struct server_request *request)
{
    json_t *whole = json_pack(
        "{sO sO ss* sb so}", "messages", request->messages, "tools", request->tools, "tool_choice",
        request->tool_use == SERVER_TOOLS_NONE ? "none" : NULL, "continue_final_message",
        request->continues, "chat_template_kwargs", gather_variables(service, request));
    char *text = server_dump(whole);
    json_decref(whole);
    return text;
}

/* What cannot fit is not rendered: that takes memory, and others would wait for it. */
static bool encode_conversation(struct server_prompts *prompts,
                                const struct server_service *service,
                                const struct server_request *request,
                                struct server_failure *failure)
{
    enum { USUAL_MOST_BYTES = 4 << 20, BYTES_A_TOKEN = 8 };
    size_t context = service->context, count = json_array_size(request->messages);
    if (count == 0)
        return server_refuse(failure, "there must be at least one message");
    char *text = write_conversation(service, request);
    if (!text)
        return server_fail_for_memory(failure);
    size_t length = strlen(text);
    if (count > context || (length > USUAL_MOST_BYTES && length > BYTES_A_TOKEN * context)) {
        free(text);
        failure->code = "context_length_exceeded";
        return server_refuse(
            failure, "prompt is too long: it has more %s than fit in the context's %zu tokens",
            count > context ? "messages" : "text", context);
    }
    struct moe_error error;
    prompts->conversation = moe_conversation_new(text, length, &error);
    free(text);
    return (prompts->conversation && moe_encode_conversation(service->model, prompts->conversation,
                                                             prompts->tokens, &error)) ||
           server_refuse(failure, "%s", error.message);
}

bool server_encode_prompts(struct server_prompts *prompts, const struct server_service *service,
                           const struct server_request *request, struct server_failure *failure)
{
    int count = request->prompts ? (int)json_array_size(request->prompts) : 1;
    if (!(prompts->tokens = calloc(count, sizeof *prompts->tokens)))
        return server_fail_for_memory(failure);
    prompts->count = count;
    if (!request->prompts)
        return encode_conversation(prompts, service, request, failure);
    struct moe_error error;
    int32_t bos = moe_vocab_bos(service->vocab, NULL);
    for (int i = 0; i < count; i++) {
        struct moe_tokens *tokens = &prompts->tokens[i];
        if (!server_encode(service, json_array_get(request->prompts, i), tokens, failure))
            return false;
        if (tokens->count == 0 && bos >= 0 && !moe_tokens_add(tokens, bos, &error))
            return server_fail_for_memory(failure);
    }
    return true;
}

static bool has_strict_tool(const json_t *tools)
{
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (json_is_true(
                json_object_get(json_object_get(json_array_get(tools, i), "function"), "strict")))
            return true;
    return false;
}

bool server_constrain(struct server_prompts *prompts, const struct server_service *service,
                      const struct server_request *request, struct moe_cancellation cancellation,
                      struct server_failure *failure)
{
    bool requires_call = request->tool_use == SERVER_TOOLS_REQUIRED;
    if (!request->schema && !requires_call && !has_strict_tool(tools_in_use(request)))
        return true;
    char *schema = server_dump(request->schema);
    if (request->schema && !schema)
        return server_fail_for_memory(failure);
    const struct moe_constraint constraint = {.schema = schema,
                                              .schema_length = schema ? strlen(schema) : 0,
                                              .requires_call = requires_call,
                                              .tool = request->tool,
                                              .cancellation = cancellation};
    struct moe_error error;
    prompts->grammar = moe_grammar_new(service->model, prompts->conversation, prompts->tokens,
                                       &constraint, &error);
    free(schema);
    if (prompts->grammar)
        return true;
    if (!failure->status) /* a cancellation sets its own */
        failure->summary = "the schema could not be compiled";
    return server_fail(failure, error.usage ? SERVER_BAD_REQUEST : SERVER_FAULT, "%s",
                       error.message);
}

void server_prompts_free(struct server_prompts *prompts)
{
    for (int i = 0; i < prompts->count; i++)
        free(prompts->tokens[i].ids);
    free(prompts->tokens);
    moe_grammar_close(prompts->grammar);
    moe_conversation_close(prompts->conversation);
}
