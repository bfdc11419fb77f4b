#include "cli/service.h"

#include <math.h>

#include "model/model.h"
#include "text/chat/conversation.h"

enum { USUAL_PARALLEL = 16, USUAL_POOL = 32768 };

void cli_add_service_options(struct cli_parser *parser, struct cli_service *own)
{
    own->service.defaults.max_tokens = SERVER_NONE;
    cli_add_model_options(parser, &own->setup);
    cli_add_option(parser, "-a, --alias NAME", "the model's name for clients (default: its file's)",
                   .text = &own->alias);
    cli_add_option(parser, "--parallel N", "or -np: the most replies that run at once (default 16)",
                   .integer = &own->setup.settings.parallel, .least = 1);
    cli_add_option(parser, "-n, --max-tokens N",
                   "for a request that gives no limit (default: none)",
                   .integer = &own->service.defaults.max_tokens, .takes_minus_one = true);
    cli_add_template_options(parser, &own->chat);
    cli_add_sampling_defaults(parser, &own->sampling);
    cli_add_speculation_options(parser, &own->setup);
    cli_add_session_options(parser, &own->setup);
    cli_add_cache_options(parser, &own->setup);
    own->setup.settings.parallel = USUAL_PARALLEL;
    own->setup.settings.options.prefix_cache = true;
}

static bool choose_name(struct cli_service *own, struct moe_error *error)
{
    const char *name = basename(moe_model_info(own->service.model)->path),
               *dot = strrchr(name, '.');
    own->service.name = own->alias ? json_string(own->alias)
                                   : json_stringn(name, dot ? (size_t)(dot - name) : strlen(name));
    return own->service.name ||
           moe_fail_usage(error, "the model's name is not UTF-8; give one with --alias");
}

/* Warns if chats will be refused, and checks and keeps --chat-template-kwargs. */
static bool check_template(struct cli_service *own, struct moe_error *error)
{
    struct server_service *service = &own->service;
    if (!moe_model_check_chat(service->model, error))
        cli_note("moe-sched: warning: chats will be refused: %s", error->message);
    if (!own->chat.variables ||
        (service->variables = moe_parse_variables(own->chat.variables, error)))
        return true;
    error->usage = true;
    return moe_fail_in(error, "--chat-template-kwargs");
}

void cli_size_pool(struct moe_settings *settings, const struct moe_model *model)
{
    if (settings->options.context == MOE_AUTO)
        settings->options.context =
            (int)fmin((double)model->info.context * settings->parallel, USUAL_POOL);
}

bool cli_service_open(struct cli_service *own, struct moe_error *error)
{
    struct server_service *service = &own->service;
    if (!(service->model = cli_open_model(&own->setup, error)) ||
        !cli_choose_template(&own->chat, service->model, error) ||
        !(service->vocab = moe_model_vocab(service->model, error)) || !choose_name(own, error) ||
        !check_template(own, error))
        return false;
    cli_resolve_sampling(&own->sampling, service->model);
    service->defaults.sampling = own->sampling.filters;
    service->defaults.penalties = own->sampling.penalties;
    service->defaults.reasoning_budget = own->sampling.reasoning_budget;
    service->created = time(NULL);

    cli_size_pool(&own->setup.settings, service->model);
    if (!(service->engine = moe_engine_run(service->model, &own->setup.settings, error)))
        return false;
    service->context = service->engine->config->longest;
    return true;
}

void cli_service_close(struct cli_service *own)
{
    moe_engine_close(own->service.engine);
    moe_model_close(own->service.model);
    server_items_free(&own->service.items);
    json_decref(own->service.name);
    json_decref(own->service.variables);
}
