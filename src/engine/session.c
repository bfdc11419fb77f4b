/* A session is an engine of one sequence, whose caller's thread runs the generation loop. Each
 * evaluation is a request with no reply. Its prompt is all the tokens so far, and the prefix cache
 * spares it those of earlier evaluations. */
#include <stdlib.h>

#include "engine/engine.h"

struct moe_session {
    struct moe_request_state state; /* first, so that the loop's calls lead here */
    struct moe_engine engine;
    const struct moe_request *request; /* that is being evaluated */
    bool is_computed;                  /* no rewind or failure has followed the last evaluation */
};

struct moe_session *moe_session_start(const struct moe_model *model, struct moe_settings settings,
                                      struct moe_error *error)
{
    struct moe_session *session = moe_calloc(1, sizeof *session, error);
    if (!session)
        return NULL;
    struct moe_engine *engine = &session->engine;
    *engine = (struct moe_engine){.model = model, .settings = settings};
    engine->settings.speculation = MOE_SPECULATE_OFF;
    engine->settings.options.prefix_cache = true;
    struct moe_sequence *sequence = &session->state.sequence;
    if (moe_engine_open(engine, moe_configure(model, &engine->settings, error), error) &&
        moe_sequence_init(sequence, engine->config->longest, error)) {
        sequence->overwrites = true;
        return session;
    }
    moe_session_close(session);
    return NULL;
}

struct moe_session *moe_session_open(const struct moe_model *model,
                                     const struct moe_session_options *options,
                                     struct moe_error *error)
{
    return moe_session_start(model, moe_settings_of(model, options), error);
}

void moe_session_close(struct moe_session *session)
{
    if (!session)
        return;
    moe_engine_release(&session->engine);
    moe_sequence_free(&session->state.sequence);
    free(session);
}

struct moe_engine *moe_session_engine(struct moe_session *session)
{
    return &session->engine;
}

void moe_rewind(struct moe_session *session, size_t length)
{
    if (length >= session->state.sequence.tokens.count)
        return;
    session->state.sequence.tokens.count = length;
    session->is_computed = false;
}

static bool pass_logits(const float *logits, size_t position, void *user, struct moe_error *error)
{
    const struct moe_session *session = user;
    const struct moe_request *request = session->request;
    size_t start = session->state.sequence.tokens.count - request->count;
    return request->on_logits(logits, position - start, request->user, error);
}

static void show_progress(struct moe_request_state *state, double fraction)
{
    const struct moe_session *session = (const struct moe_session *)state;
    double all = (double)state->sequence.tokens.count, own = (double)session->request->count;
    if (state->phase == MOE_PREFILL)
        moe_progress("prefill", own ? fmax(1 - (1 - fraction) * all / own, 0) : fraction);
}

static bool check(const struct moe_session *session, const struct moe_request *request,
                  struct moe_error *error)
{
    const struct moe_session_options *options = &session->engine.config->settings.options;
    size_t length = session->state.sequence.tokens.count;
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

/* The sequence already ends with the tokens of `request`. */
static bool run(struct moe_session *session, const struct moe_request *request,
                struct moe_error *error)
{
    struct moe_request_state *state = &session->state;
    session->request = request;
    *state = (struct moe_request_state){
        .sequence = state->sequence,
        .first_logits = (int)(state->sequence.tokens.count - request->logit_count),
        .recomputed = moe_max((int)request->count, 1), /* a request needs a row */
        .on_logits = request->on_logits ? pass_logits : NULL,
        .user = session,
        .on_progress = show_progress};
    moe_generator_add(session->engine.generator, state);
    while (moe_generator_run_round(session->engine.generator))
        continue;
    session->is_computed = state->finish != MOE_FINISH_FAILED;
    if (!session->is_computed)
        *error = state->error;
    else if (request->best)
        *request->best = state->next;
    return session->is_computed;
}

bool moe_evaluate(struct moe_session *session, const struct moe_request *request,
                  struct moe_error *error)
{
    struct moe_tokens *tokens = &session->state.sequence.tokens;
    size_t length = tokens->count;
    bool ok = check(session, request, error);
    for (size_t i = 0; ok && i < request->count; i++)
        ok = moe_tokens_add(tokens, request->tokens[i], error);
    if (ok && (request->count > 0 || (length > 0 && !session->is_computed)))
        ok = run(session, request, error);
    if (!ok)
        tokens->count = length;
    return ok;
}
