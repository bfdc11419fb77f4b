/* The files of a trace. */
#pragma once

#include <jansson.h>

#include "profile/figures.h"
#include "profile/records.h"

struct moe_trace {
    const struct moe_records *records;
    struct moe_profile profiles[MOE_PHASES];
    const char *title;
    json_t *setup; /* what the run was made with */
    bool fxt;
    int ranks;
};

/* Makes the folder and its parents, and checks that it can be written. */
bool moe_trace_prepare(const char *folder, struct moe_error *error);

/* Each file takes its name only when it is complete. */
bool moe_trace_write(const struct moe_trace *trace, const char *folder, struct moe_error *error);

/* ---- For the writers. Each is false if memory ran out; the caller checks the file. ---- */

bool moe_write_report(const struct moe_trace *trace, FILE *out);

/* The batches in the order of their numbers, each with its requests. NULL if memory has run out. */
json_t *moe_list_batches(const struct moe_records *records);

/* When the first task began. */
int64_t moe_trace_origin(const struct moe_records *records);

#define MOE_TRANSFER_COLOUR "#8a5a2b"

/* An expert is staged in pinned memory by the CPU, and then uploaded. */
const char *moe_transfer_name(const struct moe_records *records,
                              const struct moe_task_record *task);

/* NULL if memory has run out. */
json_t *moe_profile_json(const struct moe_profile *profile);
