/* How decode steps and prompt chunks share a rank's time: the rule of layered prefill.
 *
 * The two take turns. A step runs whole, and earns each waiting prompt some credit. The prompts
 * spend it on a *slice*, a few stages of a chunk. Stages cannot be cut, so a slice rarely takes
 * just its credit; what is left over, or owed, is carried on. The rule reads no clock. All times
 * are in seconds. */
#pragma once

#include <stdbool.h>

/* Starts as zeros. */
struct moe_timeshare {
    int prompts; /* that are waiting; the caller sets it */
    double credit;
    double step_seconds; /* of the last step */
    int slices_since_step;
};

/* What is ready to run. */
struct moe_contenders {
    bool step, prompt;
};

/* Returns how long the next slice may take, or 0 if it is a step's turn. */
double moe_timeshare_next(const struct moe_timeshare *share, struct moe_contenders ready);

/* The longest slice that it plans while a reply runs; 0 until it has seen a step. */
double moe_timeshare_longest_slice(const struct moe_timeshare *share);

/* Whether a slice that has `taken` some of its `room` takes a stage that costs `more`. A slice has
 * at least one stage that takes some time, or a chunk of long stages would never move. */
bool moe_slice_takes_more(double room, double taken, double more);

/* After a turn. `contested` says that the other side was waiting when it began. */
void moe_timeshare_count_step(struct moe_timeshare *share, double seconds, bool contested);
void moe_timeshare_count_slice(struct moe_timeshare *share, double seconds, bool contested);
