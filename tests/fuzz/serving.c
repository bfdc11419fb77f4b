/* libFuzzer's targets for what a server reads: requests, and its model's replies. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "server/protocol.h"
#include "tests/fuzz/targets.h"
#include "text/chat/parser.h"
#include "text/grammar/value_grammar.h"

static struct moe_error error;

static void require(bool holds)
{
    if (!holds)
        abort();
}

static void translate(const struct server_protocol *protocol, const char *text, size_t length)
{
    static struct server_service service;
    if (!service.items.texts) {
        json_t *item = json_pack("{ss ss ss}", "id", "msg_0", "role", "assistant", "content", "a");
        server_items_put(&service.items, 0, item);
        json_decref(item);
    }
    struct server_request request = {.service = &service};
    const struct server_failure *failure = &request.failure;
    if ((request.body =
             server_parse(&request, (struct moe_span){.text = text, .length = length}))) {
        server_request_begin(&request);
        protocol->read(&request);
    }
    require(failure->status == 0 || failure->status == SERVER_BAD_REQUEST);
    json_t *answer = failure->status ? protocol->error(failure) : json_deep_copy(request.messages);
    struct moe_bytes written = {0};
    moe_json_write(&written, answer);
    json_t *read_back = moe_json_parse(moe_bytes_span(&written), 0, NULL);
    require(json_equal(answer, read_back));
    free(written.data);
    json_decref(read_back);
    if (!failure->status && request.schema)
        json_decref(moe_value_grammar(request.schema, &(struct moe_value_style){0},
                                      &(struct moe_budget){.work = "to compile", .seconds = 10},
                                      &error));
    json_decref(answer);
    json_decref(request.kept);
}

/* In every protocol, it must become a request or a refusal that can be sent. */
void try_request(const uint8_t *data, size_t size)
{
    const struct server_protocol *const protocols[] = {&server_chat, &server_completions,
                                                       &server_responses, &server_messages};
    for (int i = 0; i < MOE_COUNT(protocols); i++)
        translate(protocols[i], (const char *)data, size);
}

static void take_items(struct moe_parser *parser, struct moe_bytes *seen, int *last_kind)
{
    for (const struct moe_item *item; (item = moe_parser_next(parser));) {
        json_t *text = json_stringn(item->text, item->length);
        require(text != NULL); /* it is UTF-8 */
        json_decref(text);
        if ((int)item->kind != *last_kind || item->kind == MOE_ITEM_CALL)
            moe_bytes_add(
                seen, (struct moe_span){.text = (char[]){'\xff', (char)item->kind}, .length = 2});
        moe_bytes_add(seen, moe_span_of(item->name));
        moe_bytes_add(seen, (struct moe_span){.text = item->text, .length = item->length});
        *last_kind = (int)item->kind;
    }
}

static struct moe_bytes parse(const struct moe_parser_setup *setup, struct moe_span reply,
                              size_t step, bool cut)
{
    struct moe_parser *parser = moe_parser_open(setup, &error);
    require(parser != NULL);
    struct moe_bytes seen = {0};
    int last_kind = -1;
    for (size_t at = 0; at < reply.length; at += step) {
        size_t length = reply.length - at < step ? reply.length - at : step;
        require(moe_parser_feed(
            parser, (struct moe_span){.text = reply.text + at, .length = length}, &error));
        take_items(parser, &seen, &last_kind);
    }
    require(moe_parser_finish(parser, cut, &error));
    take_items(parser, &seen, &last_kind);
    moe_parser_close(parser);
    return seen;
}

static void add_when(struct moe_bytes *template, const struct moe_yaml *entry)
{
    moe_yaml_each (item, moe_yaml_get(entry, "when"))
        moe_bytes_add(template, moe_span_of(item->value->text));
}

/* The low five bits choose an entry of replies.yaml's calls, or its channels after those. The rest
 * choose its reasoning. */
static const struct moe_syntax *syntax_of(uint8_t choice)
{
    static struct moe_syntax syntaxes[256];
    static struct moe_arena arena;
    if (syntaxes[choice].end_of_turn)
        return &syntaxes[choice];
    const struct moe_yaml *table = moe_yaml_load("data/replies.yaml", &arena, &error),
                          *calls = moe_yaml_nth(moe_yaml_get(table, "calls"), choice % 32);
    struct moe_bytes source = {0};
    add_when(&source, calls ? calls : moe_yaml_nth(moe_yaml_get(table, "channels"), 0));
    add_when(&source, moe_yaml_nth(moe_yaml_get(table, "reasoning"), choice / 32));
    const struct moe_template template = {.source = moe_bytes_span(&source)};
    require(moe_syntax_find(&syntaxes[choice], &template, &arena, &error));
    free(source.data);
    return &syntaxes[choice];
}

/* The first byte chooses a syntax, and the second how the reply begins, ends and is split. A stream
 * must give what the whole does. */
void try_reply(const uint8_t *data, size_t size)
{
    static json_t *tools;
    if (size < 2)
        return;
    if (!tools)
        tools = json_pack("[{s{ss s{s{s{ss} s{s[ss]}} s{s{ss}}}}}]", "function", "name", "f",
                          "parameters", "properties", "k", "type", "string", "n", "type", "number",
                          "array", "patternProperties", "^x", "$ref", "#/properties/n");
    const struct moe_stops stops = {.strings = {moe_span_of("END")}, .count = 1};
    const struct moe_parser_setup setup = {.syntax = syntax_of(data[0]),
                                           .vocab = NULL,
                                           .tools = tools,
                                           .stops = &stops,
                                           .in_reasoning = data[1] % 2};
    bool cut = data[1] / 2 % 2;
    const struct moe_span reply = {.text = (const char *)data + 2, .length = size - 2};
    struct moe_bytes whole = parse(&setup, reply, size, cut),
                     streamed = parse(&setup, reply, 1 + data[1] / 32, cut);
    require(whole.length == streamed.length &&
            (!whole.length || !memcmp(whole.data, streamed.data, whole.length)));
    free(whole.data);
    free(streamed.data);
}
