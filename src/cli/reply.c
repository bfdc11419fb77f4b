#include "cli/reply.h"

static void end_line(bool *in_line, FILE *console)
{
    if (*in_line)
        fputc('\n', console);
    *in_line = false;
}

static void show_text(struct moe_span text, bool *in_line, FILE *console)
{
    fwrite(text.text, 1, text.length, console);
    *in_line = text.text[text.length - 1] != '\n';
}

/* A call is shown as one line of JSON. In valid JSON a line break can only be spacing. */
static void show_call(const struct moe_passage *call)
{
    fputs("{\"name\": ", stdout);
    json_dumpf(call->name, stdout, JSON_ENCODE_ANY);
    fputs(", \"arguments\": ", stdout);
    for (const char *at = call->text.data; at < call->text.data + call->text.length; at++)
        putchar(*at == '\n' || *at == '\r' ? ' ' : *at);
    puts("}");
}

static void show(void *listener, enum moe_news news)
{
    struct cli_reply *reply = listener;
    const struct moe_passage *passage = moe_last_passage(&reply->transcript);
    if (news != MOE_PASSAGE_GROWS)
        return;
    if (passage->kind == MOE_ITEM_REASONING) {
        show_text(moe_latest_text(passage), &reply->reasoning_in_line, cli_stderr);
        return;
    }
    end_line(&reply->reasoning_in_line, cli_stderr);
    if (passage->kind == MOE_ITEM_ANSWER) {
        show_text(moe_latest_text(passage), &reply->answer_in_line, stdout);
    } else {
        end_line(&reply->answer_in_line, stdout);
        show_call(passage);
    }
}

bool cli_reply_open(struct cli_reply *reply, struct moe_parser *parser, bool shown)
{
    *reply = (struct cli_reply){
        .transcript = {.parser = parser, .tell = shown ? show : NULL, .listener = reply}};
    return parser != NULL;
}

bool cli_reply_add(struct cli_reply *reply, const struct moe_event *event, struct moe_span text,
                   struct moe_error *error)
{
    return moe_transcribe_token(&reply->transcript, event, text, error) && cli_flush(error);
}

bool cli_reply_finish(struct cli_reply *reply, enum moe_finish finish, bool ok,
                      struct moe_error *error)
{
    struct moe_transcript *transcript = &reply->transcript;
    struct moe_error second;
    error = ok ? error : &second;
    bool finished = moe_transcribe_end(transcript, ok ? finish : MOE_FINISH_CANCELLED, NULL, error);
    end_line(&reply->reasoning_in_line, cli_stderr);
    end_line(&reply->answer_in_line, stdout);
    if (ok && finish != MOE_FINISH_STOP && moe_transcript_has(transcript, MOE_ITEM_REASONING) &&
        !moe_transcript_has(transcript, MOE_ITEM_ANSWER))
        cli_note("moe-sched: the reply was cut in its reasoning, before any answer");
    return finished && cli_flush(error) && ok;
}

void cli_note_cut_reply(int tokens)
{
    cli_note("moe-sched: stopped at the limit of %d token%s, which -n sets", tokens,
             cli_plural(tokens));
}
