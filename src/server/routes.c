#include "server/routes.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "server/fields.h"

static json_t *health(const struct server_service *service, struct server_reader *reader,
                      const struct server_request *request)
{
    (void)service, (void)reader, (void)request;
    return json_pack("{ss}", "status", "ok");
}

/* With the fields of both OpenAI and Anthropic. */
static json_t *model(const struct server_service *service, struct server_reader *reader,
                     const struct server_request *request)
{
    (void)reader, (void)request;
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&service->created, &(struct tm){0}));
    const char *name = json_string_value(service->name);
    return json_pack("{ss ss sI ss si ss ss ss ss}", "id", name, "object", "model", "created",
                     (json_int_t)service->created, "owned_by", "moe-sched", "max_model_len",
                     service->context, "type", "model", "display_name", name, "created_at", date,
                     "lifecycle", "active");
}

static json_t *models(const struct server_service *service, struct server_reader *reader,
                      const struct server_request *request)
{
    return json_pack("{ss s[o] sb}", "object", "list", "data", model(service, reader, request),
                     "has_more", false);
}

static json_t *count_tokens(const struct server_service *service, struct server_reader *reader,
                            const struct server_request *request)
{
    struct server_prompts prompts = {0};
    json_t *answer = server_encode_prompts(&prompts, service, request, reader->failure)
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

/* A lazy list, of a copy that the reader keeps. */
static json_t *list_ids(struct server_reader *reader, const int32_t *ids, size_t count)
{
    const json_t *copy = server_keep(
        reader, json_stringn_nocheck(count ? (const char *)ids : "", count * sizeof *ids));
    const struct server_lazy_list list = {
        .make = make_id, .source = json_string_value(copy), .end = count};
    return copy ? server_lazy(list) : NULL;
}

/* vLLM's `prompt` gets a BOS by default, and llama.cpp's `content` does not. The encoder adds BOS
 * only to an empty list, so to prevent it the list starts with a dummy token, which is left out. */
static json_t *tokenize(const struct server_service *service, struct server_reader *reader,
                        const struct server_request *request)
{
    (void)request;
    server_check_aliases(reader, reader->body, "tokenize");
    json_t *body = reader->body, *text = server_take(reader, body, "content", SERVER_STRING);
    bool adds_bos = !text;
    text = text ? text : server_need(reader, body, "prompt", SERVER_STRING);
    server_take_flag(reader, body, "add_special", &adds_bos);
    server_take_flag(reader, body, "add_special_tokens", &adds_bos);
    server_check_rest(reader, body, "tokenize");
    struct moe_tokens tokens = {0};
    struct moe_error error;
    bool ok = !reader->failure->status && (adds_bos || moe_tokens_add(&tokens, 0, &error)) &&
              server_encode(service, text, &tokens, reader->failure);
    size_t skipped = !adds_bos, count = ok ? tokens.count - skipped : 0;
    json_t *ids = ok ? list_ids(reader, count ? tokens.ids + skipped : NULL, count) : NULL;
    free(tokens.ids);
    return json_pack("{sI so si}", "count", (json_int_t)count, "tokens", ids, "max_model_len",
                     service->context);
}

static json_t *detokenize(const struct server_service *service, struct server_reader *reader,
                          const struct server_request *request)
{
    (void)request;
    json_t *ids = server_need(reader, reader->body, "tokens", SERVER_LIST);
    server_check_rest(reader, reader->body, "detokenize");
    struct moe_tokens tokens = {0};
    bool ok = server_encode(service, ids, &tokens, reader->failure) &&
              (server_decoded_length(service, &tokens) <= SERVER_MOST_BYTES ||
               server_refuse(reader->failure, "the tokens may come to %d MiB of text",
                             SERVER_MOST_BYTES >> 20));
    json_t *text = ok ? server_decode(service, &tokens) : NULL;
    free(tokens.ids);
    return json_pack("{sO so}", "prompt", text, "content", text);
}

static json_t *tokenizer_info(const struct server_service *service, struct server_reader *reader,
                              const struct server_request *request)
{
    (void)reader, (void)request;
    const struct moe_vocab *vocab = service->vocab;
    struct moe_span bos = moe_decode(vocab, moe_vocab_bos(vocab, NULL)),
                    eos = moe_decode(vocab, moe_vocab_eos(vocab));
    return json_pack("{so? so? si}", "bos_token",
                     bos.length ? json_stringn(bos.text, bos.length) : NULL, "eos_token",
                     eos.length ? json_stringn(eos.text, eos.length) : NULL, "model_max_length",
                     service->context);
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
           (strncmp(route->path, version, strlen(version)) == 0 &&
            fnmatch(route->path + strlen(version), path, 0) == 0);
}

const struct server_route *server_find_route(const char *method, const char *path,
                                             struct server_failure *failure)
{
    for (const struct server_route *it = routes; it < routes + MOE_COUNT(routes); it++) {
        if (!leads_to(it, path))
            continue;
        if (strcmp(method, it->method) != 0)
            server_failure_set(failure, SERVER_WRONG_METHOD, "%s takes %s", it->path, it->method);
        return it;
    }
    char paths[256] = "", *end = paths;
    for (const struct server_route *it = routes; it < routes + MOE_COUNT(routes); it++)
        if (strcmp(method, it->method) == 0)
            end += sprintf(end, "%c %s", end > paths ? ',' : ':', it->path);
    server_failure_set(failure, SERVER_NOT_FOUND, "'%.80s' is not among the paths for %.10s%s",
                       path, method, paths);
    return NULL;
}
