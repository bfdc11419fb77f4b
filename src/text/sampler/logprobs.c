/* Log-probabilities, from a row of logits. */
#include "base/arith.h"
#include "moe_sched.h"

/* log(sum of exp(logit)), with the largest taken out so that nothing overflows */
static double log_total(const float *logits, int vocabulary)
{
    float largest = logits[moe_index_of_largest(logits, vocabulary)];
    double total = 0;
    for (int token = 0; token < vocabulary; token++)
        total += expf(logits[token] - largest);
    return largest + log(total);
}

/* By insertion, which nearly all tokens skip. Of equals, the lowest id comes first. */
static void list_best(const float *logits, int vocabulary, int top, struct moe_logprob *best)
{
    for (int32_t token = 0; token < vocabulary; token++) {
        int rank = moe_min(token, top);
        for (; rank > 0 && logits[token] > logits[best[rank - 1].token]; rank--)
            if (rank < top)
                best[rank] = best[rank - 1];
        if (rank < top)
            best[rank].token = token;
    }
}

void moe_logprobs(const float *logits, int vocabulary, int32_t token, int top,
                  struct moe_logprob *out)
{
    double total = log_total(logits, vocabulary);
    out[0].token = token;
    list_best(logits, vocabulary, top, out + 1);
    for (int i = 0; i <= top; i++)
        out[i].logprob = logits[out[i].token] - total;
}
