/* What a step of several rows costs, in steps of one row.
 *
 * The network's shapes give an estimate: its dense weights are read once, each further row reads
 * more of the experts, and every row has its arithmetic. Timings then correct that:
 *
 *     estimate(rows) = dense + experts * (1 - (1 - chosen_share) ^ rows) + each_row * rows
 *     cost(rows) = (estimate(rows) / estimate(1)) ^ exponent
 *
 * The exponent is fitted to pairs of steps that follow each other. So it does not matter that all
 * steps slow down as a context grows, or as the machine gets busy. */
#pragma once

#include "network/network.h"

/* The bytes that a step reads, with its arithmetic counted as the bytes that would take as long. */
struct moe_step_work {
    double dense, experts; /* all the weights of each kind */
    double chosen_share;   /* of the experts, by one row */
    double each_row;
};

struct moe_step_work moe_step_work_of(const struct moe_network *network);

struct moe_step_cost {
    struct moe_step_work work;
    double head; /* the cost of an MTP head's step */
    /* Over the pairs, with x and y the logarithms of their ratios of estimates and of times: */
    double sum_xx, sum_xy;
    int last_rows; /* 0 before any step has been timed */
    double last_seconds;
};

/* `head` is zeros if there is none. */
struct moe_step_cost moe_step_cost_for(struct moe_step_work step, struct moe_step_work head);

double moe_step_cost(const struct moe_step_cost *cost, int rows);

void moe_step_cost_count(struct moe_step_cost *cost, int rows, double seconds);
void moe_step_cost_count_head(struct moe_step_cost *cost, double seconds);
