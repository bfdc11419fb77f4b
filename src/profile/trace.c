#include "profile/trace.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/files.h"
#include "base/plain_locale.h"
#include "profile/figures.h"

static const char *const phase_names[MOE_PHASES] = {"prefill", "decode"};

const char *moe_transfer_name(const struct moe_records *records, const struct moe_task_record *task)
{
    if (task->transfer.is_read)
        return "read";
    return records->sharers[task->worker] ? "staging" : "upload";
}

int64_t moe_trace_origin(const struct moe_records *records)
{
    int64_t origin = INT64_MAX;
    for (size_t i = 0; i < records->tasks.count; i++)
        if (records->tasks.items[i].start < origin)
            origin = records->tasks.items[i].start;
    return origin;
}

json_t *moe_list_batches(const struct moe_records *records)
{
    json_t *batches = json_array();
    for (size_t i = 0; i < records->batches.count; i++) {
        const struct moe_batch_record *batch = &records->batches.items[i];
        json_t *segments = json_array();
        for (int s = 0; s < batch->segments; s++) {
            struct moe_segment_record segment = records->segments.items[batch->first_segment + s];
            json_array_append_new(segments,
                                  json_pack("{si si si}", "request", segment.request, "position",
                                            segment.position, "rows", segment.rows));
        }
        if (json_array_append_new(batches,
                                  json_pack("{ss si so}", "phase", phase_names[batch->phase],
                                            "rows", batch->rows, "segments", segments)) != 0) {
            json_decref(batches);
            return NULL;
        }
    }
    return batches;
}

/* Trace Event Format, whose times are microseconds. */
static bool write_timeline(const struct moe_trace *trace, FILE *out)
{
    const struct moe_records *records = trace->records;
    int64_t origin = moe_trace_origin(records);
    fputs("{\"traceEvents\": [", out);
    for (int i = 0; i < records->worker_count; i++)
        fprintf(out,
                "%s\n{\"ph\": \"M\", \"name\": \"thread_name\", \"pid\": 0, \"tid\": %d, "
                "\"args\": {\"name\": \"%s\"}}",
                i ? "," : "", i, records->workers[i]);
    for (size_t i = 0; i < records->tasks.count; i++) {
        const struct moe_task_record *task = &records->tasks.items[i];
        const struct moe_stage_facts *stage = &records->stages[task->stage];
        json_t *args = json_pack("{si ss sb}", "batch", task->batch, "phase",
                                 phase_names[records->batches.items[task->batch].phase], "helper",
                                 task->helper);
        if (stage->layer >= 0)
            json_object_set_new(args, "layer", json_integer(stage->layer));
        if (task->transfer.bytes)
            json_object_update_new(args,
                                   json_pack("{si si sb}", "expert", task->transfer.expert, "bytes",
                                             task->transfer.bytes, "warms", task->transfer.warms));
        json_t *event =
            json_pack("{ss ss ss si si sf sf so}", "ph", "X", "name",
                      task->transfer.bytes ? moe_transfer_name(records, task) : stage->name, "cat",
                      task->transfer.bytes ? "transfer" : stage->op, "pid", 0, "tid", task->worker,
                      "ts", (double)(task->start - origin) / 1e3, "dur",
                      (double)(task->end - task->start) / 1e3, "args", args);
        if (!event)
            return false;
        fputs(",\n", out);
        json_dumpf(event, out, JSON_REAL_PRECISION(15));
        json_decref(event);
    }
    json_t *batches = moe_list_batches(records);
    fputs("\n],\n\"batches\": ", out);
    bool ok = json_dumpf(batches, out, JSON_COMPACT) == 0;
    fputs(",\n\"setup\": ", out);
    ok = ok && json_dumpf(trace->setup, out, JSON_COMPACT) == 0;
    fputs("}\n", out);
    json_decref(batches);
    return ok;
}

static bool mixes_sequences(const struct moe_records *records)
{
    for (size_t i = 0; i < records->batches.count; i++)
        if (records->batches.items[i].segments > 1)
            return true;
    return false;
}

/* With one sequence, its positions show where a batch ends. With more, that takes a column. */
static bool write_routing(const struct moe_trace *trace, FILE *out)
{
    const struct moe_records *records = trace->records;
    bool names_batches = mixes_sequences(records);
    locale_t own = moe_plain_begin();
    fprintf(out, "phase,position,layer,expert,weight%s\n", names_batches ? ",batch" : "");
    for (size_t i = 0; i < records->routes.count; i++) {
        const struct moe_route_record *route = &records->routes.items[i];
        fprintf(out, "%s,%d,%d,%d,%.7g", phase_names[route->phase], route->position,
                records->stages[route->stage].layer, route->expert, route->weight);
        if (names_batches)
            fprintf(out, ",%d", route->batch);
        fputc('\n', out);
    }
    moe_plain_end(own);
    return true;
}

/* Half of each channel of "#rrggbb". */
static unsigned long darker(const char *colour)
{
    return strtoul(colour + 1, NULL, 16) >> 1 & 0x7f7f7f;
}

/* StarVZ ignores the colours in a trace, and takes them from here. */
static bool write_config(const struct moe_trace *trace, FILE *out)
{
    fputs("default:\n"
          "  base_size: 9\n"
          "  kiteration: {active: TRUE, subite: TRUE, legend: FALSE, height: 2}\n"
          "  st: {active: TRUE, height: 2.5, outliers: FALSE, idleness: TRUE, labels: ALL}\n"
          "  starpu: {active: TRUE, height: 2}\n"
          "  ready: {active: TRUE, legend: FALSE, height: 1, step: 1}\n"
          "  submitted: {active: TRUE, legend: FALSE, height: 1, step: 1}\n"
          "  app_tasks:\n",
          out);
    json_t *listed = json_pack("{sn sn sn sn sn}", "fused", "partner", "read", "staging", "upload");
    fputs("    \"fused\": {color: \"#444444\", use: TRUE}\n"
          "    \"partner\": {color: \"#444444\", use: TRUE}\n"
          "    \"read\": {color: \"" MOE_TRANSFER_COLOUR "\", use: TRUE}\n"
          "    \"staging\": {color: \"" MOE_TRANSFER_COLOUR "\", use: TRUE}\n"
          "    \"upload\": {color: \"" MOE_TRANSFER_COLOUR "\", use: TRUE}\n",
          out);
    for (int i = 0; listed && i < trace->records->stage_count; i++) {
        const struct moe_stage_facts *stage = &trace->records->stages[i];
        if (json_object_get(listed, stage->label))
            continue;
        json_object_set_new(listed, stage->label, json_null());
        fprintf(out, "    \"%s\": {color: \"%s\", use: TRUE}\n", stage->label,
                moe_stage_colour(stage));
        if (stage->step_label)
            fprintf(out, "    \"%s\": {color: \"#%06lx\", use: TRUE}\n", stage->step_label,
                    darker(moe_stage_colour(stage)));
    }
    bool ok = listed != NULL;
    json_decref(listed);
    return ok;
}

static bool write_file(const struct moe_trace *trace, const char *folder, const char *name,
                       bool (*write)(const struct moe_trace *, FILE *), struct moe_error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct moe_output output;
    if (!moe_output_open(&output, path, error))
        return false;
    /* A failed write is reported as the file closes. Any other failure is for want of memory. */
    bool ok = write(trace, output.file) || ferror(output.file) || moe_fail(error, "out of memory");
    return moe_output_close(&output, ok, error);
}

bool moe_trace_prepare(const char *folder, struct moe_error *error)
{
    enum { LONGEST = 700 }; /* StarPU cuts its path at 1,024 */
    size_t length = strlen(folder);
    if (length == 0 || length > LONGEST)
        return moe_fail_usage(error, "a trace's folder must have a name of 1 to %d bytes", LONGEST);
    return moe_make_folder(folder, 0777, error);
}

/* StarPU replaces only the files of this run's ranks, and StarVZ would merge any others in. */
static void clear_older_fxt(const struct moe_trace *trace, const char *folder)
{
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strncmp(entry->d_name, "prof_file_", strlen("prof_file_")) != 0)
            continue;
        if (!trace->fxt)
            moe_warn("%s/%s is from an earlier run", folder, entry->d_name);
        else if (strtol(strrchr(entry->d_name, '_') + 1, NULL, 10) >= trace->ranks)
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    if (listing)
        closedir(listing);
}

bool moe_trace_write(const struct moe_trace *trace, const char *folder, struct moe_error *error)
{
    /* If an earlier trace's conversion were left here, StarVZ would draw that. */
    static const char *const converted[] = {"paje.sorted.trace.gz", "paje.trace.gz", "paje.csv.gz"};
    for (int i = 0; trace->fxt && i < MOE_COUNT(converted); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, converted[i]);
        unlink(path);
    }
    clear_older_fxt(trace, folder);
    return write_file(trace, folder, "timeline.json", write_timeline, error) &&
           write_file(trace, folder, "routing.csv", write_routing, error) &&
           write_file(trace, folder, "report.html", moe_write_report, error) &&
           (!trace->fxt || write_file(trace, folder, "config.yaml", write_config, error));
}
