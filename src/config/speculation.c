/* From the speculation that was asked for to the one that an engine can do. */
#include "engine/engine.h"

const char *moe_speculation_name(int speculation)
{
    static const char *const names[] = {"auto", "off", "ngram", "mtp"};
    return speculation >= 0 && speculation < MOE_COUNT(names) ? names[speculation] : NULL;
}

/* The feature that keeps drafts from running on a GPU, or NULL. */
static const char *what_bars_drafts_on_gpu(const struct moe_engine *engine)
{
    if (engine->speculation == MOE_SPECULATE_MTP)
        return "a prediction head";
    if (engine->network->state_kinds[MOE_RECURRENT])
        return "recurrent state";
    if (engine->placement.caches) /* a draft would move experts between devices, and change bits */
        return "an expert cache";
    return engine->info.ranks > 1 ? "several ranks" : NULL;
}

/* What a draft costs on a GPU has not been measured, so `auto` means off there. */
bool moe_engine_limit_speculation_for_gpu(struct moe_engine *engine, struct moe_error *error)
{
    if (engine->speculation == MOE_SPECULATE_AUTO)
        engine->speculation = MOE_SPECULATE_OFF;
    const char *bar = what_bars_drafts_on_gpu(engine);
    return engine->speculation == MOE_SPECULATE_OFF || !bar ||
           moe_fail_usage(
               error, "on a GPU, speculation does not work with %s; turn it off, or use the CPU",
               bar);
}

static struct moe_mtp_head *make_head(const struct moe_model *model, struct moe_arena *arena,
                                      struct moe_error *error)
{
    const struct moe_params params = {.graph = &model->graph,
                                      .model = model->file,
                                      .settings = model->settings,
                                      .setting_count = model->setting_count};
    return moe_mtp_head_make(&model->network, params, arena, error);
}

bool moe_model_has_head(const struct moe_model *model)
{
    return moe_has_mtp_head(&model->network);
}

bool moe_model_check_head(const struct moe_model *model, struct moe_error *error)
{
    struct moe_arena arena = {0};
    bool ok = !moe_model_has_head(model) || make_head(model, &arena, error);
    moe_arena_free(&arena);
    return ok;
}

static bool use_head(struct moe_engine *engine, struct moe_error *error)
{
    if (engine->info.ranks > 1)
        return moe_fail_usage(error, "a prediction head cannot run on several ranks");
    if (!(engine->head = make_head(engine->model, &engine->arena, error)))
        return false;
    engine->network = &engine->head->with_mtp_cache;
    return true;
}

bool moe_engine_resolve_speculation(struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_session_options *options = &engine->info.options;
    int length = engine->draft_length;
    if (!moe_speculation_name(engine->speculation))
        return moe_fail_usage(error, "the kind of speculation is none of its enum's values");
    if (length != MOE_AUTO && (length < 1 || length > MOE_LONGEST_DRAFT))
        return moe_fail_usage(error, "a draft's length must be from 1 to %d, not %d",
                              MOE_LONGEST_DRAFT, length);
    /* A profile is of the model's own steps, unless speculation is asked for. */
    if (engine->speculation == MOE_SPECULATE_AUTO && (options->profile || options->trace))
        engine->speculation = MOE_SPECULATE_OFF;
    if (engine->placement.gpu_count > 0 && !moe_engine_limit_speculation_for_gpu(engine, error))
        return false;
    engine->has_draft_rows = engine->speculation != MOE_SPECULATE_OFF;
    if (!engine->has_draft_rows && length != MOE_AUTO)
        moe_warn("the length of a draft is ignored, since speculation is off");
    bool tries_head = engine->speculation == MOE_SPECULATE_AUTO && engine->info.ranks == 1 &&
                      moe_model_has_head(engine->model);
    struct moe_error cause;
    if (tries_head && !use_head(engine, &cause))
        moe_warn("the prediction head is not used: %s", cause.message);
    return engine->speculation != MOE_SPECULATE_MTP || use_head(engine, error);
}

struct moe_speculator moe_engine_speculator(const struct moe_engine *engine)
{
    const struct moe_mtp_head *head = engine->head;
    return (struct moe_speculator){
        .ngrams =
            engine->speculation == MOE_SPECULATE_AUTO || engine->speculation == MOE_SPECULATE_NGRAM,
        .head = head != NULL,
        .length = engine->draft_length,
        .context = moe_engine_longest(engine),
        .cost =
            moe_step_cost_for(moe_step_work_of(engine->network),
                              head ? moe_step_work_of(&head->network) : (struct moe_step_work){0}),
    };
}
