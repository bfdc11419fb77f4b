/* moe-sched replay: a trace's routing, played to the expert cache's policy and to its rivals. */
#include <stdlib.h>

#include "cli/setup.h"

enum { MOST_SHARES = 101 };

static void print_table(const struct moe_replay *replays, int count)
{
    printf("%-9s %-14s %15s %20s %21s\n", "resident", "policy", "hits in decode",
           "MB uploaded, decode", "MB uploaded, prefill");
    for (const struct moe_replay *replay = replays; replay < replays + count; replay++)
        for (int i = 0; i < MOE_REPLAYED_POLICIES; i++) {
            const struct moe_cache_counts *phases = replay->policies[i].phases;
            uint64_t uses = phases[MOE_DECODE].hits + phases[MOE_DECODE].misses;
            printf("%7.0f%%  %-14s %14.1f%% %20.1f %21.1f\n", 100 * replay->share,
                   replay->policies[i].name,
                   uses ? 100.0 * (double)phases[MOE_DECODE].hits / (double)uses : 0,
                   (double)phases[MOE_DECODE].uploaded_bytes / 1e6,
                   (double)phases[MOE_PREFILL].uploaded_bytes / 1e6);
        }
}

static json_t *as_json(const struct moe_model *model, const struct moe_replay *replays, int count)
{
    json_t *list = json_array();
    for (const struct moe_replay *replay = replays; replay < replays + count; replay++)
        for (int i = 0; i < MOE_REPLAYED_POLICIES; i++) {
            const struct moe_cache_counts *phases = replay->policies[i].phases;
            json_array_append_new(
                list, json_pack("{sf si ss so so so}", "resident", replay->share, "slots",
                                replay->slots, "policy", replay->policies[i].name, "prefill",
                                cli_json_cache_counts(phases[MOE_PREFILL]), "decode",
                                cli_json_cache_counts(phases[MOE_DECODE]), "setup",
                                moe_setup_json(model, NULL)));
        }
    return list;
}

bool cli_replay(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    const char *path = NULL, *resident = "12,25,50";
    bool json = false;
    struct cli_parser parser = {
        .usage = "replay ROUTING.csv [options]",
        .summary = "Plays a trace's routing to the expert cache's policy and to its rivals.",
        .operand = &path};
    cli_add_model_options(&parser, &setup);
    cli_add_option(&parser, "--resident N,N", "percent of the experts that fit (default 12,25,50)",
                   .text = &resident);
    cli_add_option(&parser, "--json", "print a JSON list in place of the table", .flag = &json);
    cli_add_speeds_option(&parser, &setup.settings.options.speeds);
    struct moe_tokens shares = {0};
    bool ok = cli_parse(&parser, argc, argv, error) &&
              (path || moe_fail_usage(error, "give the routing.csv that --trace wrote")) &&
              cli_parse_list("--resident", resident, &shares, error) &&
              (shares.count <= MOST_SHARES ||
               moe_fail_usage(error, "--resident takes up to %d numbers", MOST_SHARES));
    struct moe_replay replays[MOST_SHARES];
    int count = ok ? (int)shares.count : 0;
    for (int i = 0; i < count; i++)
        replays[i].share = shares.ids[i] / 100.0;
    free(shares.ids);
    struct moe_model *model = ok ? cli_open_model(&setup, error) : NULL;
    ok = model &&
         moe_replay_routing(model, path, setup.settings.options.speeds, replays, count, error);
    if (ok && json)
        ok = cli_print_json(as_json(model, replays, count), error);
    else if (ok)
        print_table(replays, count);
    moe_model_close(model);
    return ok;
}
