/* A session's profile and trace. */
#include <string.h>

#include "engine/session.h"
#include "profile/trace.h"
#include "runtime/record/fxt.h"
#include "runtime/record/recorder.h"

static struct moe_recorder *recorder_of(struct moe_session *session, struct moe_error *error)
{
    struct moe_recorder *recorder = moe_runtime_recorder(session->runtime);
    if (!recorder)
        moe_error_set(error, true, "the session was opened without a profile or a trace");
    return recorder && moe_recorder_check(recorder, error) ? recorder : NULL;
}

bool moe_take_profile(struct moe_session *session, enum moe_phase phase,
                      struct moe_profile *profile, struct moe_error *error)
{
    struct moe_recorder *recorder = recorder_of(session, error);
    if (!recorder)
        return false;
    *profile = moe_recorder_take_profile(recorder, phase);
    return true;
}

bool moe_write_trace(struct moe_session *session, struct moe_error *error)
{
    const struct moe_session_options *options = &session->info.options;
    struct moe_recorder *recorder = recorder_of(session, error);
    if (!recorder)
        return false;
    if (!options->trace)
        return moe_fail_usage(error, "the session was opened without a trace");
    const char *path = session->model->info.path, *slash = strrchr(path, '/');
    struct moe_trace trace = moe_recorder_trace(recorder);
    trace.title = slash ? slash + 1 : path;
    trace.fxt = options->fxt;
    trace.ranks = session->info.ranks;
    return moe_trace_write(&trace, options->trace, error);
}

bool moe_session_prepare_trace(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_options *options = &session->info.options;
    options->fxt &= options->trace != NULL;
    if (options->trace && !moe_trace_prepare(options->trace, error))
        return false;
    if (options->fxt && !moe_fxt_is_built()) {
        moe_warn("this StarPU has no FxT, so the trace has nothing for StarVZ");
        options->fxt = false;
    }
    if (options->fxt && strpbrk(options->trace, " \t\n"))
        moe_warn(
            "StarVZ cannot open a folder whose path has spaces; move the trace before you draw it");
    return !options->fxt ||
           (session->info.starvz_command = moe_fxt_command(options->trace, &session->arena, error));
}
