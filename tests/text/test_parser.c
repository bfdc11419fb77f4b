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
    {HERMES, TAGGED, CALL},
    {HERMES, "Let me look.\n\n" TAGGED "\n" TAGGED "\n", "<answer>Let me look." CALL CALL},
    {HERMES, "<think>\nhm é\n</think>\n\n" TAGGED, "<reasoning>hm é" CALL},
    {HERMES,
     "<tool_call>{\"arguments\": {\"k\": \"</tool_call>\", \"n\": 0.1}, \"name\": "
     "\"f\"}</tool_call>",
     "<call>f{\"k\": \"</tool_call>\", \"n\": 0.1}"},
    {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": \"{\\\"k\\\": \\\"v\\\"}\"}</tool_call>",
     CALL},
    {HERMES, "<tool_call>{\"name\": \"f\"}", "<call>f{}"},
    {CODER, "<tool_call>\n<function=f>\n<parameter=k>\nv\n</parameter>\n</function>\n</tool_call>",
     CALL},
    {CODER,
     "<tool_call>\n<function=f>\n<parameter=k>\n "
     "1\n\"</parameter>x\n\n</parameter>\n<parameter=n>\n1e400x\n"
     "</parameter>\n<parameter=b>\nTrue\n</parameter>\n<parameter=s>\n7\n</parameter>\n</"
     "function>\n</tool_call>",
     "<call>f{\"k\": \" 1\\n\\\"</parameter>x\\n\", \"n\": \"1e400x\", \"b\": true, \"s\": \"7\"}"},
    {CODER, UNCLOSED, "<call>f{\"k\": \"v\", \"n\": 1}"},
    {CODER, "<function=f>\n<parameter=k>\nv\n</function>\n</tool_call>\n<function=f>",
     CALL "<call>f{}"},
    {GLM,
     "<tool_call>f<arg_key>k</arg_key><arg_value>" GLM_CALL "</arg_value></tool_call>" GLM_CALL,
     "<call>f{\"k\": \"" GLM_CALL "\"}" CALL},
    {"List of tools: ", "<|tool_call_start|>[f(k='v'), f(k='it's', n=2)]<|tool_call_end|>So",
     CALL "<call>f{\"k\": \"it's\", \"n\": 2}<answer>So"},
    {"｜DSML｜",
     "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜parameter name=\"k\" "
     "string=\"true\">v</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
     CALL},
    {HERMES, "<tool_call>{'name': 'f', 'arguments': {'k': '\\ud83d\\ude00\\ud83d\\d\\U0001f600',}}",
     "<call>f{\"k\": \"\\ud83d\\ude00\\ufffd\\\\d\\ud83d\\ude00\"}"},
    {HARMONY, THOUGHT " to=functions.f<|channel|>commentary json<|message|>" KV,
     "<reasoning>hm" CALL},
    {HARMONY, " to=functions.f<|channel|>commentary json<|message|>" KV, CALL},
    {HARMONY, "<|channel|>commentary to=functions.f <|constrain|>json<|message|>" KV, CALL},
    {"<|tool_call|>", "<|tool_call|>[" OBJECT ", " OBJECT "]", CALL CALL},
    {"<|tool_call|>", "<tool_call>[" OBJECT "]", CALL},
    {"<|tool_call|>", "<tool_call>[" OBJECT "]</tool_call>", CALL},
    {"<|tool_call|>", "<|tool_call|>[" OBJECT "]\nDone.", CALL "<answer>Done."},
    {GLM,
     "<tool_call>f<arg_key>s</arg_key><arg_value>None</arg_value><arg_key>k</"
     "arg_key><arg_value>null</arg_value></tool_call>",
     "<call>f{\"s\": null, \"k\": \"null\"}"},
    {LLAMA, "{\"name\": \"f\", \"parameters\": " KV "}", CALL},
    {LLAMA, "<|python_tag|>{\"name\": \"f\", \"parameters\": " KV "}", CALL},
    {"[TOOL_CALLS][ARGS]", "Yes.[TOOL_CALLS]f[ARGS]" KV "[TOOL_CALLS]f[CALL_ID]abc[ARGS]" KV,
     "<answer>Yes." CALL CALL},
    {"[TOOL_CALLS]", "[TOOL_CALLS][" OBJECT "]", CALL},
    {GLM, "hm</think><tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value></tool_call>",
     "<reasoning>hm" CALL, .in_reasoning = true},
    {GLM,
     "<tool_call>f\n<arg_key>n</arg_key>\n<arg_value>12345678901234567890</arg_value>\n</"
     "tool_call><tool_call>f</tool_call>",
     "<call>f{\"n\": 12345678901234567890}<call>f{}"},
    {"<｜tool▁sep｜>",
     "So<｜tool▁calls▁begin｜>" DEEPSEEK_CALL DEEPSEEK_CALL "<｜tool▁calls▁end｜>",
     "<answer>So" CALL CALL},
    {"<｜tool▁sep｜>```json",
     "<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n" KV "\n```<｜tool▁call▁end｜>", CALL},
    {"<|tool_call_argument_begin|>",
     "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>" KV
     "<|tool_call_end|><|tool_calls_section_end|>",
     CALL},
    {"<|tool_call><|channel>thought",
     "<|channel>thought\nhm\n<channel|><|tool_call>call:f{k:<|\"|>v:\"<|\"|>,o:{l:[1.5,true]}}<"
     "tool_call|>",
     "<reasoning>hm<call>f{\"k\":\"v:\\\"\",\"o\":{\"l\":[1.5,true]}}"},
    {"<minimax:tool_call>",
     "<minimax:tool_call>\n<invoke name=\"f\">\n<parameter "
     "name=\"k\">v</parameter>\n</invoke>\n</minimax:tool_call>",
     CALL},
};

static const struct example reasoning[] = {
    {"", "<think>\na < b\n</think>\n\nYes, <think> is a tag.\n",
     "<reasoning>a < b<answer>Yes, <think> is a tag.\n"},
    {"", "a\n</think>\n\nb", "<reasoning>a<answer>b", .in_reasoning = true},
    {"", " a</think>", "<answer> a</think>"},
    {"", "<think>never ends </thi", "<reasoning>never ends </thi"},
    {"", " <thin", "<answer> <thin"},
    {"[THINK]", "[THINK]a[/THINK]b", "<reasoning>a<answer>b"},
    {HARMONY, THOUGHT "<|channel|>final<|message|>yes", "<reasoning>hm<answer>yes"},
    {HARMONY, "today", "<answer>today"},
    {HERMES, "<think>so " TAGGED "\n</think>", "<reasoning>so" CALL},
    {HERMES, "<think>so " TAGGED TAGGED, "<reasoning>so" CALL CALL},
    {HERMES, "<think>so " TAGGED, "<reasoning>so " TAGGED, .cut = true},
    {HERMES, "<think>so " TAGGED "But", "<reasoning>so " TAGGED "But", .stop = "But"},
    {HERMES, "<think>" TAGGED " No.</think>b", "<reasoning>" TAGGED " No.<answer>b"},
    {HERMES, "<think>a <tool_call> b " TAGGED "</think>", "<reasoning>a <tool_call> b" CALL},
};

static const struct example others[] = {
    {HERMES, TAGGED, "<answer>" TAGGED, .no_tools = true},
    {HERMES, "a <tool_call>{\"name\": \"f\", \"argu",
     "<answer>a <tool_call>{\"name\": \"f\", \"argu"},
    {HERMES, "<tool_call>oops</tool_call>" TAGGED, "<answer><tool_call>oops</tool_call>" CALL},
    {GLM, "<tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value>",
     "<answer><tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value>", .cut = true},
    {HERMES, MISNAMED, "<answer>" MISNAMED},
    {HARMONY, " to=functions.f<|channel|>commentary<|message|>{\"k", "<answer>{\"k"},
    {LLAMA, "{\"name\": \"Ann\"}", "<answer>{\"name\": \"Ann\"}"},
    {"", "é\xff€\xe2\x82", "<answer>é\xef\xbf\xbd€\xef\xbf\xbd"},
    {"", "a EN b END c", "<answer>a EN b ", .stop = "END"},
    {"", "a EN", "<answer>a EN", .stop = "END"},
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
        moe_bytes_add(seen, (struct moe_span){item->text, item->length});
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
        const struct moe_stops stops = {{moe_span_of(example->stop)}, example->stop != NULL};
        const struct moe_parser_setup setup = {&syntax, NULL, example->no_tools ? NULL : tools,
                                               &stops, example->in_reasoning};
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
        struct moe_parser *parser =
            moe_parser_open(&(struct moe_parser_setup){&syntax, NULL, tools, &no_stops}, &error);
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
