#include "generate/step_cost.h"

/* A guess between few cores, which do about 4 multiply-adds in the time of a byte, and many. */
static const double bytes_a_multiply_add = 0.1;

/* The exponent is the slope of a least-squares line through the origin, drawn towards 1:
 *
 *     exponent = (sum_xy + weight) / (sum_xx + weight)
 *
 * The weight is log(1.5)^2, that of one pair of steps whose estimates differ by half. */
static const double weight_of_estimate = 0.16;

struct moe_step_work moe_step_work_of(const struct moe_network *network)
{
    struct moe_step_work work = {0};
    double chosen = 0;
    for (int i = 0; i < network->count; i++) {
        const struct moe_node *node = &network->nodes[i];
        const struct moe_op *op = node->source->op;
        work.each_row += bytes_a_multiply_add * op->cost(&node->stage, 0);
        for (int w = 0; !op->looks_up_tokens && w < MOE_MAX_WEIGHTS; w++) {
            const struct moe_weight *weight = &node->stage.weights[w];
            double bytes = (double)weight->matrix.bytes;
            if (!weight->per_expert) {
                work.dense += bytes;
                continue;
            }
            struct moe_shape groups = moe_groups_shape(&node->stage);
            work.experts += bytes;
            chosen += bytes * groups.top_k / groups.width;
        }
    }
    work.chosen_share = work.experts > 0 ? chosen / work.experts : 0;
    return work;
}

static double estimate(const struct moe_step_work *work, int rows)
{
    return work->dense + work->experts * (1 - pow(1 - work->chosen_share, rows)) +
           work->each_row * rows;
}

struct moe_step_cost moe_step_cost_for(struct moe_step_work step, struct moe_step_work head)
{
    return (struct moe_step_cost){.work = step, .head = estimate(&head, 1) / estimate(&step, 1)};
}

double moe_step_cost(const struct moe_step_cost *cost, int rows)
{
    const double least = 0.1; /* no row is free */
    double exponent = (cost->sum_xy + weight_of_estimate) / (cost->sum_xx + weight_of_estimate);
    return pow(estimate(&cost->work, rows) / estimate(&cost->work, 1), fmax(exponent, least));
}

/* A step that was held up counts for little. Old pairs fade even while no new ones differ in their
 * rows, so that drafts that once seemed too costly are tried again. */
void moe_step_cost_count(struct moe_step_cost *cost, int rows, double seconds)
{
    const double kept = 0.99, most_surprise = 0.4;
    if (cost->last_rows > 0) {
        double x = log(estimate(&cost->work, rows) / estimate(&cost->work, cost->last_rows));
        double foreseen = log(moe_step_cost(cost, rows) / moe_step_cost(cost, cost->last_rows));
        double surprise = log(seconds / cost->last_seconds) - foreseen;
        double y = foreseen + fmin(fmax(surprise, -most_surprise), most_surprise);
        cost->sum_xx = kept * cost->sum_xx + x * x;
        cost->sum_xy = kept * cost->sum_xy + x * y;
    }
    cost->last_rows = rows;
    cost->last_seconds = seconds;
}

void moe_step_cost_count_head(struct moe_step_cost *cost, double seconds)
{
    if (cost->last_rows == 0)
        return;
    double measured = seconds / cost->last_seconds * moe_step_cost(cost, cost->last_rows);
    cost->head += (fmin(measured, 2 * cost->head) - cost->head) / 8;
}
