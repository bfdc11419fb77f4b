/* From task records to the figures of a profile. doc/profiling.md defines each. */
#pragma once

#include "base/arena.h"
#include "profile/records.h"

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
