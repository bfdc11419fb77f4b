#include "text/chat/transcript.h"

static void tell(struct moe_transcript *transcript, enum moe_news news)
{
    if (transcript->tell)
        transcript->tell(transcript->listener, news);
}

static void end_passage(struct moe_transcript *transcript)
{
    struct moe_passage *passage = moe_last_passage(transcript);
    if (!passage || passage->whole)
        return;
    passage->whole = true;
    tell(transcript, MOE_PASSAGE_ENDS);
}

bool moe_transcribe_item(struct moe_transcript *transcript, const struct moe_item *item)
{
    struct moe_passage *last = moe_last_passage(transcript);
    if (!last || last->whole || last->kind != item->kind) {
        end_passage(transcript);
        if (!moe_append(&transcript->passages, (struct moe_passage){.kind = item->kind,
                                                                    .name = json_string(item->name),
                                                                    .id = json_string(item->id)}))
            return false;
        last = moe_last_passage(transcript);
        transcript->calls += item->kind == MOE_ITEM_CALL;
        tell(transcript, MOE_PASSAGE_BEGINS);
    }
    last->latest = last->text.length;
    moe_bytes_add(&last->text, (struct moe_span){.text = item->text, .length = item->length});
    if (last->text.failed)
        return false;
    tell(transcript, MOE_PASSAGE_GROWS);
    if (item->kind == MOE_ITEM_REASONING)
        transcript->reasoning_tokens = transcript->tokens;
    if (item->kind == MOE_ITEM_CALL)
        end_passage(transcript);
    return true;
}

/* Takes what the parser has found, and then the scores of `event`, which may be NULL. The parser
 * may hold a token back for long before it shows the token to be the answer's. */
static bool take(struct moe_transcript *transcript, const struct moe_event *event)
{
    for (const struct moe_item *item;
         !moe_has_its_one_call(transcript) && (item = moe_parser_next(transcript->parser));)
        if (!moe_transcribe_item(transcript, item))
            return false;
    bool waits = transcript->scores_answer_only;
    size_t row = waits ? transcript->tokens - 1 : transcript->scored;
    if (event && event->top) {
        if (!moe_reserve(&transcript->scores, (row + 1) * transcript->width))
            return false;
        struct moe_logprob *scores = moe_scores_of(transcript, row);
        *scores = (struct moe_logprob){.token = event->token, .logprob = event->logprob};
        memcpy(scores + 1, event->top, event->top_count * sizeof *scores);
        if (!waits) {
            transcript->scored++;
            tell(transcript, MOE_TOKEN_SCORED);
        }
    }
    while (waits && transcript->width && moe_parser_next_answer_token(transcript->parser, &row)) {
        memmove(moe_scores_of(transcript, transcript->scored++), moe_scores_of(transcript, row),
                transcript->width * sizeof(struct moe_logprob));
        tell(transcript, MOE_TOKEN_SCORED);
    }
    return true;
}

bool moe_transcribe_token(struct moe_transcript *transcript, const struct moe_event *event,
                          struct moe_span text, struct moe_error *error)
{
    transcript->tokens++;
    return moe_parser_feed(transcript->parser, text, error) &&
           (take(transcript, event) || moe_fail(error, "out of memory"));
}

bool moe_transcribe_end(struct moe_transcript *transcript, enum moe_finish finish,
                        const struct moe_event *stop, struct moe_error *error)
{
    if (!moe_has_its_one_call(transcript) &&
        !(moe_parser_finish(transcript->parser, finish != MOE_FINISH_STOP, error) &&
          (take(transcript, stop) || moe_fail(error, "out of memory"))))
        return false;
    end_passage(transcript);
    transcript->finish = moe_has_its_one_call(transcript) ? MOE_FINISH_STOP : finish;
    return true;
}

struct moe_ending moe_transcript_ending(const struct moe_transcript *transcript)
{
    static const struct moe_ending endings[] = {
        [MOE_FINISH_STOP] = {.run = "stop", .openai = "stop", .anthropic = "end_turn"},
        [MOE_FINISH_STOP_STRING] = {.run = "stop", .openai = "stop", .anthropic = "stop_sequence"},
        [MOE_FINISH_LENGTH] = {.run = "length",
                               .openai = "length",
                               .anthropic = "max_tokens",
                               .cut = true},
        [MOE_FINISH_CONTEXT] = {.run = "context",
                                .openai = "length",
                                .anthropic = "model_context_window_exceeded",
                                .cut = true},
    };
    enum moe_finish finish = transcript->finish;
    struct moe_ending ending = endings[finish == MOE_FINISH_CANCELLED ? MOE_FINISH_LENGTH : finish];
    if (ending.run && !ending.cut && transcript->calls > 0)
        return (struct moe_ending){
            .run = "tool_calls", .openai = "tool_calls", .anthropic = "tool_use"};
    return ending;
}

bool moe_transcript_has(const struct moe_transcript *transcript, enum moe_item_kind kind)
{
    for (size_t i = 0; i < transcript->passages.count; i++)
        if (transcript->passages.items[i].kind == kind)
            return true;
    return false;
}

json_t *moe_transcript_text(const struct moe_transcript *transcript, enum moe_item_kind kind)
{
    struct moe_bytes all = {0};
    for (size_t i = 0; i < transcript->passages.count; i++)
        if (transcript->passages.items[i].kind == kind)
            moe_bytes_add(&all, moe_bytes_span(&transcript->passages.items[i].text));
    json_t *text = all.failed ? NULL : moe_json_string(moe_bytes_span(&all));
    free(all.data);
    return text;
}

json_t *moe_transcript_calls(const struct moe_transcript *transcript)
{
    json_t *calls = json_array();
    for (size_t i = 0; i < transcript->passages.count; i++)
        if (transcript->passages.items[i].kind == MOE_ITEM_CALL)
            calls = moe_json_with(calls, moe_call_json(&transcript->passages.items[i], NULL));
    return calls;
}

json_t *moe_call_json(const struct moe_passage *call, json_t *index)
{
    return json_pack("{so* sO ss s{sO so}}", "index", index, "id", call->id, "type", "function",
                     "function", "name", call->name, "arguments",
                     moe_json_string(moe_bytes_span(&call->text)));
}

void moe_transcript_close(struct moe_transcript *transcript)
{
    moe_parser_close(transcript->parser);
    for (size_t i = 0; i < transcript->passages.count; i++) {
        free(transcript->passages.items[i].text.data);
        json_decref(transcript->passages.items[i].name);
        json_decref(transcript->passages.items[i].id);
    }
    free(transcript->passages.items);
    free(transcript->scores.items);
}
