/* Picks the next token from a row of logits. Biases, penalties and a grammar adjust the logits.
 * The other steps take the tokens in order, best first:
 *
 *     odds(i, T) = exp((logit[i] - logit[0]) / T)
 *
 *     top-k   keeps the first k
 *     top-p   keeps the fewest whose odds(i, 1) reach p of the sum over those k
 *     min-p   keeps those with odds(i, 1) >= p
 *     draw    takes one of the rest, in proportion to odds(i, temperature)
 */
#include "text/sampler/sampler.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arena.h"
#include "base/arith.h"
#include "base/random.h"
#include "text/chat/barring.h"
#include "text/grammar/xgrammar.h"
#include "text/sampler/ranking.h"

struct moe_sampler {
    struct moe_sampling sampling; /* its seed is the generator's state */
    int vocabulary;
    atomic_bool claimed;
    int32_t excluded; /* or -1 */
    struct moe_penalties penalties;
    struct {
        double presence, frequency;
        int *counts; /* of each token in the reply; NULL without these penalties */
    } reply;
    struct moe_stops stops;
    struct moe_masker *masker;   /* NULL without a grammar */
    struct moe_barring *barring; /* NULL unless tool calls are barred */
    json_t *checks;              /* of that grammar */
    /* For each token; NULL until a bias, a penalty or a grammar needs them. */
    float *biases, *adjusted;
    int *counts; /* zeros between calls */
    struct moe_arena arena;
    /* The start of the *scratch*: a mapping that also holds the ranking's spare, `adjusted` and
     * both counts. The scratch takes memory only while a generation runs, since a server keeps many
     * samplers that wait or have ended, and a large vocabulary makes each several MB. */
    struct moe_candidate *candidates;
};

static size_t scratch_bytes(const struct moe_sampler *sampler)
{
    return sampler->vocabulary *
           (2 * sizeof(struct moe_candidate) + sizeof(float) + 2 * sizeof(int));
}

static bool map_scratch(struct moe_sampler *sampler, struct moe_error *error)
{
    void *scratch = mmap(NULL, scratch_bytes(sampler), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (scratch == MAP_FAILED)
        return moe_fail(error, "out of memory for a sampler");
    madvise(scratch, scratch_bytes(sampler), MADV_NOHUGEPAGE);
    sampler->candidates = scratch;
    return true;
}

/* Locked pages cannot be given back. */
static void zero_scratch(struct moe_sampler *sampler)
{
    if (madvise(sampler->candidates, scratch_bytes(sampler), MADV_DONTNEED) != 0)
        memset(sampler->candidates, 0, scratch_bytes(sampler));
}

struct moe_sampling moe_sampling_defaults(void)
{
    return (struct moe_sampling){.top_k = 40, .top_p = 0.95, .min_p = 0.05, .temperature = 0.8};
}

struct moe_penalties moe_penalties_defaults(void)
{
    return (struct moe_penalties){.repeat = 1, .window = 64};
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
    struct moe_sampler *sampler = moe_calloc(1, sizeof *sampler, error);
    if (!sampler)
        return NULL;
    sampler->sampling = *sampling;
    sampler->vocabulary = vocabulary;
    sampler->excluded = -1;
    sampler->penalties = moe_penalties_defaults();
    if (map_scratch(sampler, error))
        return sampler;
    free(sampler);
    return NULL;
}

void moe_sampler_close(struct moe_sampler *sampler)
{
    if (!sampler)
        return;
    moe_masker_close(sampler->masker);
    json_decref(sampler->checks);
    munmap(sampler->candidates, scratch_bytes(sampler));
    moe_arena_free(&sampler->arena);
    free(sampler);
}

static bool prepare_to_adjust(struct moe_sampler *sampler, struct moe_error *error)
{
    if (sampler->adjusted)
        return true;
    if (!(sampler->biases = moe_new(&sampler->arena, float, sampler->vocabulary, error)))
        return false;
    sampler->adjusted = (float *)(sampler->candidates + 2L * sampler->vocabulary);
    sampler->counts = (int *)(sampler->adjusted + sampler->vocabulary);
    return true;
}

static const double most_penalty = 1000;

bool moe_sampler_set_penalties(struct moe_sampler *sampler, const struct moe_penalties *penalties,
                               struct moe_error *error)
{
    const double most = most_penalty;
    if (!(penalties->repeat >= 1 / most && penalties->repeat <= most &&
          fabs(penalties->presence) <= most && fabs(penalties->frequency) <= most &&
          penalties->window >= -1))
        return moe_fail_usage(error,
                              "the repeat penalty must be from %g to %g, the others from -%g to "
                              "%g, and their window at least -1",
                              1 / most, most, most, most);
    bool acts = penalties->repeat != 1 || penalties->presence != 0 || penalties->frequency != 0;
    if (acts && !prepare_to_adjust(sampler, error))
        return false;
    sampler->penalties = *penalties;
    return true;
}

bool moe_sampler_set_reply_penalties(struct moe_sampler *sampler, double presence, double frequency,
                                     struct moe_error *error)
{
    if (!(fabs(presence) <= most_penalty && fabs(frequency) <= most_penalty))
        return moe_fail_usage(error, "the presence and frequency penalties must be from -%g to %g",
                              most_penalty, most_penalty);
    if (presence != 0 || frequency != 0) {
        if (!prepare_to_adjust(sampler, error))
            return false;
        sampler->reply.counts = sampler->counts + sampler->vocabulary;
    }
    sampler->reply.presence = presence;
    sampler->reply.frequency = frequency;
    return true;
}

bool moe_sampler_add_bias(struct moe_sampler *sampler, int32_t token, double bias,
                          struct moe_error *error)
{
    const double most = 1e6;
    if (token < 0 || token >= sampler->vocabulary)
        return moe_fail_usage(error, "token %d has a bias, but the vocabulary is 0 to %d", token,
                              sampler->vocabulary - 1);
    if (!(fabs(bias) <= most || bias == -INFINITY))
        return moe_fail_usage(error, "a bias must be -inf, or from -%.0f to %.0f, not %g", most,
                              most, bias);
    if (!prepare_to_adjust(sampler, error))
        return false;
    sampler->biases[token] += (float)bias;
    return true;
}

bool moe_sampler_add_stop(struct moe_sampler *sampler, const char *text, size_t length,
                          struct moe_error *error)
{
    return moe_stops_add(&sampler->stops, moe_span_at(text, length), &sampler->arena, error);
}

bool moe_sampler_set_grammar(struct moe_sampler *sampler, const struct moe_grammar *grammar,
                             struct moe_error *error)
{
    struct moe_masker *masker = prepare_to_adjust(sampler, error)
                                    ? moe_masker_new(grammar, sampler->vocabulary, error)
                                    : NULL;
    if (!masker)
        return false;
    moe_masker_close(sampler->masker);
    sampler->masker = masker;
    json_decref(sampler->checks);
    sampler->checks = json_incref(moe_grammar_checks(grammar));
    return true;
}

bool moe_sampler_bar_syntax(struct moe_sampler *sampler, const struct moe_syntax *syntax,
                            const struct moe_vocab *vocab, const json_t *tools,
                            struct moe_error *error)
{
    return prepare_to_adjust(sampler, error) &&
           (sampler->barring = moe_barring_new(syntax, vocab, tools, &sampler->arena, error));
}

struct moe_masker *moe_sampler_masker(const struct moe_sampler *sampler)
{
    return sampler ? sampler->masker : NULL;
}

json_t *moe_sampler_checks(const struct moe_sampler *sampler)
{
    return sampler ? sampler->checks : NULL;
}

const struct moe_stops *moe_sampler_stops(const struct moe_sampler *sampler)
{
    static const struct moe_stops none;
    return sampler ? &sampler->stops : &none;
}

int moe_sampler_vocabulary(const struct moe_sampler *sampler)
{
    return sampler->vocabulary;
}

bool moe_sampler_claim(struct moe_sampler *sampler, struct moe_error *error)
{
    if (sampler && atomic_exchange(&sampler->claimed, true))
        return moe_fail_usage(error,
                              "the sampler belongs to another generation until that one ends");
    if (sampler && sampler->reply.counts)
        zero_scratch(sampler);
    return true;
}

void moe_sampler_release(struct moe_sampler *sampler)
{
    if (!sampler)
        return;
    if (sampler->masker)
        moe_masker_listen(sampler->masker, NULL, NULL);
    zero_scratch(sampler);
    sampler->excluded = -1;
    sampler->claimed = false;
}

void moe_sampler_exclude(struct moe_sampler *sampler, int32_t token)
{
    if (sampler)
        sampler->excluded = token;
}

bool moe_sampler_is_greedy(const struct moe_sampler *sampler)
{
    return !sampler ||
           (sampler->sampling.temperature == 0 && !sampler->adjusted && sampler->excluded < 0);
}

/* For a token that the window holds n > 0 times: a positive logit is divided by `repeat` and any
 * other is multiplied by it, and then it loses presence + n * frequency. */
static void penalize(struct moe_sampler *sampler, const int32_t *history, size_t count)
{
    const struct moe_penalties *penalties = &sampler->penalties;
    size_t window = penalties->window < 0 ? count : (size_t)penalties->window;
    size_t first = count > window ? count - window : 0;
    for (size_t i = first; i < count; i++)
        sampler->counts[history[i]]++;
    for (size_t i = first; i < count; i++) {
        int *times = &sampler->counts[history[i]];
        if (*times == 0)
            continue;
        double logit = sampler->adjusted[history[i]];
        logit = logit > 0 ? logit / penalties->repeat : logit * penalties->repeat;
        sampler->adjusted[history[i]] =
            (float)(logit - penalties->presence - *times * penalties->frequency);
        *times = 0;
    }
}

static void penalize_reply(struct moe_sampler *sampler)
{
    const int *counts = sampler->reply.counts;
    for (int token = 0; token < sampler->vocabulary; token++)
        if (counts[token] > 0)
            sampler->adjusted[token] = (float)(sampler->adjusted[token] - sampler->reply.presence -
                                               counts[token] * sampler->reply.frequency);
}

static bool mask_allows(const uint32_t *mask, int32_t token)
{
    return mask && (mask[token / 32] >> token % 32 & 1);
}

static void keep_allowed(struct moe_sampler *sampler)
{
    const uint32_t *allowed = moe_masker_mask(sampler->masker);
    for (int token = 0; token < sampler->vocabulary; token++)
        if (!mask_allows(allowed, token))
            sampler->adjusted[token] = -INFINITY;
}

static const float *adjust(struct moe_sampler *sampler, const float *logits, const int32_t *history,
                           size_t count)
{
    if (!sampler->adjusted)
        return logits;
    for (int token = 0; token < sampler->vocabulary; token++)
        sampler->adjusted[token] = logits[token] + sampler->biases[token];
    penalize(sampler, history, count);
    if (sampler->reply.counts)
        penalize_reply(sampler);
    if (sampler->masker)
        keep_allowed(sampler);
    return sampler->adjusted;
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

/* How many tokens top-k keeps. A temperature of 0 keeps just the best. */
static int count_kept(const struct moe_sampler *sampler)
{
    int top_k = sampler->sampling.temperature == 0 ? 1 : sampler->sampling.top_k;
    return top_k ? moe_min(top_k, sampler->vocabulary) : sampler->vocabulary;
}

/* From the first `count` candidates, which are in order. */
static int32_t draw(struct moe_sampler *sampler, int count)
{
    struct moe_sampling *sampling = &sampler->sampling;
    while (count > 1 && sampler->candidates[count - 1].logit == -INFINITY)
        count--;
    if (count == 1)
        return sampler->candidates[0].token;
    if (sampling->top_p < 1)
        count = reach(sampler, count, 1, sampling->top_p);
    for (int rank = 1; sampling->min_p > 0 && rank < count; rank++)
        if (odds(sampler, rank, 1) < sampling->min_p)
            count = rank;
    int taken = reach(sampler, count, sampling->temperature, moe_random_unit(&sampling->seed));
    return sampler->candidates[taken - 1].token;
}

static int32_t draw_from(struct moe_sampler *sampler, const float *logits)
{
    const struct moe_ranking ranking = {.logits = logits,
                                        .vocabulary = sampler->vocabulary,
                                        .excluded = sampler->excluded,
                                        .candidates = sampler->candidates,
                                        .spare = sampler->candidates + sampler->vocabulary};
    return draw(sampler, moe_rank(&ranking, count_kept(sampler)));
}

bool moe_candidates_suffice(const struct moe_sampler *sampler, const struct moe_candidates *list)
{
    return !sampler->adjusted && sampler->excluded < 0 && count_kept(sampler) <= list->count;
}

int32_t moe_sample_candidates(struct moe_sampler *sampler, const struct moe_candidates *list)
{
    memcpy(sampler->candidates, list->items, list->count * sizeof *list->items);
    moe_sort_candidates(sampler->candidates, list->count);
    return draw(sampler, count_kept(sampler));
}

static void add_to_reply(struct moe_sampler *sampler, int32_t token)
{
    if (sampler->reply.counts)
        sampler->reply.counts[token]++;
    if (sampler->masker)
        moe_masker_accept(sampler->masker, token);
}

bool moe_sampler_force(struct moe_sampler *sampler, int32_t token)
{
    if (!sampler)
        return true;
    if (sampler->masker && !mask_allows(moe_masker_mask(sampler->masker), token))
        return false;
    add_to_reply(sampler, token);
    return true;
}

int32_t moe_sample_after(struct moe_sampler *sampler, const float *logits, const int32_t *history,
                         size_t count)
{
    int32_t token = draw_from(sampler, adjust(sampler, logits, history, count));
    const struct moe_tokens before = {.ids = (int32_t *)history, .count = count};
    while (sampler->barring && sampler->adjusted[token] > -INFINITY &&
           moe_barring_rejects(sampler->barring, &before, token, sampler->adjusted,
                               sampler->vocabulary))
        token = draw_from(sampler, sampler->adjusted);
    if (sampler->masker && sampler->adjusted[token] == -INFINITY)
        return -1;
    add_to_reply(sampler, token);
    return token;
}

int32_t moe_sample(struct moe_sampler *sampler, const float *logits)
{
    return moe_sample_after(sampler, logits, NULL, 0);
}
