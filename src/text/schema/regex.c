#include "text/schema/regex.h"

#include <stdlib.h>

#include "base/arith.h"

#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(?!0000)(\\d{4}-" DAY "|" LEAP_YEAR "-02-29)"
#define MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(\\.\\d+)?(Z|[+-]" MINUTE ")"
#define HOURS "T(\\d+H(\\d+M)?(" SECONDS ")?|\\d+M(" SECONDS ")?|" SECONDS ")"
#define SECONDS "\\d+(\\.\\d+)?S"
#define DAYS "(\\d+Y(\\d+M)?(\\d+D)?|\\d+M(\\d+D)?|\\d+D)"
#define HEX "[0-9a-fA-F]"
#define UUID(version, variant)                                                                     \
    "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}$"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 "(" OCTET "\\.){3}" OCTET
#define H16 HEX "{1,4}"
#define BEFORE(most) "((" H16 ":){0," #most "}" H16 ")?::"
#define AFTER(count) "(" H16 ":){" #count "}(" H16 ":" H16 "|" IPV4 ")"
#define IPV6                                                                                       \
    AFTER(6)                                                                                       \
    "|::" AFTER(5) "|" BEFORE(0) AFTER(4) "|" BEFORE(1) AFTER(3) "|" BEFORE(2)                     \
        AFTER(2) "|" BEFORE(3) AFTER(1) "|" BEFORE(4) AFTER(0) "|" BEFORE(5) H16 "|" BEFORE(6)
#define LABEL "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*"
#define HOST LABEL "(\\." LABEL ")*"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define URI_TEXT(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define SCHEME "[a-zA-Z][a-zA-Z0-9+.-]*:"
#define AUTHORITY "//(" URI_TEXT(":") "*@)?(\\[[0-9a-fA-F:.]+\\]|" URI_TEXT("") "*)(:\\d*)?"
#define SEGMENTS "(/" URI_TEXT(":@/") "*)?"
#define PATH(first)                                                                                \
    "(" AUTHORITY SEGMENTS "|/(" URI_TEXT(":@") "+" SEGMENTS ")?|(" first "+" SEGMENTS ")?)"
#define QUERY "(\\?" URI_TEXT(":@/?") "*)?(#" URI_TEXT(":@/?") "*)?"

/* As RFC 3339, 1123, 5321, 4122, 3986 and 6901 define them. UUIDs with a version are Pydantic's. */
static const char *const formats[][2] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(\\d+W|" DAYS "(" HOURS ")?|" HOURS ")$"},
    {"hostname", "^" HOST "$"},
    {"email", "^" ATOM "(\\." ATOM ")*@" HOST "$"},
    {"ipv4", "^" IPV4 "$"},
    {"ipv6", "^(" IPV6 ")$"},
    {"uuid", UUID(HEX, HEX)},
    {"uuid1", UUID("1", "[89abAB]")},
    {"uuid3", UUID("3", "[89abAB]")},
    {"uuid4", UUID("4", "[89abAB]")},
    {"uuid5", UUID("5", "[89abAB]")},
    {"uuid6", UUID("6", "[89abAB]")},
    {"uuid7", UUID("7", "[89abAB]")},
    {"uuid8", UUID("8", "[89abAB]")},
    {"uri", "^" SCHEME PATH(URI_TEXT(":@")) QUERY "$"},
    {"uri-reference", "^(" SCHEME PATH(URI_TEXT(":@")) "|" PATH(URI_TEXT("@")) ")" QUERY "$"},
    {"json-pointer", "^(/([^~]|~[01])*)?$"},
};

const char *moe_format_pattern(const char *name)
{
    for (int i = 0; name && i < MOE_COUNT(formats); i++)
        if (strcmp(name, formats[i][0]) == 0)
            return formats[i][1];
    return NULL;
}

#define SPACES "\\t-\\r \\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000\\ufeff"
#define NOT_SPACES                                                                                 \
    "\\x00-\\x08\\x0e-\\x1f!-\\x9f\\xa1-\\u167f\\u1681-\\u1fff\\u200b-\\u2027\\u202a-\\u202e"      \
    "\\u2030-\\u205e\\u2060-\\u2fff\\u3001-\\ufefe\\uff00-\\u{10ffff}"

/* After a class such as \w, a hyphen makes no range. */
static const struct {
    const char *text, *outside_class, *inside_class;
} rewrites[] = {
    {.text = ".", .outside_class = "[^\\n\\r\\u2028\\u2029]", .inside_class = "."},
    {.text = "\\s-", .outside_class = "[" SPACES "]-", .inside_class = SPACES "\\-"},
    {.text = "\\w-", .outside_class = "\\w-", .inside_class = "\\w\\-"},
    {.text = "\\d-", .outside_class = "\\d-", .inside_class = "\\d\\-"},
    {.text = "\\s", .outside_class = "[" SPACES "]", .inside_class = SPACES},
    {.text = "\\S", .outside_class = "[^" SPACES "]", .inside_class = NOT_SPACES},
    {.text = "\\v", .outside_class = "\\x0b", .inside_class = "\\x0b"},
    {.text = "[", .outside_class = "[", .inside_class = "\\["},
    {.text = "\\p{Letter}", .outside_class = "\\p{L}", .inside_class = "\\p{L}"},
    {.text = "\\p{Number}", .outside_class = "\\p{N}", .inside_class = "\\p{N}"},
};

/* The code unit of an escape \uXXXX at the start of `text`, or 0. */
static unsigned code_unit(struct moe_span text)
{
    char digits[5] = "";
    if (text.length >= 6 && moe_span_begins(text, moe_span_of("\\u")))
        memcpy(digits, text.text + 2, 4);
    return strtoul(digits, NULL, 16);
}

/* Returns how many bytes of `text` it has translated. */
static size_t translate_next(struct moe_span text, bool in_class, struct moe_bytes *out)
{
    for (int i = 0; i < MOE_COUNT(rewrites); i++)
        if (moe_span_begins(text, moe_span_of(rewrites[i].text))) {
            moe_put(out, "%s", in_class ? rewrites[i].inside_class : rewrites[i].outside_class);
            return strlen(rewrites[i].text);
        }
    unsigned high = code_unit(text) - 0xd800;
    unsigned low = high < 0x400 ? code_unit(moe_span_from(text, 6)) - 0xdc00 : high;
    if (low < 0x400) {
        moe_put(out, "\\u{%x}", 0x10000 + (high << 10) + low);
        return 12;
    }
    text.length = *text.text == '\\' && text.length > 1 ? 2 : 1;
    moe_bytes_add(out, text);
    return text.length;
}

size_t moe_regex_flags(struct moe_span text, char flag, bool *is_set)
{
    if (!moe_span_begins(text, moe_span_of("(?")))
        return 0;
    bool sets = true, result = *is_set;
    size_t at = 2;
    for (; at < text.length && text.text[at] && strchr("is-", text.text[at]); at++) {
        sets = sets && text.text[at] != '-';
        result = text.text[at] == flag ? sets : result;
    }
    if (at == text.length || (text.text[at] != ')' && text.text[at] != ':'))
        return 0;
    *is_set = result;
    return at + 1;
}

void moe_regex_translate(struct moe_span pattern, struct moe_bytes *translated)
{
    enum { MOST_GROUPS = 256 };         /* within each other, which is more than PCRE2 takes */
    bool dot_is_any[MOST_GROUPS] = {0}; /* by depth */
    int depth = 0;
    for (bool in_class = false; pattern.length > 0;) {
        char first = *pattern.text;
        if (!in_class && first == '(' && depth + 1 < MOST_GROUPS) {
            bool is_any = dot_is_any[depth];
            size_t flags = moe_regex_flags(pattern, 's', &is_any);
            if (flags && pattern.text[flags - 1] == ')')
                dot_is_any[depth] = is_any;
            dot_is_any[++depth] = is_any;
        }
        depth -= !in_class && first == ')' && depth > 0;
        bool is_any = !in_class && first == '.' && dot_is_any[depth];
        moe_bytes_add(translated, moe_span_of(is_any ? "[^]" : ""));
        pattern =
            moe_span_from(pattern, is_any ? 1 : translate_next(pattern, in_class, translated));
        in_class = in_class ? first != ']' : first == '[';
    }
}

pcre2_code *moe_regex_compile(struct moe_span pattern, struct moe_error *error)
{
    const uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS |
                             PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C |
                             PCRE2_AUTO_CALLOUT;
    struct moe_bytes text = {0};
    moe_regex_translate(pattern, &text);
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    int status = PCRE2_ERROR_NOMEMORY;
    pcre2_code *code = NULL;
    if (context && !text.failed) {
        pcre2_set_compile_extra_options(context,
                                        PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
        code = pcre2_compile((PCRE2_SPTR)moe_bytes_span(&text).text, text.length, options, &status,
                             &(PCRE2_SIZE){0}, context);
    }
    pcre2_compile_context_free(context);
    free(text.data);
    if (!code) {
        PCRE2_UCHAR cause[200];
        pcre2_get_error_message(status, cause, sizeof cause);
        moe_error_set(error, status != PCRE2_ERROR_NOMEMORY, "a pattern does not compile: %s",
                      (char *)cause);
    }
    return code;
}

struct search {
    struct moe_budget *budget;
    struct moe_error *error;
};

/* PCRE2 calls this before each item of a pattern. */
static int check_budget(pcre2_callout_block *block, void *argument)
{
    const struct search *search = argument;
    (void)block;
    return moe_budget_check(search->budget, search->error) ? 0 : PCRE2_ERROR_CALLOUT;
}

/* Backtracking can take exponential time, so it has a limit. PCRE2's other matcher takes polynomial
 * time, but knows no back references. The limit starts afresh at each offset in the text, so only
 * the budget bounds a whole search. */
enum moe_search moe_regex_search(const pcre2_code *code, struct moe_span text,
                                 struct moe_budget *budget, struct moe_error *error)
{
    enum { MOST_BACKTRACKS = 1000000, MOST_HEAP_KIB = 32 << 10 };
    enum { WORKSPACE = 6000, MOST_DFA_BYTES = 4096 }; /* of the other matcher */
    if (budget && !moe_budget_check(budget, error))
        return MOE_OUT_OF_BUDGET;
    struct search search = {.budget = budget, .error = error};
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    int status = PCRE2_ERROR_NOMEMORY, workspace[WORKSPACE];
    if (match && limits) {
        pcre2_set_match_limit(limits, MOST_BACKTRACKS);
        pcre2_set_callout(limits, budget ? check_budget : NULL, &search);
        pcre2_set_heap_limit(limits, MOST_HEAP_KIB);
        status = pcre2_match(code, (PCRE2_SPTR)text.text, text.length, 0, 0, match, limits);
        if (status < PCRE2_ERROR_NOMATCH && status != PCRE2_ERROR_CALLOUT &&
            text.length <= MOST_DFA_BYTES)
            status = pcre2_dfa_match(code, (PCRE2_SPTR)text.text, text.length, 0,
                                     PCRE2_DFA_SHORTEST, match, limits, workspace, WORKSPACE);
    }
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    if (status == PCRE2_ERROR_CALLOUT)
        return MOE_OUT_OF_BUDGET;
    return status >= 0 ? MOE_FOUND : status == PCRE2_ERROR_NOMATCH ? MOE_NOT_FOUND : MOE_GAVE_UP;
}
