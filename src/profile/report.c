/* A profile as JSON, and report.html with a run's data in it. */
#include <string.h>

#include "base/arith.h"
#include "profile/figures.h"
#include "profile/trace.h"

#define DATA_MARK "@DATA@"
#define SCRIPT_MARK "@SCRIPT@"

__asm__(".pushsection .rodata\n"
        "page: .incbin \"" MOE_SOURCE_FOLDER "/src/profile/report.html\"\n"
        ".byte 0\n"
        "script: .incbin \"" MOE_SOURCE_FOLDER "/src/profile/report.js\"\n"
        ".byte 0\n"
        ".popsection");
extern __attribute__((visibility("hidden"))) const char page[], script[];

static json_t *rate(double amount, double seconds)
{
    return amount > 0 && seconds > 0 ? json_real(amount / seconds / 1e9) : json_null();
}

json_t *moe_profile_json(const struct moe_profile *profile)
{
    json_t *stages = json_array(), *workers = json_array();
    for (const struct moe_stage_figures *row = profile->stages;
         row < profile->stages + profile->stage_count; row++)
        json_array_append_new(
            stages, json_pack("{ss sf sf sf so so}", "name", row->name, "seconds", row->seconds,
                              "share", row->share, "critical_seconds", row->critical_seconds,
                              "gb_per_second", rate(row->bytes, row->seconds), "gmac_per_second",
                              rate(row->multiply_adds, row->seconds)));
    for (int i = 0; i < profile->worker_count; i++)
        json_array_append_new(workers, json_pack("{ss sf}", "name", profile->workers[i],
                                                 "idle_share", profile->idle[i]));
    return json_pack("{sI sI sf so s{sI sf sf} sf s{sf sI sI} so sf}", "tokens",
                     (json_int_t)profile->tokens, "batches", (json_int_t)profile->batches,
                     "seconds", profile->seconds, "stages", stages, "layer_gaps", "count",
                     (json_int_t)profile->gaps, "median_seconds", profile->median_gap_seconds,
                     "total_seconds", profile->total_gap_seconds, "inner_gap_seconds",
                     profile->inner_gap_seconds, "overlap", "seconds", profile->overlap_seconds,
                     "layers", (json_int_t)profile->overlapped_layers, "of_layers",
                     (json_int_t)profile->expert_layers, "workers", workers,
                     "critical_path_seconds", profile->critical_seconds);
}

static json_t *list_stages(const struct moe_records *records)
{
    json_t *stages = json_array();
    for (const struct moe_stage_facts *stage = records->stages;
         stage < records->stages + records->stage_count; stage++)
        json_array_append_new(stages,
                              json_pack("{ss ss si ss}", "name", stage->name, "op", stage->op,
                                        "layer", stage->layer, "colour", moe_stage_colour(stage)));
    return stages;
}

/* For each router, the tokens of each expert. */
static json_t *count_routes(const struct moe_records *records)
{
    json_t *routers = json_array(), *by_stage = json_array();
    for (int i = 0; i < records->stage_count; i++) {
        json_t *counts = json_array();
        for (int expert = 0; expert < records->stages[i].experts; expert++)
            json_array_append_new(counts, json_integer(0));
        if (records->stages[i].experts)
            json_array_append_new(routers, json_pack("{si sO}", "stage", i, "tokens", counts));
        json_array_append_new(by_stage, counts);
    }
    for (size_t i = 0; i < records->routes.count; i++) {
        const struct moe_route_record *route = &records->routes.items[i];
        json_t *count = json_array_get(json_array_get(by_stage, route->stage), route->expert);
        json_integer_set(count, json_integer_value(count) + 1);
    }
    json_decref(by_stage);
    return routers;
}

/* No name can end the script element, or open a comment in it. */
static int write_escaped(const char *text, size_t length, void *out)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] == '<')
            fputs("\\u003c", out);
        else
            fputc(text[i], out);
    return 0;
}

bool moe_write_report(const struct moe_trace *trace, FILE *out)
{
    const struct moe_records *records = trace->records;
    json_t *title = json_string(trace->title); /* NULL for a file name that is not UTF-8 */
    json_t *run = json_pack("{so? sO ss so so so s{so so}}", "title", title, "setup", trace->setup,
                            "transfer_colour", MOE_TRANSFER_COLOUR, "stages", list_stages(records),
                            "batches", moe_list_batches(records), "routers", count_routes(records),
                            "phases", "prefill", moe_profile_json(&trace->profiles[MOE_PREFILL]),
                            "decode", moe_profile_json(&trace->profiles[MOE_DECODE]));
    if (!run)
        return false;
    const char *mark = strstr(page, DATA_MARK);
    fprintf(out, "%.*s{\"run\": ", (int)(mark - page), page);
    json_dump_callback(run, write_escaped, out, JSON_COMPACT | JSON_REAL_PRECISION(6));
    json_decref(run);

    /* A task is [start, duration, worker, stage, batch, phase, helper], with times in nanoseconds.
     * A transfer has one more item: [name, expert, bytes, warms]. */
    int64_t origin = moe_trace_origin(records);
    fputs(",\n\"tasks\": [", out);
    for (size_t i = 0; i < records->tasks.count; i++) {
        const struct moe_task_record *task = &records->tasks.items[i];
        fprintf(out, "%s[%lld,%lld,%d,%d,%d,%d,%d", i ? "," : "", (long long)(task->start - origin),
                (long long)(task->end - task->start), task->worker, task->stage, task->batch,
                (int)records->batches.items[task->batch].phase, task->helper);
        if (task->transfer.bytes)
            fprintf(out, ",[\"%s\",%d,%d,%d]", moe_transfer_name(records, task),
                    task->transfer.expert, task->transfer.bytes, task->transfer.warms);
        fputc(']', out);
    }
    const char *rest = mark + strlen(DATA_MARK);
    mark = strstr(rest, SCRIPT_MARK);
    fprintf(out, "]}%.*s%s%s", (int)(mark - rest), rest, script, mark + strlen(SCRIPT_MARK));
    return true;
}
