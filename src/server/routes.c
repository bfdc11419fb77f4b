/* The server's paths, and the answers of those that generate nothing. */
#include <fnmatch.h>

#include "base/names.h"
#include "server/exchange.h"

static json_t *health(struct server_request *request)
{
    (void)request;
    return json_pack("{ss}", "status", "ok");
}

/* With the fields of both OpenAI and Anthropic. */
static json_t *model(struct server_request *request)
{
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&request->service->created, &(struct tm){0}));
    const char *name = json_string_value(request->service->name);
    return json_pack("{ss ss sI ss si ss ss ss ss}", "id", name, "object", "model", "created",
                     (json_int_t)request->service->created, "owned_by", "moe-sched",
                     "max_model_len", request->service->context, "type", "model", "display_name",
                     name, "created_at", date, "lifecycle", "active");
}

static json_t *models(struct server_request *request)
{
    return json_pack("{ss s[o] sb}", "object", "list", "data", model(request), "has_more", false);
}

static json_t *count_tokens(struct server_request *request)
{
    struct server_prompts prompts = {0};
    json_t *answer = server_encode_prompts(&prompts, request)
                         ? json_pack("{sI}", "input_tokens", (json_int_t)prompts.tokens->count)
                         : NULL;
    server_prompts_free(&prompts);
    return answer;
}

static json_t *make_id(struct server_lazy_list *list)
{
    int32_t id;
    memcpy(&id, (const char *)list->source + list->next * sizeof id, sizeof id);
    return json_integer(id);
}

/* A lazy list, of a copy that the request keeps. */
static json_t *list_ids(struct server_request *request, const int32_t *ids, size_t count)
{
    const json_t *copy = server_keep(
        request, json_stringn_nocheck(count ? (const char *)ids : "", count * sizeof *ids));
    const struct server_lazy_list list = {
        .make = make_id, .source = json_string_value(copy), .end = count};
    return copy ? server_lazy(list) : NULL;
}

/* vLLM's `prompt` gets a BOS by default, and llama.cpp's `content` does not. The encoder adds BOS
 * only to an empty list, so to prevent it the list starts with a dummy token, which is left out. */
static json_t *tokenize(struct server_request *request)
{
    server_check_aliases(request, request->body, "tokenize");
    json_t *body = request->body, *text = server_take(request, body, "content", SERVER_STRING);
    bool adds_bos = !text;
    text = text ? text : server_need(request, body, "prompt", SERVER_STRING);
    server_take_flag(request, body, "add_special", &adds_bos);
    server_take_flag(request, body, "add_special_tokens", &adds_bos);
    server_check_rest(request, body, "tokenize");
    struct moe_tokens tokens = {0};
    struct moe_error error;
    bool ok = !request->failure.status && (adds_bos || moe_tokens_add(&tokens, 0, &error)) &&
              server_encode(request, text, &tokens);
    size_t skipped = !adds_bos, count = ok ? tokens.count - skipped : 0;
    json_t *ids = ok ? list_ids(request, count ? tokens.ids + skipped : NULL, count) : NULL;
    free(tokens.ids);
    return json_pack("{sI so si}", "count", (json_int_t)count, "tokens", ids, "max_model_len",
                     request->service->context);
}

static json_t *detokenize(struct server_request *request)
{
    json_t *ids = server_need(request, request->body, "tokens", SERVER_LIST);
    server_check_rest(request, request->body, "detokenize");
    struct moe_tokens tokens = {0};
    bool ok =
        server_encode(request, ids, &tokens) &&
        (server_decoded_length(request->service, &tokens) <= SERVER_MOST_BYTES ||
         server_refuse(request, "the tokens may come to %d MiB of text", SERVER_MOST_BYTES >> 20));
    json_t *text = ok ? server_decode(request->service, &tokens) : NULL;
    free(tokens.ids);
    return json_pack("{sO so}", "prompt", text, "content", text);
}

static json_t *tokenizer_info(struct server_request *request)
{
    const struct moe_vocab *vocab = request->service->vocab;
    struct moe_span bos = moe_decode(vocab, moe_vocab_bos(vocab, NULL)),
                    eos = moe_decode(vocab, moe_vocab_eos(vocab));
    return json_pack("{so? so? si}", "bos_token", bos.length ? moe_json_string(bos) : NULL,
                     "eos_token", eos.length ? moe_json_string(eos) : NULL, "model_max_length",
                     request->service->context);
}

static const struct server_route routes[] = {
    {.method = "POST", .path = "/v1/chat/completions", .protocol = &server_chat},
    {.method = "POST", .path = "/v1/completions", .protocol = &server_completions},
    {.method = "POST", .path = "/v1/responses", .protocol = &server_responses},
    {.method = "POST", .path = "/v1/messages", .protocol = &server_messages},
    {.method = "POST",
     .path = "/v1/messages/count_tokens",
     .protocol = &server_messages,
     .answer = count_tokens},
    {.method = "POST", .path = "/tokenize", .answer = tokenize},
    {.method = "POST", .path = "/detokenize", .answer = detokenize},
    {.method = "GET", .path = "/tokenizer_info", .answer = tokenizer_info},
    {.method = "GET", .path = "/v1/models", .answer = models},
    {.method = "GET", .path = "/v1/models/*", .answer = model},
    {.method = "GET", .path = "/health", .answer = health, .needs_no_key = true},
    {.method = "GET", .path = "/metrics"}, /* it is not JSON, so http.c answers it */
};

/* Clients differ on whether a base URL ends with the version, so it may be missing. */
static bool leads_to(const struct server_route *route, const char *path)
{
    static const char version[] = "/v1";
    return fnmatch(route->path, path, 0) == 0 ||
           (moe_begins(route->path, version) &&
            fnmatch(route->path + strlen(version), path, 0) == 0);
}

const struct server_route *server_find_route(const char *path)
{
    for (int i = 0; i < MOE_COUNT(routes); i++)
        if (leads_to(&routes[i], path))
            return &routes[i];
    return NULL;
}

bool server_check_route(struct server_request *request, const char *method, const char *path)
{
    const struct server_route *route = server_find_route(path);
    if (route)
        return strcmp(method, route->method) == 0 ||
               server_fail(request, SERVER_WRONG_METHOD, "%s takes %s", route->path, route->method);
    char paths[256] = "";
    for (int i = 0; i < MOE_COUNT(routes); i++)
        if (strcmp(method, routes[i].method) == 0)
            moe_list_add(paths, sizeof paths, routes[i].path);
    return server_fail(request, SERVER_NOT_FOUND, "'%.80s' is not among the paths for %.10s%s%s",
                       path, method, *paths ? ": " : "", paths);
}
