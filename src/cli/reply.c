#include "cli/reply.h"

#include <stdlib.h>

static bool open_text(struct cli_reply_text *own)
{
    return (own->stream = open_memstream(&own->text.data, &own->text.length)) != NULL;
}

bool cli_reply_open(struct cli_reply *reply, struct moe_parser *parser, bool shown,
                    struct moe_error *error)
{
    *reply = (struct cli_reply){.parser = parser, .shown = shown, .calls = json_array()};
    return parser && ((reply->calls && open_text(&reply->answer) && open_text(&reply->reasoning)) ||
                      moe_fail(error, "out of memory"));
}

static void end_line(struct cli_reply_text *own, FILE *console)
{
    if (own->in_line)
        fputc('\n', console);
    own->in_line = false;
}

static void add_text(struct cli_reply_text *own, const struct moe_item *item, FILE *console)
{
    fwrite(item->text, 1, item->length, own->stream);
    if (!console)
        return;
    fwrite(item->text, 1, item->length, console);
    own->in_line = item->text[item->length - 1] != '\n';
}

/* It is shown as one line of JSON. In valid JSON a line break can only be spacing. */
static bool add_call(struct cli_reply *reply, const struct moe_item *item)
{
    json_t *call = json_pack("{ss ss s{ss ss%}}", "id", item->id, "type", "function", "function",
                             "name", item->name, "arguments", item->text, item->length);
    if (call && reply->shown) {
        end_line(&reply->answer, stdout);
        fputs("{\"name\": ", stdout);
        json_dumpf(json_object_get(json_object_get(call, "function"), "name"), stdout,
                   JSON_ENCODE_ANY);
        fputs(", \"arguments\": ", stdout);
        for (const char *at = item->text; at < item->text + item->length; at++)
            putchar(*at == '\n' || *at == '\r' ? ' ' : *at);
        puts("}");
    }
    return json_array_append_new(reply->calls, call) == 0;
}

static bool take_items(struct cli_reply *reply, struct moe_error *error)
{
    for (const struct moe_item *item; (item = moe_parser_next(reply->parser));) {
        if (item->kind == MOE_ITEM_REASONING) {
            add_text(&reply->reasoning, item, reply->shown ? cli_stderr : NULL);
            continue;
        }
        end_line(&reply->reasoning, cli_stderr);
        if (item->kind == MOE_ITEM_ANSWER)
            add_text(&reply->answer, item, reply->shown ? stdout : NULL);
        else if (!add_call(reply, item))
            return moe_fail(error, "out of memory");
    }
    return cli_flush(error);
}

bool cli_reply_add(struct cli_reply *reply, struct moe_span token, struct moe_error *error)
{
    return moe_parser_feed(reply->parser, token, error) && take_items(reply, error);
}

static bool is_whole(struct cli_reply_text *own)
{
    return fflush(own->stream) == 0 && !ferror(own->stream);
}

bool cli_reply_finish(struct cli_reply *reply, enum moe_finish finish, bool ok,
                      struct moe_error *error)
{
    bool cut = !ok || finish != MOE_FINISH_STOP;
    struct moe_error second;
    error = ok ? error : &second;
    bool finished = moe_parser_finish(reply->parser, cut, error) && take_items(reply, error);
    end_line(&reply->reasoning, cli_stderr);
    end_line(&reply->answer, stdout);
    bool whole = is_whole(&reply->answer) && is_whole(&reply->reasoning);
    if (ok && cut && reply->reasoning.text.length > 0 && reply->answer.text.length == 0)
        cli_note("moe-sched: the reply was cut in its reasoning, before any answer");
    return finished && (whole || moe_fail(error, "out of memory")) && cli_flush(error) && ok;
}

static void close_text(struct cli_reply_text *own)
{
    if (own->stream)
        fclose(own->stream);
    free(own->text.data);
}

void cli_reply_close(struct cli_reply *reply)
{
    moe_parser_close(reply->parser);
    close_text(&reply->answer);
    close_text(&reply->reasoning);
    json_decref(reply->calls);
}

void cli_note_cut_reply(int tokens)
{
    cli_note("moe-sched: stopped at the limit of %d token%s, which -n sets", tokens,
             cli_plural(tokens));
}
