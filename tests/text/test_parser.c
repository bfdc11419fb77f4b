/* Each family's replies, whole, cut in two at every byte, and a byte at a time. */
#include "tests/support/testing.h"
#include "text/chat/parser.h"

struct example {
    const char *template; /* as much of one as shows its family */
    const char *reply;
    const char *expected; /* each item as <kind>text, with neighbours of a kind joined */
    const char *stop;
    bool in_reasoning, no_tools, cut;
};

#define TOOLS                                                                                      \
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {"                         \
    "\"k\": {\"type\": \"string\"}, \"n\": {\"type\": \"number\"}, \"b\": {\"type\": "             \
    "\"boolean\"},"                                                                                \
    "\"s\": {\"anyOf\": [{\"type\": \"null\"}, {\"type\": \"string\"}]}}}}}]"
#define KV "{\"k\": \"v\"}"
#define CALL "<call>f" KV
#define OBJECT "{\"name\": \"f\", \"arguments\": " KV "}"
#define HERMES "<tool_call>"
#define TAGGED "<tool_call>\n" OBJECT "\n</tool_call>"
#define CODER "<tool_call><function="
#define GLM "<tool_call><arg_key>"
#define HARMONY "<|channel|><|message|>"
#define THOUGHT "<|channel|>analysis<|message|>hm<|end|><|start|>assistant"
#define LLAMA "<|start_header_id|>\"parameters\": "
#define MISNAMED "<tool_call>{\"name\": \"f\", \"args\": " KV "}</tool_call>"
#define UNCLOSED                                                                                   \
    "<tool_call><function=f><parameter=k>v<parameter=n>1</parameter></function></tool_call>"
#define GLM_CALL "<tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value></tool_call>"
#define DEEPSEEK_CALL "<｜tool▁call▁begin｜>f<｜tool▁sep｜>" KV "<｜tool▁call▁end｜>"

static const struct example calls[] = {
    {.template = HERMES, .reply = TAGGED, .expected = CALL},
    {.template = HERMES,
     .reply = "Let me look.\n\n" TAGGED "\n" TAGGED "\n",
     .expected = "<answer>Let me look." CALL CALL},
    {.template = HERMES,
     .reply = "<think>\nhm é\n</think>\n\n" TAGGED,
     .expected = "<reasoning>hm é" CALL},
    {.template = HERMES,
     .reply = "<tool_call>{\"arguments\": {\"k\": \"</tool_call>\", \"n\": 0.1}, \"name\": "
              "\"f\"}</tool_call>",
     .expected = "<call>f{\"k\": \"</tool_call>\", \"n\": 0.1}"},
    {.template = HERMES,
     .reply = "<tool_call>{\"name\": \"f\", \"arguments\": \"{\\\"k\\\": \\\"v\\\"}\"}</tool_call>",
     .expected = CALL},
    {.template = HERMES, .reply = "<tool_call>{\"name\": \"f\"}", .expected = "<call>f{}"},
    {.template = CODER,
     .reply =
         "<tool_call>\n<function=f>\n<parameter=k>\nv\n</parameter>\n</function>\n</tool_call>",
     .expected = CALL},
    {.template = CODER,
     .reply = "<tool_call>\n<function=f>\n<parameter=k>\n "
              "1\n\"</parameter>x\n\n</parameter>\n<parameter=n>\n1e400x\n"
              "</parameter>\n<parameter=b>\nTrue\n</parameter>\n<parameter=s>\n7\n</parameter>\n</"
              "function>\n</tool_call>",
     .expected = "<call>f{\"k\": \" 1\\n\\\"</parameter>x\\n\", \"n\": \"1e400x\", \"b\": true, "
                 "\"s\": \"7\"}"},
    {.template = CODER, .reply = UNCLOSED, .expected = "<call>f{\"k\": \"v\", \"n\": 1}"},
    {.template = CODER,
     .reply = "<function=f>\n<parameter=k>\nv\n</function>\n</tool_call>\n<function=f>",
     .expected = CALL "<call>f{}"},
    {.template = GLM,
     .reply =
         "<tool_call>f<arg_key>k</arg_key><arg_value>" GLM_CALL "</arg_value></tool_call>" GLM_CALL,
     .expected = "<call>f{\"k\": \"" GLM_CALL "\"}" CALL},
    {.template = "List of tools: ",
     .reply = "<|tool_call_start|>[f(k='v'), f(k='it's', n=2)]<|tool_call_end|>So",
     .expected = CALL "<call>f{\"k\": \"it's\", \"n\": 2}<answer>So"},
    {.template = "｜DSML｜",
     .reply = "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜parameter name=\"k\" "
              "string=\"true\">v</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
     .expected = CALL},
    {.template = HERMES,
     .reply =
         "<tool_call>{'name': 'f', 'arguments': {'k': '\\ud83d\\ude00\\ud83d\\d\\U0001f600',}}",
     .expected = "<call>f{\"k\": \"\\ud83d\\ude00\\ufffd\\\\d\\ud83d\\ude00\"}"},
    {.template = HARMONY,
     .reply = THOUGHT " to=functions.f<|channel|>commentary json<|message|>" KV,
     .expected = "<reasoning>hm" CALL},
    {.template = HARMONY,
     .reply = " to=functions.f<|channel|>commentary json<|message|>" KV,
     .expected = CALL},
    {.template = HARMONY,
     .reply = "<|channel|>commentary to=functions.f <|constrain|>json<|message|>" KV,
     .expected = CALL},
    {.template = "<|tool_call|>",
     .reply = "<|tool_call|>[" OBJECT ", " OBJECT "]",
     .expected = CALL CALL},
    {.template = "<|tool_call|>", .reply = "<tool_call>[" OBJECT "]", .expected = CALL},
    {.template = "<|tool_call|>", .reply = "<tool_call>[" OBJECT "]</tool_call>", .expected = CALL},
    {.template = "<|tool_call|>",
     .reply = "<|tool_call|>[" OBJECT "]\nDone.",
     .expected = CALL "<answer>Done."},
    {.template = GLM,
     .reply = "<tool_call>f<arg_key>s</arg_key><arg_value>None</arg_value><arg_key>k</"
              "arg_key><arg_value>null</arg_value></tool_call>",
     .expected = "<call>f{\"s\": null, \"k\": \"null\"}"},
    {.template = LLAMA, .reply = "{\"name\": \"f\", \"parameters\": " KV "}", .expected = CALL},
    {.template = LLAMA,
     .reply = "<|python_tag|>{\"name\": \"f\", \"parameters\": " KV "}",
     .expected = CALL},
    {.template = "[TOOL_CALLS][ARGS]",
     .reply = "Yes.[TOOL_CALLS]f[ARGS]" KV "[TOOL_CALLS]f[CALL_ID]abc[ARGS]" KV,
     .expected = "<answer>Yes." CALL CALL},
    {.template = "[TOOL_CALLS]", .reply = "[TOOL_CALLS][" OBJECT "]", .expected = CALL},
    {.template = GLM,
     .reply = "hm</think><tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value></tool_call>",
     .expected = "<reasoning>hm" CALL,
     .in_reasoning = true},
    {.template = GLM,
     .reply = "<tool_call>f\n<arg_key>n</arg_key>\n<arg_value>12345678901234567890</arg_value>\n</"
              "tool_call><tool_call>f</tool_call>",
     .expected = "<call>f{\"n\": 12345678901234567890}<call>f{}"},
    {.template = "<｜tool▁sep｜>",
     .reply = "So<｜tool▁calls▁begin｜>" DEEPSEEK_CALL DEEPSEEK_CALL "<｜tool▁calls▁end｜>",
     .expected = "<answer>So" CALL CALL},
    {.template = "<｜tool▁sep｜>```json",
     .reply =
         "<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n" KV "\n```<｜tool▁call▁end｜>",
     .expected = CALL},
    {.template = "<|tool_call_argument_begin|>",
     .reply = "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_"
              "begin|>" KV "<|tool_call_end|><|tool_calls_section_end|>",
     .expected = CALL},
    {.template = "<|tool_call><|channel>thought",
     .reply =
         "<|channel>thought\nhm\n<channel|><|tool_call>call:f{k:<|\"|>v:\"<|\"|>,o:{l:[1.5,true]}}<"
         "tool_call|>",
     .expected = "<reasoning>hm<call>f{\"k\":\"v:\\\"\",\"o\":{\"l\":[1.5,true]}}"},
    {.template = "<minimax:tool_call>",
     .reply = "<minimax:tool_call>\n<invoke name=\"f\">\n<parameter "
              "name=\"k\">v</parameter>\n</invoke>\n</minimax:tool_call>",
     .expected = CALL},
};

static const struct example reasoning[] = {
    {.template = "",
     .reply = "<think>\na < b\n</think>\n\nYes, <think> is a tag.\n",
     .expected = "<reasoning>a < b<answer>Yes, <think> is a tag.\n"},
    {.template = "",
     .reply = "a\n</think>\n\nb",
     .expected = "<reasoning>a<answer>b",
     .in_reasoning = true},
    {.template = "", .reply = " a</think>", .expected = "<answer> a</think>"},
    {.template = "", .reply = "<think>never ends </thi", .expected = "<reasoning>never ends </thi"},
    {.template = "", .reply = " <thin", .expected = "<answer> <thin"},
    {.template = "[THINK]", .reply = "[THINK]a[/THINK]b", .expected = "<reasoning>a<answer>b"},
    {.template = HARMONY,
     .reply = THOUGHT "<|channel|>final<|message|>yes",
     .expected = "<reasoning>hm<answer>yes"},
    {.template = HARMONY, .reply = "today", .expected = "<answer>today"},
    {.template = HERMES,
     .reply = "<think>so " TAGGED "\n</think>",
     .expected = "<reasoning>so" CALL},
    {.template = HERMES,
     .reply = "<think>so " TAGGED TAGGED,
     .expected = "<reasoning>so" CALL CALL},
    {.template = HERMES,
     .reply = "<think>so " TAGGED,
     .expected = "<reasoning>so " TAGGED,
     .cut = true},
    {.template = HERMES,
     .reply = "<think>so " TAGGED "But",
     .expected = "<reasoning>so " TAGGED "But",
     .stop = "But"},
    {.template = HERMES,
     .reply = "<think>" TAGGED " No.</think>b",
     .expected = "<reasoning>" TAGGED " No.<answer>b"},
    {.template = HERMES,
     .reply = "<think>a <tool_call> b " TAGGED "</think>",
     .expected = "<reasoning>a <tool_call> b" CALL},
};

static const struct example others[] = {
    {.template = HERMES, .reply = TAGGED, .expected = "<answer>" TAGGED, .no_tools = true},
    {.template = HERMES,
     .reply = "a <tool_call>{\"name\": \"f\", \"argu",
     .expected = "<answer>a <tool_call>{\"name\": \"f\", \"argu"},
    {.template = HERMES,
     .reply = "<tool_call>oops</tool_call>" TAGGED,
     .expected = "<answer><tool_call>oops</tool_call>" CALL},
    {.template = GLM,
     .reply = "<tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value>",
     .expected = "<answer><tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value>",
     .cut = true},
    {.template = HERMES, .reply = MISNAMED, .expected = "<answer>" MISNAMED},
    {.template = HARMONY,
     .reply = " to=functions.f<|channel|>commentary<|message|>{\"k",
     .expected = "<answer>{\"k"},
    {.template = LLAMA, .reply = "{\"name\": \"Ann\"}", .expected = "<answer>{\"name\": \"Ann\"}"},
    {.template = "", .reply = "é\xff€\xe2\x82", .expected = "<answer>é\xef\xbf\xbd€\xef\xbf\xbd"},
    {.template = "", .reply = "a EN b END c", .expected = "<answer>a EN b ", .stop = "END"},
    {.template = "", .reply = "a EN", .expected = "<answer>a EN", .stop = "END"},
};

static void take_items(struct moe_parser *parser, struct moe_bytes *seen, int *last_kind)
{
    static const char *const marks[] = {"<answer>", "<reasoning>", "<call>"};
    for (const struct moe_item *item; (item = moe_parser_next(parser));) {
        assert_true(item->length > 0 && moe_utf8_length(item->text, item->length) > 0);
        assert_true(item->kind != MOE_ITEM_CALL || strlen(item->id) > 0);
        if ((int)item->kind != *last_kind || item->kind == MOE_ITEM_CALL)
            moe_bytes_add(seen, moe_span_of(marks[item->kind]));
        moe_bytes_add(seen, moe_span_of(item->name));
        moe_bytes_add(seen, (struct moe_span){.text = item->text, .length = item->length});
        *last_kind = (int)item->kind;
    }
}

/* Feeds `first` bytes, and then `step` at a time. */
static void check_cut(const struct example *example, const struct moe_parser_setup *setup,
                      size_t first, size_t step)
{
    struct moe_error error;
    struct moe_parser *parser = moe_parser_open(setup, &error);
    assert_ok(parser, error);
    struct moe_bytes seen = {0};
    int last_kind = -1;
    for (const char *at = example->reply; *at; at += strnlen(at, first), first = step) {
        assert_ok(moe_parser_feed(parser, (struct moe_span){at, strnlen(at, first)}, &error),
                  error);
        take_items(parser, &seen, &last_kind);
    }
    assert_ok(moe_parser_finish(parser, example->cut, &error), error);
    take_items(parser, &seen, &last_kind);
    assert_string_equal(moe_bytes_span(&seen).text, example->expected);
    free(seen.data);
    moe_parser_close(parser);
}

static void check_all(const struct example *examples, int count)
{
    json_t *tools = json_loads(TOOLS, 0, NULL);
    assert_non_null(tools);
    for (const struct example *example = examples; example < examples + count; example++) {
        struct moe_arena arena = {0};
        struct moe_error error;
        struct moe_syntax syntax;
        const struct moe_template template = {.source = moe_span_of(example->template)};
        assert_ok(moe_syntax_find(&syntax, &template, &arena, &error), error);
        const struct moe_stops stops = {.strings = {moe_span_of(example->stop)},
                                        .count = example->stop != NULL};
        const struct moe_parser_setup setup = {.syntax = &syntax,
                                               .vocab = NULL,
                                               .tools = example->no_tools ? NULL : tools,
                                               .stops = &stops,
                                               .in_reasoning = example->in_reasoning};
        size_t length = strlen(example->reply);
        for (size_t cut = 0; cut < length; cut++)
            check_cut(example, &setup, cut, length);
        check_cut(example, &setup, 1, 1);
        moe_arena_free(&arena);
    }
    json_decref(tools);
}

TEST(each_syntax_of_calls_parses_however_it_is_cut)
{
    check_all(calls, MOE_COUNT(calls));
}

TEST(reasoning_is_apart_however_it_is_cut)
{
    check_all(reasoning, MOE_COUNT(reasoning));
}

TEST(what_is_no_call_stays_text_however_it_is_cut)
{
    check_all(others, MOE_COUNT(others));
}

/* Each of these would take minutes if the text were read again for each of its pieces. */
TEST(long_replies_are_not_read_over_and_over)
{
    enum { PIECES = 40000 };
    static const struct moe_stops no_stops;
    static const char *const replies[][3] = {
        {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": {\"k\": \"", "</tool_call>"},
        {HERMES, "<think>", TAGGED " or "},
        {HERMES, "", "<tool_call> "},
        {HERMES, "", "        "},
        {GLM, "", GLM_CALL},
        {GLM, "", "<think><tool_call>f<arg_key>k</arg_key><arg_value></think>"},
        {CODER, "<function=f>", "<parameter=k>\n"},
        {HARMONY, "", "<|channel|>to"},
    };
    json_t *tools = json_loads(TOOLS, 0, NULL);
    for (int i = 0; i < MOE_COUNT(replies); i++) {
        struct moe_arena arena = {0};
        struct moe_error error;
        struct moe_syntax syntax;
        const struct moe_template template = {.source = moe_span_of(replies[i][0])};
        assert_ok(moe_syntax_find(&syntax, &template, &arena, &error), error);
        struct moe_parser *parser = moe_parser_open(
            &(struct moe_parser_setup){
                .syntax = &syntax, .vocab = NULL, .tools = tools, .stops = &no_stops},
            &error);
        assert_ok(parser, error);
        for (int n = 0; n < PIECES; n++)
            assert_ok(moe_parser_feed(parser, moe_span_of(replies[i][n ? 2 : 1]), &error), error);
        assert_ok(moe_parser_finish(parser, false, &error), error);
        moe_parser_close(parser);
        moe_arena_free(&arena);
    }
    json_decref(tools);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_syntax_of_calls_parses_however_it_is_cut),
        cmocka_unit_test(reasoning_is_apart_however_it_is_cut),
        cmocka_unit_test(what_is_no_call_stays_text_however_it_is_cut),
        cmocka_unit_test(long_replies_are_not_read_over_and_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
