/* Choosing a model, opening it, and running it. */
#include <math.h>
#include <stdlib.h>

#include "cli/setup.h"

struct moe_settings cli_default_settings(void)
{
    struct moe_settings settings = moe_settings_defaults();
    settings.speculation = MOE_SPECULATE_OFF; /* unless the command has options for it */
    settings.options.prefix_cache = false;    /* unless the command's prompts may begin alike */
    return settings;
}

void cli_add_model_options(struct cli_parser *parser, struct cli_setup *setup)
{
    setup->settings = cli_default_settings();
    cli_add_option(parser, "-m, --model FILE", "a GGUF file (default: the demo model)",
                   .text = &setup->model.path);
    cli_add_option(
        parser, "-g, --graph FILE",
        "a path, or a graph that is installed or in MOE_SCHED_GRAPH_PATH (default: the model's)",
        .text = &setup->model.graph);
    cli_add_option(parser, "--set NAME=VALUE", "overrides a graph parameter",
                   .texts = &setup->parameters);
    cli_add_hub_options(parser, &setup->hub);
}

struct moe_model *cli_open_model(struct cli_setup *setup, struct moe_error *error)
{
    if (!cli_resolve_model(&setup->hub, &setup->model.path, error))
        return NULL;
    setup->model.settings = setup->parameters.values;
    setup->model.setting_count = setup->parameters.count;
    struct moe_model *model = moe_model_open(&setup->model, error);
    if (model)
        cli_resolve_session(setup, model);
    if (model && !setup->model.path)
        cli_note("moe-sched: no --model given; using the demo model");
    if (model && cli_rank() > 0) {
        cli_console_follow(cli_rank(), true);
        moe_cluster_follow(cli_cluster(), model, &setup->settings);
        moe_model_close(model);
        cli_exit(EXIT_SUCCESS, NULL);
    }
    if (!model || moe_cluster_lead(cli_cluster(), model, &setup->settings, error))
        return model;
    moe_model_close(model);
    return NULL;
}

static bool fits_in_host_memory(const struct moe_model *model, struct moe_settings settings,
                                int context)
{
    struct moe_error ignored; /* the engine reports the same when it starts */
    settings.options.context = context;
    struct moe_config *config =
        model->cluster ? NULL : moe_preview(model, &settings, NULL, &ignored);
    bool fits = config && config->placement.gpu_count == 0 && !config->memory.is_paged;
    moe_config_free(config);
    return fits;
}

/* A thought can run to tens of thousands of tokens. But on a GPU, or where memory is short, the KV
 * cache for them would take the place of weights. */
int cli_context_for_replies(const struct moe_model *model, struct moe_settings settings,
                            size_t prompt_length)
{
    enum { USUAL_ROOM = 8192, AMPLE_ROOM = 32768 };
    int trained = moe_model_info(model)->context;
    int usual = (int)fmin(trained, (double)prompt_length + USUAL_ROOM),
        ample = (int)fmin(trained, (double)prompt_length + AMPLE_ROOM);
    bool is_free = ample > usual && fits_in_host_memory(model, settings, usual) &&
                   fits_in_host_memory(model, settings, ample);
    return is_free ? ample : usual;
}

const struct moe_event *cli_next_event(struct moe_generation *generation)
{
    const struct moe_event *event;
    while ((event = moe_next_event(generation, INFINITY))->kind == MOE_EVENT_PROGRESS)
        cli_progress("prefill", event->fraction);
    return moe_interrupted() ? moe_await_end(generation) : event;
}

bool cli_check_end(const struct moe_event *end, struct moe_error *error)
{
    if (end->error)
        *error = *end->error;
    return !end->error && (!moe_interrupted() || moe_fail(error, "interrupted"));
}

bool cli_evaluate(struct moe_engine *engine, const int32_t *prompt, size_t count, size_t first,
                  moe_logits_fn *on_logits, void *user, struct moe_error *error)
{
    struct moe_generation *generation = moe_generation_new(engine, prompt, count, error);
    if (!generation)
        return false;
    moe_generation_set_max_tokens(generation, 0);
    moe_generation_set_on_logits(generation, first, on_logits, user);
    bool ok = moe_submit(&generation, 1, error) && cli_check_end(cli_next_event(generation), error);
    moe_generation_close(generation);
    return ok;
}
