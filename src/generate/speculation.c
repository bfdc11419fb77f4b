#include "generate/speculation.h"

#include "offload/speeds.h"

/* A step with drafts must beat a plain one by this factor, since its gain is only an estimate. */
static const double least_gain = 1.05;

static const double expected_of_head[MOE_HEAD_CLASSES] = {0.75, 0.6, 0.5};

/* The head's odds fade slowly, because only a draft can tell how good the head is. */
static const double kept_each_step = 0.998;

/* With paging, some of the experts that a row reads come from the disk. */
static struct moe_step_work work_of(const struct moe_config *config)
{
    const double slowness_of_disk = 15; /* about 45 GB/s from RAM, over 3 from an SSD */
    const struct moe_memory *memory = &config->memory;
    struct moe_step_work work = moe_step_work_of(config->network);
    if (memory->slots > 0)
        work.experts *=
            1 + slowness_of_disk * moe_miss_rate((double)memory->slots / memory->paged_experts);
    return work;
}

struct moe_speculator moe_speculator_of(const struct moe_config *config)
{
    const struct moe_mtp_head *head = config->mtp_head;
    return (struct moe_speculator){
        .ngrams = moe_has(config, MOE_NGRAM_DRAFTS),
        .head = head != NULL,
        .length = config->settings.draft_length,
        .context = config->longest,
        .cost = moe_step_cost_for(work_of(config), head ? moe_step_work_of(&head->network)
                                                        : (struct moe_step_work){0}),
    };
}

static int head_class(int index)
{
    return moe_min(index, MOE_HEAD_CLASSES - 1);
}

static double head_chance(const struct moe_draft *draft, int index)
{
    return moe_chance(draft->head_odds[head_class(index)], expected_of_head[head_class(index)]);
}

/* The chance that a draft's token number `index` is right, if those before it are. */
static double chance(const struct moe_draft *draft, int index)
{
    return draft->from_head ? head_chance(draft, index) : moe_ngram_chance(&draft->ngram, index);
}

static void choose_source(const struct moe_speculator *speculator,
                          struct moe_request_state *request)
{
    struct moe_draft *draft = &request->draft;
    if (speculator->ngrams)
        moe_ngram_follow(&draft->ngram, &request->sequence.tokens);
    moe_odds_fade(draft->head_odds, MOE_HEAD_CLASSES, kept_each_step);
    draft->from_head =
        speculator->head && head_chance(draft, 0) > moe_ngram_chance(&draft->ngram, 0);
}

/* The last token of a reply needs no row, so a draft that reached it would gain nothing. */
static int longest_draft(const struct moe_speculator *speculator,
                         const struct moe_request_state *request, const struct moe_store *store)
{
    if (request->forced || request->draft.barred || chance(&request->draft, 0) == 0)
        return 0;
    int tokens_left = moe_min(request->max_tokens - request->generated,
                              speculator->context - (int)request->sequence.tokens.count);
    int most = speculator->length == MOE_AUTO ? MOE_LONGEST_DRAFT : speculator->length;
    return moe_min(moe_min(most, tokens_left - 1),
                   moe_sequence_room_for_draft(store, &request->sequence));
}

/* One more token for some draft. */
struct extension {
    struct moe_draft *draft; /* NULL if none can grow */
    double chance;           /* that the token is accepted */
};

/* Of equal chances, the oldest request's wins. */
static struct extension likeliest(const struct moe_speculator *speculator,
                                  const struct moe_scheduled_batch *step,
                                  const struct moe_store *store)
{
    struct extension best = {0};
    for (int i = 0; i < step->count; i++) {
        struct moe_request_state *request = step->segments[i].request;
        struct extension own = {.draft = &request->draft, .chance = 1};
        if (own.draft->length >= longest_draft(speculator, request, store))
            continue;
        for (int index = 0; index <= own.draft->length; index++)
            own.chance *= chance(own.draft, index);
        if (own.chance > best.chance)
            best = own;
    }
    return best;
}

/* Adds the likeliest tokens one by one, and keeps as many as give most tokens for their cost. The
 * search cannot stop at the first token that does not pay, because later rows cost less than
 * earlier ones. */
static void choose_lengths(const struct moe_speculator *speculator,
                           const struct moe_scheduled_batch *step, int room,
                           const struct moe_store *store)
{
    struct moe_draft *added[MOE_MOST_DRAFT_ROWS];
    int count = 0, kept = 0, head_steps = 0;
    double tokens = step->count;
    double best_rate = least_gain * tokens / moe_step_cost(&speculator->cost, step->rows);
    for (struct extension next;
         count < room && (next = likeliest(speculator, step, store)).draft;) {
        added[count++] = next.draft;
        next.draft->length++;
        tokens += next.chance;
        head_steps = moe_max(head_steps, next.draft->from_head ? next.draft->length : 0);
        double rate = tokens / (moe_step_cost(&speculator->cost, step->rows + count) +
                                head_steps * speculator->cost.head);
        if (rate > best_rate || speculator->length != MOE_AUTO) {
            best_rate = rate;
            kept = count;
        }
    }
    while (count > kept)
        added[--count]->length--;
}

void moe_add_drafts(const struct moe_speculator *speculator, struct moe_scheduled_batch *step,
                    int rows, struct moe_store *store)
{
    if (!moe_speculates(speculator))
        return;
    for (int i = 0; i < step->count; i++)
        choose_source(speculator, step->segments[i].request);
    choose_lengths(speculator, step, moe_min(rows - step->rows, MOE_MOST_DRAFT_ROWS), store);
    for (struct moe_scheduled_segment *it = step->segments; it < step->segments + step->count;
         it++) {
        struct moe_sequence *sequence = &it->request->sequence;
        struct moe_draft *draft = &it->request->draft;
        draft->barred = false;
        if (draft->length > 0 && !moe_sequence_schedule(store, sequence, draft->length))
            draft->length = 0;
        if (draft->length > 0 && !draft->from_head)
            moe_ngram_draft(&draft->ngram, &sequence->tokens, draft->tokens, draft->length);
        it->rows += draft->length;
        it->output_count += draft->length;
        step->rows += draft->length;
        step->output_count += draft->length;
    }
}

void moe_end_draft(struct moe_draft *draft, int accepted)
{
    for (int i = 0; draft->from_head && i < moe_min(accepted + 1, draft->length); i++)
        moe_odds_count(&draft->head_odds[head_class(i)], i < accepted);
    draft->drafted += draft->length;
    draft->accepted += accepted;
    draft->length = 0;
}
