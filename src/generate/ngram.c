#include "generate/ngram.h"

#include "base/arith.h"

enum { LONGEST_MATCH = 1 << (MOE_NGRAM_CLASSES - 1) };

/* A little below what a small trained model gave over nine replies of code and prose. */
static const double expected_chances[MOE_NGRAM_CLASSES] = {0.2, 0.5, 0.7, 0.85, 0.95, 0.97};

static const double kept_each_token = 0.99;

static int class_of(int length)
{
    return ilogb(moe_min(length, LONGEST_MATCH));
}

static void learn(struct moe_ngram *ngram, const struct moe_tokens *tokens)
{
    bool hit = ngram->length > 0;
    for (int i = 0; ngram->seen > 0 && ngram->seen + i < (int)tokens->count; i++) {
        moe_odds_fade(ngram->odds, MOE_NGRAM_CLASSES, kept_each_token);
        if (!hit)
            continue;
        hit = tokens->ids[ngram->next + i] == tokens->ids[ngram->seen + i];
        moe_odds_count(&ngram->odds[class_of(ngram->length + i)], hit);
    }
}

/* Of equal matches, the latest wins. The search is linear, but a step's attention is too, and
 * spends thousands of times as much on each position. */
void moe_ngram_follow(struct moe_ngram *ngram, const struct moe_tokens *tokens)
{
    learn(ngram, tokens);
    const int32_t *ids = tokens->ids;
    int count = ngram->seen = (int)tokens->count;
    ngram->length = 0;
    for (int next = count - 1; next > 0 && ngram->length < LONGEST_MATCH; next--) {
        int length = 0, most = moe_min(next, LONGEST_MATCH);
        while (length < most && ids[next - 1 - length] == ids[count - 1 - length])
            length++;
        if (length > ngram->length) {
            ngram->length = length;
            ngram->next = next;
        }
    }
}

double moe_ngram_chance(const struct moe_ngram *ngram, int index)
{
    if (ngram->length == 0)
        return 0;
    int class = class_of(ngram->length + index);
    return moe_chance(ngram->odds[class], expected_chances[class]);
}

/* A match that runs up to the end is a cycle, and the draft goes round it. */
void moe_ngram_draft(const struct moe_ngram *ngram, const struct moe_tokens *tokens, int32_t *draft,
                     int length)
{
    int period = (int)tokens->count - ngram->next;
    for (int i = 0; i < length; i++)
        draft[i] = tokens->ids[ngram->next + i % period];
}
