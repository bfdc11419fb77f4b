/* A reply, assembled from its generation's events: its passages, its log-probabilities and its
 * ending. `run`, `chat` and the server each listen to one. */
#pragma once

#include "base/json.h"
#include "base/list.h"

/* A stretch of reasoning or of the answer, or one tool call. */
struct moe_passage {
    enum moe_item_kind kind;
    struct moe_bytes text; /* for a call, its arguments */
    size_t latest;         /* where the text that came last begins */
    json_t *name, *id;     /* of a call */
    bool whole;
};

/* What has just happened. The first three concern the last passage. */
enum moe_news { MOE_PASSAGE_BEGINS, MOE_PASSAGE_GROWS, MOE_PASSAGE_ENDS, MOE_TOKEN_SCORED };

/* The caller fills in the first group, and the rest starts as zeros. */
struct moe_transcript {
    struct moe_parser *parser; /* taken over */
    int width;                 /* log-probabilities for each token: its own and the top ones */
    bool scores_answer_only;   /* and no token of reasoning, of markup or of a call */
    bool takes_one_call;       /* and nothing after it */
    void (*tell)(void *listener, enum moe_news news); /* or NULL */
    void *listener;

    MOE_LIST(struct moe_passage) passages;
    int calls, tokens, reasoning_tokens;
    /* [scored][width]. The row of a token that may yet prove to be the answer's waits at the
     * token's index in the reply. */
    MOE_LIST(struct moe_logprob) scores;
    int scored;
    enum moe_finish finish;
};

/* These fail where memory runs out, or a value does not fit its schema. `text` is the token's. */
bool moe_transcribe_token(struct moe_transcript *transcript, const struct moe_event *event,
                          struct moe_span text, struct moe_error *error);

/* `stop` is the end's event if its stop token is to be scored, and otherwise NULL. */
bool moe_transcribe_end(struct moe_transcript *transcript, enum moe_finish finish,
                        const struct moe_event *stop, struct moe_error *error);

/* Adds what did not come through the parser. Fails for want of memory. */
bool moe_transcribe_item(struct moe_transcript *transcript, const struct moe_item *item);

void moe_transcript_close(struct moe_transcript *transcript); /* zeros pass */

/* How each interface spells the way that a reply ended. All are NULL while it has not. */
struct moe_ending {
    const char *run, *openai, *anthropic;
    bool cut; /* by a limit */
};
struct moe_ending moe_transcript_ending(const struct moe_transcript *transcript);

bool moe_transcript_has(const struct moe_transcript *transcript, enum moe_item_kind kind);

/* New values: all the text of one kind; all calls in OpenAI's form; and one call, with its `index`,
 * which is taken over and may be NULL. */
json_t *moe_transcript_text(const struct moe_transcript *transcript, enum moe_item_kind kind);
json_t *moe_transcript_calls(const struct moe_transcript *transcript);
json_t *moe_call_json(const struct moe_passage *call, json_t *index);

static inline bool moe_has_its_one_call(const struct moe_transcript *transcript)
{
    return transcript->takes_one_call && transcript->calls > 0;
}

static inline struct moe_logprob *moe_scores_of(const struct moe_transcript *transcript, size_t row)
{
    return transcript->scores.items + row * transcript->width;
}

static inline struct moe_passage *moe_last_passage(const struct moe_transcript *transcript)
{
    size_t count = transcript->passages.count;
    return count ? &transcript->passages.items[count - 1] : NULL;
}

static inline struct moe_span moe_latest_text(const struct moe_passage *passage)
{
    return moe_span_from(moe_bytes_span(&passage->text), passage->latest);
}
