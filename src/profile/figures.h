/* From task records to the figures of a profile. doc/profiling.md defines each. */
#pragma once

#include "base/arena.h"
#include "profile/records.h"

struct moe_stage_figures {
    const char *name;
    double seconds, share, critical_seconds;
    double multiply_adds, bytes; /* bytes are counted only in decode */
};

struct moe_profile {
    size_t tokens, batches;
    double seconds;
    int stage_count;
    const struct moe_stage_figures *stages; /* the rows, which last as long as `idle` */
    size_t gaps;                            /* between layers */
    double median_gap_seconds, total_gap_seconds, inner_gap_seconds;
    size_t expert_layers, overlapped_layers; /* with routed and shared experts; with both at once */
    double overlap_seconds, critical_seconds;
    int worker_count;
    const char *const *workers;
    const double *idle; /* each worker's share; valid until the phase's next profile is taken */
};

/* The running totals of one phase. Records are added a period at a time, and need not be kept. */
struct moe_figures {
    const struct moe_records *records;
    struct moe_profile totals;
    MOE_LIST(float) gaps; /* between layers, in seconds */
    double *worked;       /* seconds, for each worker */
    struct moe_stage_figures *rows;
    int row_count;
    /* What the last profile that was summed up points to: */
    struct moe_stage_figures *summed_rows;
    double *idle;
    struct moe_path_step *path; /* scratch, for each stage */
};

/* The records between two drains: where they begin, and each phase's time. A period runs to the end
 * of the lists. */
struct moe_period {
    size_t first_task, first_batch;
    int64_t nanoseconds[MOE_PHASES];
};

bool moe_figures_init(struct moe_figures *figures, const struct moe_records *records,
                      struct moe_arena *arena, struct moe_error *error);
void moe_figures_free(struct moe_figures *figures);

/* Puts a period's tasks in the order that `moe_figures_add` needs. */
void moe_records_sort(struct moe_records *records, struct moe_period period);

/* False if memory has run out. */
bool moe_figures_add(struct moe_figures *const of_phase[MOE_PHASES], struct moe_period period);

/* The result's `stages` and `idle` last until the next call. */
struct moe_profile moe_figures_sum_up(struct moe_figures *figures);

void moe_figures_clear(struct moe_figures *figures);

/* As "#rrggbb". */
const char *moe_stage_colour(const struct moe_stage_facts *stage);
