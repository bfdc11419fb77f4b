/* --profile and --trace, for every subcommand that runs a model. */
#include "base/names.h"
#include "cli/setup.h"
#include "profile/trace.h"
#include "runtime/record/starvz.h"

static const char *const phase_names[MOE_PHASES] = {"prefill", "decode"};

static bool parse_no_fxt(const char *text, void *target, struct moe_error *error)
{
    (void)text, (void)error;
    *(bool *)target = false;
    return true;
}

void cli_add_profile_options(struct cli_parser *parser, struct cli_setup *setup)
{
    struct moe_settings *settings = &setup->settings;
    cli_add_option(parser, "--profile", "show where the time went, by stage",
                   .flag = &settings->profile);
    cli_add_option(parser, "--trace DIR", "write a report, a timeline and a trace for StarVZ there",
                   .text = &settings->trace);
    cli_add_option(parser, "--no-fxt", "leave out the trace for StarVZ, which is the heavier one",
                   .parse = parse_no_fxt, .target = &settings->fxt);
}

static void print_stages(const struct moe_profile *profile, enum moe_phase phase)
{
    cli_note("  %-29s %11s %7s %8s %14s", "stage", "ms", "share",
             phase == MOE_DECODE ? "GB/s" : "GMAC/s", "critical, ms");
    for (const struct moe_stage_figures *row = profile->stages;
         row < profile->stages + profile->stage_count; row++) {
        double amount = phase == MOE_DECODE ? row->bytes : row->multiply_adds;
        char rate[32] = "";
        if (amount > 0 && row->seconds > 0)
            snprintf(rate, sizeof rate, "%.1f", amount / row->seconds / 1e9);
        cli_note("  %-29s %11.3f %6.1f%% %8s %14.3f", row->name, 1e3 * row->seconds,
                 100 * row->share, rate, 1e3 * row->critical_seconds);
    }
}

static void print_profile(const struct moe_profile *profile, enum moe_phase phase)
{
    cli_note("%s", "");
    cli_note("%s: %zu token%s in %zu %s, %.3f ms", phase_names[phase], profile->tokens,
             cli_plural(profile->tokens), profile->batches,
             profile->batches == 1 ? "batch" : "batches", 1e3 * profile->seconds);
    print_stages(profile, phase);
    cli_note("  %-29s median %.1f us, total %.3f ms", "gap between layers",
             1e6 * profile->median_gap_seconds, 1e3 * profile->total_gap_seconds);
    cli_note("  %-29s %.3f ms", "gaps inside layers", 1e3 * profile->inner_gap_seconds);
    cli_note("  %-29s %.3f ms, in %zu of %zu layers", "routed and shared together",
             1e3 * profile->overlap_seconds, profile->overlapped_layers, profile->expert_layers);
    cli_note("  %-29s %.3f ms", "critical path", 1e3 * profile->critical_seconds);
    for (int i = 0; i < profile->worker_count; i++)
        cli_note("  idle, %-23s %.1f%%", profile->workers[i], 100 * profile->idle[i]);
}

static void print_cache_counts(struct moe_cache_counts counts)
{
    if (counts.hits + counts.misses > 0)
        cli_note("  %-29s %ju hits, %ju misses, %.1f MB uploaded", "expert cache",
                 (uintmax_t)counts.hits, (uintmax_t)counts.misses,
                 (double)counts.uploaded_bytes / 1e6);
    if (counts.paging.hits + counts.paging.misses > 0)
        cli_note("  %-29s %ju hits, %ju misses, %.1f MB read", "paging",
                 (uintmax_t)counts.paging.hits, (uintmax_t)counts.paging.misses,
                 (double)counts.paging.read_bytes / 1e6);
}

json_t *cli_json_cache_counts(struct moe_cache_counts counts)
{
    return json_pack("{sI sI sI}", "hits", (json_int_t)counts.hits, "misses",
                     (json_int_t)counts.misses, "uploaded_bytes",
                     (json_int_t)counts.uploaded_bytes);
}

static bool add_counts(json_t *object, struct moe_cache_counts counts)
{
    json_t *paging = json_pack("{sI sI sI}", "hits", (json_int_t)counts.paging.hits, "misses",
                               (json_int_t)counts.paging.misses, "read_bytes",
                               (json_int_t)counts.paging.read_bytes);
    return json_object_set_new(object, "paging", paging) == 0 &&
           json_object_set_new(object, "expert_cache", cli_json_cache_counts(counts)) == 0;
}

/* Adds a phase's profile to `phases`, or prints the profile if that is NULL. */
static bool report_phase(struct moe_engine *engine, enum moe_phase phase,
                         struct moe_cache_counts counts, json_t *phases, struct moe_error *error)
{
    struct moe_profile profile;
    if (!moe_engine_take_profile(engine, phase, &profile, error))
        return false;
    if (profile.batches == 0)
        return true;
    if (!phases) {
        print_profile(&profile, phase);
        print_cache_counts(counts);
        return true;
    }
    json_t *value = moe_profile_json(&profile);
    return (json_object_set_new(phases, phase_names[phase], value) == 0 &&
            add_counts(value, counts)) ||
           moe_fail(error, "out of memory");
}

bool cli_report_profile(struct moe_engine *engine, json_t *result, struct moe_error *error)
{
    bool profiles = engine->config->settings.profile;
    json_t *phases = result && profiles ? json_object() : NULL;
    if (result && profiles && json_object_set_new(result, "profile", phases) != 0)
        return moe_fail(error, "out of memory");
    struct moe_cache_counts total = {0};
    for (int phase = 0; phase < MOE_PHASES; phase++) {
        struct moe_cache_counts counts = moe_engine_take_cache_counts(engine, phase);
        moe_counts_add(&total, counts);
        if (profiles && !report_phase(engine, phase, counts, phases, error))
            return false;
    }
    return !result || add_counts(result, total) || moe_fail(error, "out of memory");
}

bool cli_print_result(struct moe_engine *engine, json_t *result, struct moe_error *error)
{
    if (!result || cli_report_profile(engine, result, error))
        return cli_print_json(result, error);
    json_decref(result);
    return false;
}

static void note_changed_features(const struct moe_config *config)
{
    char names[256] = "";
    for (int feature = 0; feature < MOE_FEATURES; feature++)
        if (moe_is_off_for_profile(config, feature))
            moe_list_add(names, sizeof names, moe_feature_name(feature));
    if (*names)
        cli_note("profile: measured without %s, which an ordinary run has", names);
}

static bool write_trace(struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_settings *settings = &engine->config->settings;
    if ((settings->trace || settings->profile) && !cli_has_clock())
        cli_note("moe-sched: warning: the GPU is emulated, so the times show only an order");
    note_changed_features(engine->config);
    if (!settings->trace)
        return true;
    if (!moe_engine_write_trace(engine, error))
        return false;
    cli_note("trace: open %s/report.html", settings->trace);
    const char *command =
        settings->fxt ? moe_starvz_command(settings->trace, &engine->arena, error) : NULL;
    if (command)
        cli_note("to draw it with StarVZ: %s", command);
    return true;
}

bool cli_finish_trace(struct moe_engine *engine, bool ok, struct moe_error *error)
{
    struct moe_error second;
    bool written = !engine || write_trace(engine, ok ? error : &second);
    if (!written && !ok)
        cli_note("moe-sched: %s", second.message);
    return ok && written;
}
