#include "text/sampler/ranking.h"

#include <stdlib.h>

#include "base/arith.h"
#include "formats/half.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

static int best_first(const void *left, const void *right)
{
    const struct moe_candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit)
                                : a->token - b->token;
}

void moe_sort_candidates(struct moe_candidate *candidates, int count)
{
    qsort(candidates, count, sizeof *candidates, best_first);
}

/* A digit of an integer that is less for a greater logit. Adding 0 turns -0 into 0. */
static unsigned digit_of(float logit, int shift)
{
    uint32_t bits = moe_bits_of_float(logit + 0.0F);
    return (bits >> 31 ? bits : bits ^ INT32_MAX) >> shift & (DIGITS - 1);
}

static void sort_by_digit(const struct moe_candidate *in, int count, int shift,
                          struct moe_candidate *out)
{
    int places[DIGITS + 1] = {0};
    for (int i = 0; i < count; i++)
        places[digit_of(in[i].logit, shift) + 1]++;
    for (int digit = 0; digit < DIGITS; digit++)
        places[digit + 1] += places[digit];
    for (int i = 0; i < count; i++)
        out[places[digit_of(in[i].logit, shift)]++] = in[i];
}

/* On a whole vocabulary, qsort takes as long as a model's step. A radix sort keeps equal logits in
 * the order that they have, which here is that of their ids. */
static void sort(const struct moe_ranking *ranking, int count)
{
    if (count < DIGITS) {
        moe_sort_candidates(ranking->candidates, count);
        return;
    }
    for (int shift = 0; shift < 32; shift += 2 * DIGIT_BITS) {
        sort_by_digit(ranking->candidates, count, shift, ranking->spare);
        sort_by_digit(ranking->spare, count, shift + DIGIT_BITS, ranking->candidates);
    }
}

/* Whenever twice `most` have gathered the worse half goes, and sets a bar that nearly all later
 * tokens fail. */
int moe_rank(const struct moe_ranking *ranking, int most)
{
    const struct moe_ranking own = *ranking;
    int count = 0;
    float bar = NAN; /* which no logit fails */
    for (int32_t token = 0; token < own.vocabulary; token++) {
        if (own.logits[token] <= bar || token == own.excluded)
            continue;
        own.candidates[count++] =
            (struct moe_candidate){.logit = own.logits[token], .token = token};
        if (count == 2 * most) {
            sort(ranking, count);
            count = most;
            bar = own.candidates[most - 1].logit;
        }
    }
    sort(ranking, count);
    return moe_min(count, most);
}
