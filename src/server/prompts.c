#include "server/prompts.h"

#include <stdlib.h>

#include "model/model.h"
#include "text/chat/conversation.h"

bool server_encode(struct server_request *request, const json_t *prompt, struct moe_tokens *tokens)
{
    const struct server_service *service = request->service;
    struct moe_error error;
    struct moe_span text = moe_json_span(prompt);
    text.markup = true;
    if (json_is_string(prompt))
        return moe_encode(service->vocab, &text, 1, tokens, &error) ||
               server_refuse(request, "%s", error.message);
    if (!json_is_array(prompt))
        return server_refuse(request, "a prompt must be a string, or a list of token ids");
    int vocabulary = moe_model_info(service->model)->vocabulary;
    moe_json_each (item, prompt) {
        json_int_t id = json_is_integer(item) ? json_integer_value(item) : -1;
        if (id < 0 || id >= vocabulary)
            return server_refuse(request, "a token id must be a whole number from 0 to %d",
                                 vocabulary - 1);
        if (!moe_tokens_add(tokens, (int32_t)id, &error))
            return server_fail_for_memory(request);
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

/* Where a variable is set twice, the request's own value wins over its hint, and a hint wins over
 * the server's value. */
static json_t *gather_variables(const struct server_request *request)
{
    const struct server_service *service = request->service;
    json_t *variables = service->variables ? json_deep_copy(service->variables) : json_object();
    bool has_template = moe_model_info(service->model)->chat;
    int status = has_template ? json_object_update(variables, request->hints) : 0;
    if (status == 0 && (!request->variables || !json_object_update(variables, request->variables)))
        return variables;
    json_decref(variables);
    return NULL;
}

static bool refuse_as_too_long(struct server_request *request, const char *what)
{
    request->failure.code = "context_length_exceeded";
    return server_refuse(request,
                         "prompt is too long: it has more %s than fit in the context's %d tokens",
                         what, request->service->context);
}

/* What cannot fit is not rendered: that takes memory, and others would wait for it. */
static bool encode_conversation(struct server_prompts *prompts, struct server_request *request)
{
    enum { USUAL_MOST_BYTES = 4 << 20, BYTES_A_TOKEN = 8 };
    size_t context = request->service->context, count = json_array_size(request->messages);
    if (count == 0)
        return server_refuse(request, "there must be at least one message");
    if (count > context)
        return refuse_as_too_long(request, "messages");
    json_t *whole =
        server_keep(request, json_pack("{sO sO ss* sb so}", "messages", request->messages, "tools",
                                       request->tools, "tool_choice",
                                       request->tool_use == SERVER_TOOLS_NONE ? "none" : NULL,
                                       "continue_final_message", request->continues,
                                       "chat_template_kwargs", gather_variables(request)));
    if (!whole)
        return false;
    struct moe_error error;
    if (!(prompts->conversation = moe_conversation_of(whole, &error)))
        return server_refuse(request, "%s", error.message);
    size_t length = prompts->conversation->json.length;
    if (length > USUAL_MOST_BYTES && length > BYTES_A_TOKEN * context)
        return refuse_as_too_long(request, "text");
    return moe_encode_conversation(request->service->model, prompts->conversation, prompts->tokens,
                                   &error) ||
           server_refuse(request, "%s", error.message);
}

bool server_encode_prompts(struct server_prompts *prompts, struct server_request *request)
{
    int count = request->prompts ? (int)json_array_size(request->prompts) : 1;
    if (!(prompts->tokens = calloc(count, sizeof *prompts->tokens)))
        return server_fail_for_memory(request);
    prompts->count = count;
    if (!request->prompts)
        return encode_conversation(prompts, request);
    struct moe_error error;
    int32_t bos = moe_vocab_bos(request->service->vocab, NULL);
    for (int i = 0; i < count; i++) {
        struct moe_tokens *tokens = &prompts->tokens[i];
        if (!server_encode(request, json_array_get(request->prompts, i), tokens))
            return false;
        if (tokens->count == 0 && bos >= 0 && !moe_tokens_add(tokens, bos, &error))
            return server_fail_for_memory(request);
    }
    return true;
}

static bool has_strict_tool(const json_t *tools)
{
    moe_json_each (tool, tools)
        if (json_is_true(json_object_get(json_object_get(tool, "function"), "strict")))
            return true;
    return false;
}

bool server_constrain(struct server_prompts *prompts, struct server_request *request)
{
    const struct moe_constraint constraint = {.requires_call =
                                                  request->tool_use == SERVER_TOOLS_REQUIRED,
                                              .tool = request->tool,
                                              .cancellation = request->cancellation};
    bool is_strict = request->tool_use != SERVER_TOOLS_NONE && has_strict_tool(request->tools);
    if (!request->schema && !constraint.requires_call && !is_strict)
        return true;
    struct moe_error error;
    prompts->grammar = moe_grammar_of(request->service->model, prompts->conversation,
                                      prompts->tokens, request->schema, &constraint, &error);
    if (prompts->grammar)
        return true;
    if (!request->failure.status) /* a cancellation sets its own */
        request->failure.summary = "the schema could not be compiled";
    return server_fail(request, error.usage ? SERVER_BAD_REQUEST : SERVER_FAULT, "%s",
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
