/* Picks the next token from a row of logits. */
#include "text/sampler.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/arith.h"
#include "base/random.h"

struct candidate {
    float logit;
    int32_t token;
};

struct moe_sampler {
    struct moe_sampling sampling; /* its seed is the generator's state */
    int vocabulary;
    atomic_bool claimed;
    struct candidate candidates[];
};

struct moe_sampling moe_sampling_defaults(void)
{
    return (struct moe_sampling){.top_k = 40, .top_p = 0.95, .min_p = 0.05, .temperature = 0.8};
}

static bool check(const struct moe_sampling *sampling, int vocabulary, struct moe_error *error)
{
    bool ok = sampling->top_k >= 0 && sampling->top_p >= 0 && sampling->top_p <= 1 &&
              sampling->min_p >= 0 && sampling->min_p <= 1 && sampling->temperature >= 0 &&
              vocabulary > 0;
    return ok || moe_fail_usage(error, "top-p and min-p must be from 0 to 1, top-k and the "
                                       "temperature at least 0, and the vocabulary not empty");
}

struct moe_sampler *moe_sampler_open(const struct moe_sampling *sampling, int vocabulary,
                                     struct moe_error *error)
{
    if (!check(sampling, vocabulary, error))
        return NULL;
    struct moe_sampler *sampler =
        moe_calloc(1, sizeof *sampler + vocabulary * sizeof(struct candidate), error);
    if (sampler) {
        sampler->sampling = *sampling;
        sampler->vocabulary = vocabulary;
    }
    return sampler;
}

void moe_sampler_close(struct moe_sampler *sampler)
{
    free(sampler);
}

int moe_sampler_vocabulary(const struct moe_sampler *sampler)
{
    return sampler->vocabulary;
}

bool moe_sampler_claim(struct moe_sampler *sampler, struct moe_error *error)
{
    return !sampler || !atomic_exchange(&sampler->claimed, true) ||
           moe_fail_usage(error, "the sampler belongs to another generation until that one ends");
}

void moe_sampler_release(struct moe_sampler *sampler)
{
    if (sampler)
        sampler->claimed = false;
}

bool moe_sampler_is_greedy(const struct moe_sampler *sampler)
{
    return sampler->sampling.temperature == 0;
}

static int best_first(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit)
                                : a->token - b->token;
}

/* The best `most` candidates, in order. Whenever twice that many have gathered the worse half goes,
 * and sets a bar that nearly all later tokens fail. */
static int keep_best(struct moe_sampler *sampler, const float *logits, int most)
{
    struct candidate *candidates = sampler->candidates;
    int count = 0;
    float bar = NAN;
    for (int32_t token = 0; token < sampler->vocabulary; token++) {
        if (logits[token] <= bar)
            continue;
        candidates[count++] = (struct candidate){logits[token], token};
        if (count == 2 * most) {
            qsort(candidates, count, sizeof *candidates, best_first);
            count = most;
            bar = candidates[most - 1].logit;
        }
    }
    qsort(candidates, count, sizeof *candidates, best_first);
    return moe_min(count, most);
}

static double odds(const struct moe_sampler *sampler, int rank, double temperature)
{
    return exp(((double)sampler->candidates[rank].logit - sampler->candidates[0].logit) /
               temperature);
}

static double total_odds(const struct moe_sampler *sampler, int count, double temperature)
{
    double total = 0;
    for (int rank = 0; rank < count; rank++)
        total += odds(sampler, rank, temperature);
    return total;
}

/* How many of the best candidates it takes to reach a share of the probability. At least one. */
static int reach(const struct moe_sampler *sampler, int count, double temperature, double share)
{
    double left = share * total_odds(sampler, count, temperature);
    int taken = 0;
    do
        left -= odds(sampler, taken++, temperature);
    while (left > 0 && taken < count);
    return taken;
}

int32_t moe_sample(struct moe_sampler *sampler, const float *logits)
{
    struct moe_sampling *sampling = &sampler->sampling;
    int most =
        sampling->top_k ? moe_min(sampling->top_k, sampler->vocabulary) : sampler->vocabulary;
    int count = keep_best(sampler, logits, sampling->temperature == 0 ? 1 : most);
    if (count == 1)
        return sampler->candidates[0].token;
    if (sampling->top_p < 1)
        count = reach(sampler, count, 1, sampling->top_p);
    while (count > 1 && odds(sampler, count - 1, 1) < sampling->min_p)
        count--;
    int taken = reach(sampler, count, sampling->temperature, moe_random_unit(&sampling->seed));
    return sampler->candidates[taken - 1].token;
}
