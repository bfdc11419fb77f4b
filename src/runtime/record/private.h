/* What this folder's files share. */
#pragma once

#include "profile/figures.h"
#include "runtime/core/internal.h"
#include "runtime/record/recorder.h"

/* Only the host writes it, but for the logs. */
struct moe_recorder {
    struct moe_records records;
    struct moe_task_log *logs; /* for each of this rank's workers, and then the host's */
    int log_count;
    struct moe_figures recent[MOE_PHASES], whole[MOE_PHASES];
    bool keeps;               /* all records, and the routing, for a trace */
    size_t kept_routes;       /* other ranks send theirs even once none are kept */
    int64_t keeps_for, began; /* nanoseconds; the first is 0 for no limit */
    bool incomplete;          /* memory ran out */
    struct moe_period period; /* the one in hand */
    enum moe_phase phase;     /* that its time has counted for */
    int64_t since;            /* when that phase began; 0 while drained */
    bool forwards;            /* its records to rank 0, which makes the figures */
    struct {
        int first_worker;
        int64_t clock_offset;
    } ranks[MOE_MAX_RANKS];
};

/* Once the records list all the workers. */
bool moe_recorder_begin_figures(struct moe_recorder *recorder, struct moe_arena *arena,
                                struct moe_error *error);

const struct moe_stage_facts *moe_list_stage_facts(struct moe_runtime *runtime,
                                                   struct moe_error *error);
