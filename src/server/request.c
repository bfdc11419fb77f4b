#include "server/request.h"

#include <limits.h>
#include <math.h>
#include <sys/random.h>

#include "server/fields.h"

void server_request_begin(struct server_request *request)
{
    request->messages = server_keep(request, json_array());
    request->tools = server_keep(request, json_array());
    request->hints = server_keep(request, json_object());
    request->namespaces = server_keep(request, json_object());
    request->withdrawn = server_keep(request, json_object());
    request->custom = server_keep(request, json_object());
    request->edit_trigger = INFINITY;
    request->parallel_calls = request->reuses_cache = true;
    request->choices = 1;
    request->top_logprobs = SERVER_NONE;
    request->sampling = request->service->defaults.sampling;
    request->penalties = request->service->defaults.penalties;
    request->max_tokens = request->service->defaults.max_tokens;
    request->reasoning_budget = request->service->defaults.reasoning_budget;
    (void)!getrandom(&request->sampling.seed, sizeof request->sampling.seed, 0);
}

/* As in llama.cpp, -1 asks for a new one. A seed counts modulo 2^64. */
static void read_seed(struct server_request *request)
{
    const char *digits = moe_long_integer(json_object_get(request->body, "seed"));
    uint64_t bits = 0;
    for (const char *at = digits; at && *at; at++)
        bits = *at == '-' ? 0 : bits * 10 + (*at - '0');
    bits = digits && *digits == '-' ? -bits : bits;
    const json_t *seed = server_take(request, request->body, "seed", SERVER_NUMBER);
    if (digits)
        request->sampling.seed = bits;
    else if (seed && !json_is_integer(seed))
        server_refuse_field(request, "seed", "'seed' must be a whole number");
    else if (seed && json_integer_value(seed) != -1)
        request->sampling.seed = json_integer_value(seed);
}

/* A limit of -1 is none. A limit past INT_MAX is as far out of reach as INT_MAX. */
static void take_limit(struct server_request *request, const char *key, int *limit)
{
    const json_t *given = json_object_get(request->body, key);
    const char *digits = moe_long_integer(given);
    if (digits ? *digits != '-' : json_number_value(given) > INT_MAX)
        server_set(request, request->body, key, json_integer(INT_MAX));
    server_take_integer(request, key, -1, INT_MAX, limit);
}

/* A request's penalty counts over its reply, and replaces the server's `windowed` one. */
static void read_reply_penalty(struct server_request *request, const char *key, double *penalty,
                               double *windowed)
{
    const double most = 1000;
    double given = NAN;
    server_take_real(request, key, -most, most, &given);
    if (isnan(given))
        return;
    *penalty = given;
    *windowed = 0;
}

void server_read_reasoning_budget(struct server_request *request, json_t *holder, const char *key)
{
    const json_t *given = server_take(request, holder, key, SERVER_NUMBER);
    double tokens = given ? json_number_value(given) : SERVER_NONE;
    if (tokens < SERVER_NONE || tokens != floor(tokens))
        server_refuse_field(request, key, "'%s' must be a whole number, at least -1", key);
    else if (tokens != SERVER_NONE)
        request->reasoning_budget = (int)fmin(tokens, INT_MAX);
}

static void read_for_conversation(struct server_request *request)
{
    /* The names are Qwen's, vLLM's, and llama.cpp's old and new ones. */
    static const char *const budgets[] = {"thinking_budget", "thinking_token_budget",
                                          "thinking_budget_tokens", "reasoning_budget_tokens"};
    for (int i = 0; i < MOE_COUNT(budgets); i++)
        server_read_reasoning_budget(request, request->body, budgets[i]);
    request->variables = server_take(request, request->body, "chat_template_kwargs", SERVER_OBJECT);
}

void server_read_common(struct server_request *request)
{
    const double most = 1000;
    struct moe_sampling *sampling = &request->sampling;
    struct moe_penalties *penalties = &request->penalties;
    server_check_aliases(request, request->body, "request");
    server_take_real(request, "temperature", 0, most, &sampling->temperature);
    take_limit(request, "top_k", &sampling->top_k);
    sampling->top_k = sampling->top_k < 0 ? 0 : sampling->top_k;
    server_take_real(request, "top_p", 0, 1, &sampling->top_p);
    server_take_real(request, "min_p", 0, 1, &sampling->min_p);
    read_reply_penalty(request, "presence_penalty", &request->presence_penalty,
                       &penalties->presence);
    read_reply_penalty(request, "frequency_penalty", &request->frequency_penalty,
                       &penalties->frequency);
    server_take_real(request, "repeat_penalty", 1 / most, most, &penalties->repeat);
    server_take_real(request, "repetition_penalty", 1 / most, most, &penalties->repeat);
    take_limit(request, "repeat_last_n", &penalties->window);
    read_seed(request);
    request->biases = server_take(request, request->body, "logit_bias", SERVER_OBJECT);
    server_take_flag(request, request->body, "ignore_eos", &request->ignore_eos);
    server_take_flag(request, request->body, "cache_prompt", &request->reuses_cache);
    request->cache_salt = server_take(request, request->body, "cache_salt", SERVER_STRING);

    server_take_flag(request, request->body, "stream", &request->stream);
    json_t *options = server_take(request, request->body, "stream_options", SERVER_OBJECT);
    server_take_flag(request, options, "include_usage", &request->stream_usage);
    server_take_flag(request, options, "continuous_usage_stats", &request->running_usage);
    server_check_rest(request, options, "stream_options");
    if (!request->prompts)
        read_for_conversation(request);
}

void server_read_max_tokens(struct server_request *request, const char *key)
{
    const json_t *given = json_object_get(request->body, key);
    request->gives_max_tokens |= given && !json_is_null(given);
    take_limit(request, key, &request->max_tokens);
}

void server_read_stops(struct server_request *request, const char *key)
{
    json_t *stops = server_take(request, request->body, key, SERVER_STRING | SERVER_LIST);
    stops = json_is_string(stops) ? server_keep(request, json_pack("[O]", stops)) : stops;
    request->stops = server_keep(request, json_array());
    moe_json_each (stop, stops) {
        if (!json_is_string(stop))
            server_refuse_field(request, key, "'%s' must list strings", key);
        else if (json_string_length(stop) > 0)
            server_append(request, request->stops, json_incref(stop));
    }
}

const char *server_tool_use_name(int use)
{
    static const char *const names[] = {[SERVER_TOOLS_AUTO] = "auto",
                                        [SERVER_TOOLS_NONE] = "none",
                                        [SERVER_TOOLS_REQUIRED] = "required"};
    return use < MOE_COUNT(names) ? names[use] : NULL;
}

void server_read_tool_use(struct server_request *request, const char *word)
{
    for (int use = 0; server_tool_use_name(use); use++)
        if (strcmp(word, server_tool_use_name(use)) == 0) {
            request->tool_use = use;
            return;
        }
    server_refuse_field(request, "tool_choice", "the 'tool_choice' \"%.60s\" is not supported",
                        word);
}

void server_read_tool_choice(struct server_request *request,
                             const char *(*name_tool)(struct server_request *request,
                                                      json_t *object, const char *type))
{
    json_t *given =
        server_take(request, request->body, "tool_choice", SERVER_STRING | SERVER_OBJECT);
    if (!given)
        return;
    const char *word =
        json_is_string(given) ? json_string_value(given) : server_need_word(request, given, "type");
    request->tool = name_tool(request, given, word);
    server_read_tool_use(request, request->tool ? "required" : word);
    server_check_rest(request, given, "tool_choice");
}

void server_read_format(struct server_request *request, const char *type, json_t *holder)
{
    bool any_object = strcmp(type, "json_object") == 0;
    if (strcmp(type, "json_schema") == 0)
        request->schema = server_need(request, holder, "schema", SERVER_OBJECT | SERVER_BOOLEAN);
    else if (any_object)
        request->schema = server_take(request, holder, "schema", SERVER_OBJECT);
    else if (strcmp(type, "text") != 0)
        server_refuse_field(request, "format", "the format \"%.60s\" is not supported", type);
    if (any_object && !request->schema)
        request->schema = server_keep(request, json_pack("{ss}", "type", "object"));
    server_check_rest(request, holder, "format");
}

void server_hint_effort(struct server_request *request, json_t *effort)
{
    if (!effort)
        return;
    server_set(request, request->hints, "enable_thinking",
               json_boolean(!moe_json_is(effort, "none")));
    server_set(request, request->hints, "reasoning_effort", json_incref(effort));
}

json_t *server_add_tool(struct server_request *request, json_t *tool, const char *schema_key)
{
    bool strict = false;
    server_take_flag(request, tool, "strict", &strict);
    json_t *name = server_need(request, tool, "name", SERVER_STRING);
    json_t *description = server_take(request, tool, "description", SERVER_STRING);
    json_t *parameters = server_take(request, tool, schema_key, SERVER_OBJECT);
    json_t *function = server_keep(
        request, json_pack("{sO sO* sO* so*}", "name", name, "description", description,
                           "parameters", parameters, "strict", strict ? json_true() : NULL));
    server_append(request, request->tools,
                  json_pack("{ss sO}", "type", "function", "function", function));
    return function;
}

void server_describe(struct server_request *request, json_t *function, const char *heading,
                     const char *text)
{
    const char *before = json_string_value(json_object_get(function, "description"));
    if (function)
        server_set(
            request, function, "description",
            json_sprintf("%s%s%s\n%s", before ? before : "", before ? "\n\n" : "", heading, text));
}
