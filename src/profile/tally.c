#include "profile/tally.h"

#include "base/arith.h"

bool moe_tally_init(struct moe_tally *tally, int experts, struct moe_arena *arena,
                    struct moe_error *error)
{
    *tally = (struct moe_tally){.experts = experts,
                                .tokens = moe_new(arena, atomic_long, experts, error)};
    return tally->tokens != NULL;
}

void moe_tally_add(struct moe_tally *tally, const int32_t *starts)
{
    long used = 0;
    for (int expert = 0; expert < tally->experts; expert++)
        if (starts[expert + 1] > starts[expert]) {
            tally->tokens[expert] += starts[expert + 1] - starts[expert];
            used++;
        }
    tally->used += used;
    tally->batches++;
}

void moe_tally_merge(struct moe_tally *tally, const unsigned long long *counts)
{
    for (int expert = 0; expert < tally->experts; expert++)
        tally->tokens[expert] += (long)counts[expert];
    tally->used += (long)counts[tally->experts + MOE_TALLY_USED];
    tally->batches += (long)counts[tally->experts + MOE_TALLY_BATCHES];
}

struct moe_spread moe_tally_take(struct moe_tally *tallies, int count)
{
    struct moe_spread spread = {0};
    int layers = 0;
    for (struct moe_tally *tally = tallies; tally < tallies + count; tally++) {
        long batches = atomic_exchange(&tally->batches, 0);
        if (batches == 0)
            continue;
        double total = 0, most = 0;
        int used = 0;
        for (int expert = 0; expert < tally->experts; expert++) {
            double tokens = (double)atomic_exchange(&tally->tokens[expert], 0);
            total += tokens;
            most = fmax(most, tokens);
            used += tokens > 0;
        }
        spread.experts = moe_max(spread.experts, tally->experts);
        spread.fewest_used = layers++ ? moe_min(spread.fewest_used, used) : used;
        spread.per_batch += (double)atomic_exchange(&tally->used, 0) / (double)batches;
        spread.busiest += most / (total / tally->experts);
    }
    spread.per_batch /= moe_max(layers, 1);
    spread.busiest /= moe_max(layers, 1);
    return spread;
}
