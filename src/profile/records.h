/* What a profile is made from: the network's stages, and what ran of them, where and when. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/timing.h"
#include "codelets/activity.h"

/* One stage of one layer. */
struct moe_stage_facts {
    const char *name, *op;
    const struct moe_activity *activity; /* NULL counts in the last row, "the rest" */
    const char *label;                   /* the name, in characters that StarPU's traces can hold */
    const char *step_label; /* in decode, if steps pass between a chunk's stages; or NULL */
    const int *edges;       /* earlier stages, or -1 */
    int edge_count;
    int layer;     /* -1 outside the layers */
    int experts;   /* 0 unless the stage is a router */
    bool all_rows; /* otherwise the stage computes only the output rows */
    /* For one row, at position 0; and what each further position adds. */
    double multiply_adds[MOE_PHASES][MOE_SUBSTAGES], multiply_adds_a_position;
    double bytes[MOE_SUBSTAGES], bytes_a_position; /* that decode reads */
    double expert_share; /* of the routed experts, that those bytes are; or 0 */
};

/* A task on the CPU, or all of a stage on a GPU. Times are nanoseconds. */
struct moe_task_record {
    int64_t start, end;
    int64_t worked[MOE_SUBSTAGES]; /* without the task's waits for helpers */
    int batch, stage, worker;
    bool helper;
    /* A packet of an expert on its way to a GPU, or an expert on its way from the disk. A transfer
     * is no part of its stage's figures. */
    struct moe_transfer {
        int bytes; /* 0 for any other task */
        int expert;
        bool is_read;
        bool warms; /* a prefetch: no token waits for it */
    } transfer;
};

struct moe_batch_record {
    int number;
    enum moe_phase phase;
    int rows, output_count;
    double position;      /* the mean of the rows' */
    size_t first_segment; /* segments are kept only for a trace */
    int segments;
};

struct moe_segment_record {
    int request, position, rows;
};

struct moe_route_record {
    enum moe_phase phase;
    int position, stage, expert;
    float weight;
    int batch;
};

struct moe_records {
    const struct moe_stage_facts *stages;
    int stage_count;
    const char *const *workers; /* their names */
    int worker_count;
    const int *sharers; /* for each: the CPU workers that share its stages, or else 0 */
    const struct moe_activity *const *activities; /* that have rows in the profile, in order */
    int activity_count;
    MOE_LIST(struct moe_task_record) tasks;
    MOE_LIST(struct moe_batch_record) batches; /* numbered in order */
    MOE_LIST(struct moe_segment_record) segments;
    MOE_LIST(struct moe_route_record) routes;
};
