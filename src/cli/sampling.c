#include "cli/sampling.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void cli_add_sampling_defaults(struct cli_parser *parser, struct cli_sampling *sampling)
{
    struct moe_sampling *filters = &sampling->filters;
    struct moe_penalties *penalties = &sampling->penalties;
    *filters = (struct moe_sampling){.top_k = INT_MIN,
                                     .top_p = NAN,
                                     .min_p = NAN,
                                     .temperature = NAN,
                                     .seed = (uint32_t)(time(NULL) * 1000003 + getpid())};
    *penalties = (struct moe_penalties){.repeat = NAN, .window = INT_MIN};
    sampling->reasoning_budget = -1;
    cli_add_option(parser, "--temperature X", "0 is greedy (default: the model's, or 0.8)",
                   .real = &filters->temperature, .most = 1000);
    cli_add_option(parser, "--top-k N", "0 keeps all (default: the model's, or 40)",
                   .integer = &filters->top_k, .takes_minus_one = true);
    cli_add_option(parser, "--top-p X", "1 keeps all (default: the model's, or 0.95)",
                   .real = &filters->top_p, .most = 1);
    cli_add_option(parser, "--min-p X", "0 keeps all (default: the model's, or 0.05)",
                   .real = &filters->min_p, .most = 1);
    cli_add_option(parser, "--repeat-penalty X",
                   "divides a recent token's logit (default: the model's, or 1)",
                   .real = &penalties->repeat, .least = 0.001, .most = 1000);
    cli_add_option(parser, "--presence-penalty X", "is taken once off a recent token's logit",
                   .real = &penalties->presence, .least = -1000, .most = 1000);
    cli_add_option(parser, "--frequency-penalty X",
                   "is taken off a token's logit for each recent use",
                   .real = &penalties->frequency, .least = -1000, .most = 1000);
    cli_add_option(parser, "--repeat-last-n N",
                   "tokens that are recent; -1 is all (default: the model's, or 64)",
                   .integer = &penalties->window, .least = -1);
    cli_add_option(parser, "--reasoning-budget N",
                   "tokens of reasoning, after which the answer begins (default: no limit)",
                   .integer = &sampling->reasoning_budget, .takes_minus_one = true);
}

void cli_add_sampling_options(struct cli_parser *parser, struct cli_sampling *sampling)
{
    cli_add_sampling_defaults(parser, sampling);
    cli_add_option(parser, "-l, --logit-bias ID+X",
                   "adds to a token's logit, as 15043+1 or 15043-inf; repeatable",
                   .texts = &sampling->biases);
    cli_add_option(parser, "--stop TEXT", "ends the answer before this text; repeatable",
                   .texts = &sampling->stops);
    cli_add_option(parser, "--seed N", "for sampling (default: a new one each run)",
                   .seed = &sampling->filters.seed, .takes_minus_one = true);
}

static void fill_in(double *value, double usual)
{
    *value = isnan(*value) ? usual : *value;
}

void cli_resolve_sampling(struct cli_sampling *sampling, const struct moe_model *model)
{
    struct moe_sampling filters = moe_sampling_defaults();
    struct moe_penalties penalties = moe_penalties_defaults();
    moe_model_sampling(model, &filters, &penalties);
    fill_in(&sampling->filters.temperature, filters.temperature);
    fill_in(&sampling->filters.top_p, filters.top_p);
    fill_in(&sampling->filters.min_p, filters.min_p);
    fill_in(&sampling->penalties.repeat, penalties.repeat);
    if (sampling->filters.top_k == INT_MIN)
        sampling->filters.top_k = filters.top_k;
    sampling->filters.top_k = moe_max(sampling->filters.top_k, 0);
    if (sampling->penalties.window == INT_MIN)
        sampling->penalties.window = penalties.window;
}

static bool add_bias(struct moe_sampler *sampler, const char *text, struct moe_error *error)
{
    char *sign, *end;
    long token = strtol(text, &sign, 10);
    double bias = strtod(sign, &end);
    if (!isdigit((unsigned char)*text) || token > INT32_MAX || (*sign != '+' && *sign != '-') ||
        *end)
        return moe_fail_usage(error,
                              "--logit-bias takes a token's id and a signed number, such as "
                              "15043+1 or 15043-inf, not '%s'",
                              text);
    return moe_sampler_add_bias(sampler, (int32_t)token, bias, error);
}

struct moe_sampler *cli_open_sampler(struct cli_sampling *sampling, const struct moe_model *model,
                                     struct moe_error *error)
{
    cli_resolve_sampling(sampling, model);
    struct moe_sampler *sampler =
        moe_sampler_open(&sampling->filters, moe_model_info(model)->vocabulary, error);
    bool ok = sampler && moe_sampler_set_penalties(sampler, &sampling->penalties, error);
    for (size_t i = 0; ok && i < sampling->biases.count; i++)
        ok = add_bias(sampler, sampling->biases.values[i], error);
    for (size_t i = 0; ok && i < sampling->stops.count; i++)
        ok = moe_sampler_add_stop(sampler, sampling->stops.values[i],
                                  strlen(sampling->stops.values[i]), error);
    if (ok)
        return sampler;
    moe_sampler_close(sampler);
    return NULL;
}

void cli_set_sampling(struct moe_generation *generation, const struct cli_sampling *sampling,
                      struct moe_sampler *sampler, const struct moe_conversation *conversation)
{
    moe_generation_set_sampler(generation, sampler);
    moe_generation_set_conversation(generation, conversation);
    if (sampling->reasoning_budget >= 0)
        moe_generation_set_reasoning_budget(generation, sampling->reasoning_budget);
}

/* A text that is not UTF-8 is null. */
static json_t *json_texts(const struct cli_repeated *texts)
{
    json_t *list = json_array();
    for (size_t i = 0; i < texts->count; i++)
        json_array_append_new(list, json_pack("o?", json_string(texts->values[i])));
    return list;
}

json_t *cli_json_sampling(const struct cli_sampling *sampling)
{
    const struct moe_sampling *filters = &sampling->filters;
    const struct moe_penalties *penalties = &sampling->penalties;
    json_t *budget =
        sampling->reasoning_budget >= 0 ? json_integer(sampling->reasoning_budget) : NULL;
    return json_pack("{sf si sf sf sf sf sf si so so so*}", "temperature", filters->temperature,
                     "top_k", filters->top_k, "top_p", filters->top_p, "min_p", filters->min_p,
                     "repeat_penalty", penalties->repeat, "presence_penalty", penalties->presence,
                     "frequency_penalty", penalties->frequency, "repeat_last_n", penalties->window,
                     "logit_bias", json_texts(&sampling->biases), "stop",
                     json_texts(&sampling->stops), "reasoning_budget", budget);
}
