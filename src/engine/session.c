/* A session is an engine with one sequence, which keeps its pages from one request to the next. The
 * caller's own thread runs the generation loop. */
#include <stdlib.h>

#include "engine/engine.h"

struct moe_session {
    struct moe_engine engine;
    struct moe_sequence sequence;
};

struct moe_session *moe_session_open(const struct moe_model *model,
                                     const struct moe_session_options *options,
                                     struct moe_error *error)
{
    struct moe_session *session = moe_calloc(1, sizeof *session, error);
    if (!session)
        return NULL;
    struct moe_engine *engine = &session->engine;
    *engine = (struct moe_engine){.model = model, .settings = moe_settings_of(model, options)};
    engine->settings.speculation = MOE_SPECULATE_OFF;
    engine->settings.options.prefix_cache = false;
    if (moe_engine_open(engine, moe_configure(model, &engine->settings, error), error) &&
        moe_sequence_init(&session->sequence, engine->config->settings.options.context, error))
        return session;
    moe_session_close(session);
    return NULL;
}

void moe_session_close(struct moe_session *session)
{
    if (!session)
        return;
    moe_engine_release(&session->engine);
    moe_sequence_free(&session->sequence);
    free(session);
}

void moe_rewind(struct moe_session *session, size_t length)
{
    if (length < session->sequence.tokens.count)
        moe_sequence_rewind(&moe_generator_queue(session->engine.generator)->store,
                            &session->sequence, (int)length);
}

struct evaluation {
    struct moe_request_state state; /* first, so that the loop's calls lead here */
    const struct moe_request *request;
    size_t start; /* the position of the request's first token */
};

static bool pass_logits(const float *logits, size_t position, void *user, struct moe_error *error)
{
    const struct evaluation *work = user;
    return work->request->on_logits(logits, position - work->start, work->request->user, error);
}

static void show_progress(struct moe_request_state *state, double fraction)
{
    const struct evaluation *work = (const struct evaluation *)state;
    double all = (double)state->sequence.tokens.count, own = (double)work->request->count;
    if (state->phase == MOE_PREFILL)
        moe_progress("prefill", own ? fmax(1 - (1 - fraction) * all / own, 0) : fraction);
}

static bool check(const struct moe_session *session, const struct moe_request *request,
                  struct moe_error *error)
{
    const struct moe_session_options *options = &session->engine.config->settings.options;
    size_t length = session->sequence.tokens.count;
    if (request->count > options->context - length)
        return moe_fail(error, "%zu tokens do not fit in a context of %d", length + request->count,
                        options->context);
    if (request->logit_count > request->count || (request->logit_count > 1 && !options->all_logits))
        return moe_fail_usage(error, "the session cannot give logits for %zu of %zu tokens",
                              request->logit_count, request->count);
    if (request->best && request->logit_count == 0)
        return moe_fail_usage(error, "the best token needs the last token's logits");
    return moe_engine_check_tokens(&session->engine, request->tokens, request->count, error);
}

/* Computes all that the sequence has still to compute. */
static bool catch_up(struct moe_session *session, const struct moe_request *request,
                     struct moe_error *error)
{
    size_t length = session->sequence.tokens.count;
    if ((int)length == session->sequence.computed)
        return true;
    struct evaluation work = {
        .state = {.sequence = session->sequence,
                  .first_logits = (int)(length - request->logit_count),
                  .keeps_sequence = true,
                  .on_logits = request->on_logits ? pass_logits : NULL,
                  .user = &work,
                  .on_progress = show_progress},
        .request = request,
        .start = length - request->count,
    };
    moe_generator_add(session->engine.generator, &work.state);
    while (moe_generator_run_round(session->engine.generator))
        continue;
    session->sequence = work.state.sequence;
    if (work.state.finish == MOE_FINISH_FAILED) {
        *error = work.state.error;
        return false;
    }
    if (request->best)
        *request->best = work.state.next;
    return true;
}

bool moe_evaluate(struct moe_session *session, const struct moe_request *request,
                  struct moe_error *error)
{
    struct moe_sequence *sequence = &session->sequence;
    int length = (int)sequence->tokens.count;
    if (!check(session, request, error))
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < request->count; i++)
        ok = moe_tokens_add(&sequence->tokens, request->tokens[i], error);
    if (ok && catch_up(session, request, error))
        return true;
    moe_sequence_rewind(&moe_generator_queue(session->engine.generator)->store, sequence, length);
    return false;
}

struct moe_engine *moe_session_engine(struct moe_session *session)
{
    return &session->engine;
}

bool moe_take_profile(struct moe_session *session, enum moe_phase phase,
                      struct moe_profile *profile, struct moe_error *error)
{
    return moe_engine_take_profile(&session->engine, phase, profile, error);
}

bool moe_write_trace(struct moe_session *session, struct moe_error *error)
{
    return moe_engine_write_trace(&session->engine, error);
}

struct moe_spread moe_take_spread(struct moe_session *session)
{
    return moe_engine_take_spread(&session->engine);
}

struct moe_cache_counts moe_take_cache_counts(struct moe_session *session, enum moe_phase phase)
{
    return moe_engine_take_cache_counts(&session->engine, phase);
}
