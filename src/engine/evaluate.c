/* The prefill and decode loop: a request is cut into chunks, which go round the phase's lanes. */
#include "engine/session.h"

struct evaluation {
    struct moe_session *session;
    const struct moe_request *request;
    const struct moe_phase_lanes *phase;
    int chunks;
    struct moe_error *error;
};

/* Indices in the request. Logits are wanted from `first_wanted` to the end. */
struct chunk {
    int first, first_wanted, end;
    struct moe_lane *lane;
};

static struct chunk chunk_at(const struct evaluation *work, int index)
{
    int count = (int)work->request->count, rows = work->phase->plan.limits.rows;
    int first = index * rows, end = moe_min(first + rows, count);
    int first_wanted = moe_min(moe_max(count - (int)work->request->logit_count, first), end);
    return (struct chunk){first, first_wanted, end,
                          work->phase->lanes[index % work->phase->lane_count]};
}

static void submit(const struct evaluation *work, int index)
{
    struct chunk chunk = chunk_at(work, index);
    struct moe_batch *batch = work->session->batch;
    batch->count = chunk.end - chunk.first;
    batch->wanted = chunk.end - chunk.first_wanted;
    for (int row = 0; row < batch->count; row++) { /* rotated, to put the wanted rows first */
        int at = chunk.first + (chunk.first_wanted - chunk.first + row) % batch->count;
        batch->rows[row] = (struct moe_row){.position = (int)work->session->length + at,
                                            .token = work->request->tokens[at]};
    }
    moe_lane_submit(chunk.lane, batch);
}

static bool report_overflow(const struct evaluation *work, int index)
{
    const struct moe_network *network = &work->session->model->network;
    bool logits = moe_is_language_model(network->blueprint->graph);
    moe_error_set(work->error, false, "the %s %zu hold a NaN or an infinity",
                  logits ? "logits of position" : "results of row", work->session->length + index);
    moe_node_blame(&network->nodes[network->count - 1], work->error);
    return moe_fail_in(work->error, "%s%s", network->model->path,
                       logits ? ": the output layer" : "");
}

static bool deliver_logits(const struct evaluation *work, struct chunk chunk)
{
    const struct moe_request *request = work->request;
    int vocabulary = work->session->model->info.vocabulary;
    const float *logits = moe_lane_logits(chunk.lane);
    for (int at = chunk.first_wanted; at < chunk.end; at++, logits += vocabulary) {
        if (!moe_all_finite(logits, vocabulary))
            return report_overflow(work, at);
        if (!request->on_logits(logits, at, request->user, work->error))
            return false;
    }
    return true;
}

static bool deliver_best(const struct evaluation *work, struct chunk chunk)
{
    *work->request->best = moe_lane_best(chunk.lane);
    return *work->request->best >= 0 || report_overflow(work, chunk.end - 1);
}

static bool collect(const struct evaluation *work, int index)
{
    struct chunk chunk = chunk_at(work, index);
    int count = (int)work->request->count;
    for (double share; (share = moe_lane_wait(chunk.lane)) < 1;)
        if (count > 1)
            moe_progress("prefill", (chunk.first + share * (chunk.end - chunk.first)) / count);
    if (count > 1)
        moe_progress("prefill", (double)chunk.end / count);

    if (!moe_lane_collect(chunk.lane, work->error))
        return !moe_interrupted() &&
               moe_fail_in(work->error, "%s", work->session->model->info.path);
    if (work->request->on_logits && chunk.first_wanted < chunk.end && !deliver_logits(work, chunk))
        return false;
    return !work->request->best || chunk.end < count || deliver_best(work, chunk);
}

static bool check(const struct moe_session *session, const struct moe_request *request,
                  struct moe_error *error)
{
    const struct moe_session_options *options = &session->info.options;
    if (request->count > options->context - session->length)
        return moe_fail(error, "%zu tokens do not fit in a context of %d",
                        session->length + request->count, options->context);
    if (request->logit_count > request->count || (request->logit_count > 1 && !options->all_logits))
        return moe_fail_usage(error, "the session cannot give logits for %zu of %zu tokens",
                              request->logit_count, request->count);
    if (request->best && request->logit_count == 0)
        return moe_fail_usage(error, "the best token needs the last token's logits");
    int vocabulary = session->model->network.tokens;
    for (size_t i = 0; i < request->count; i++)
        if (request->tokens[i] < 0 || request->tokens[i] >= vocabulary)
            return moe_fail(error, "token %d is outside the model's vocabulary, 0 to %d (in %s)",
                            request->tokens[i], vocabulary - 1, session->model->info.path);
    return true;
}

static bool extend(struct moe_session *session, const struct moe_request *request,
                   struct moe_error *error)
{
    if (session->length == 0 || session->furthest < session->length + request->count)
        session->furthest = session->length + request->count;
    const struct moe_phase_lanes *phase =
        request->count == 1 ? &session->decode : &session->prefill;
    struct evaluation work = {session, request, phase,
                              moe_ceil_div((int)request->count, phase->plan.limits.rows), error};
    bool ok = true;
    for (int done = 0, submitted = 0; ok && done < work.chunks; done++) {
        while (submitted < moe_min(done + phase->lane_count, work.chunks))
            submit(&work, submitted++);
        ok = collect(&work, done);
    }
    moe_runtime_rest(session->runtime);
    if (ok)
        session->length += request->count;
    return ok;
}

/* A sliding window's cache keeps a batch more than the window. Wound back further, it is remade. */
static bool remember(struct moe_session *session, const struct moe_request *request,
                     struct moe_error *error)
{
    size_t length = session->history.count = session->length;
    if (length > 0 && session->furthest - length > (size_t)session->info.options.batch_size) {
        session->length = 0;
        if (!extend(session, &(struct moe_request){session->history.ids, length}, error)) {
            session->length = length;
            session->furthest = SIZE_MAX;
            return false;
        }
    }
    for (size_t i = 0; i < request->count; i++)
        if (!moe_tokens_add(&session->history, request->tokens[i], error))
            return false;
    return true;
}

bool moe_evaluate(struct moe_session *session, const struct moe_request *request,
                  struct moe_error *error)
{
    return check(session, request, error) &&
           (!session->model->network.forgets || remember(session, request, error)) &&
           extend(session, request, error);
}

void moe_rewind(struct moe_session *session, size_t length)
{
    if (length < session->length)
        session->length = length;
}
