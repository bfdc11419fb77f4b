#include "text/pretokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "base/arith.h"
#include "base/names.h"

/* The patterns that these vocabularies were trained with. */
#define CONTRACTIONS "'s|'t|'re|'ve|'m|'ll|'d"
#define SPACES "\\s+(?!\\S)|\\s+"
#define GPT2_WORDS CONTRACTIONS "| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|" SPACES
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define CL100K_WORDS(digits)                                                                       \
    "(?i:" CONTRACTIONS ")|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|"             \
    "\\s*[\\r\\n]+|" SPACES
#define QWEN2_WORDS CL100K_WORDS("\\p{N}")
#define LLAMA3_WORDS CL100K_WORDS("\\p{N}{1,3}")

/* Marks, and letters that have no case, count as both upper and lower. */
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define ENDING "(?i:" CONTRACTIONS ")?"
#define O200K_WORDS                                                                                \
    LEAD UPPER "*" LOWER "+" ENDING "|" LEAD UPPER "+" LOWER "*" ENDING                            \
               "|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|" SPACES

static const struct {
    const char *name, *patterns[MOE_MAX_PATTERNS];
    bool whole_words, add_bos;
} pretokenizers[] = {
    {"gpt-2", {GPT2_WORDS}},
    {"qwen2", {QWEN2_WORDS}},
    {"refact", {"\\p{N}", GPT2_WORDS}},
    {"smollm", {"\\p{N}", GPT2_WORDS}},
    {"gpt-4o", {O200K_WORDS}},
    {"olmo", {GPT2_WORDS}},
    {"llama-bpe", {LLAMA3_WORDS}, .whole_words = true, .add_bos = true},
    {"llama3", {LLAMA3_WORDS}, .whole_words = true, .add_bos = true},
    {"llama-v3", {LLAMA3_WORDS}, .whole_words = true, .add_bos = true},
};

static bool compile(struct moe_pretokenizer *pretokenizer, const char *const *patterns,
                    struct moe_error *error)
{
    for (int i = 0; i < MOE_MAX_PATTERNS && patterns[i]; i++) {
        int status;
        PCRE2_SIZE offset;
        pcre2_code *code = pcre2_compile((PCRE2_SPTR)patterns[i], PCRE2_ZERO_TERMINATED,
                                         PCRE2_UTF | PCRE2_UCP, &status, &offset, NULL);
        if (!code)
            return moe_fail(error, "PCRE2 cannot compile a splitter (error %d)", status);
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
        pretokenizer->patterns[pretokenizer->count++] = code;
    }
    return true;
}

bool moe_pretokenizer_init(struct moe_pretokenizer *pretokenizer, const char *name,
                           struct moe_error *error)
{
    *pretokenizer = (struct moe_pretokenizer){0};
    char list[256] = "";
    for (int i = 0; i < MOE_COUNT(pretokenizers); i++) {
        if (strcmp(name, pretokenizers[i].name) == 0) {
            pretokenizer->whole_words = pretokenizers[i].whole_words;
            pretokenizer->add_bos = pretokenizers[i].add_bos;
            return compile(pretokenizer, pretokenizers[i].patterns, error);
        }
        moe_list_add(list, sizeof list, pretokenizers[i].name);
    }
    return moe_fail(error, "splitter '%.40s' is not supported; the supported ones are %s", name,
                    list);
}

void moe_pretokenizer_free(struct moe_pretokenizer *pretokenizer)
{
    while (pretokenizer->count > 0)
        pcre2_code_free(pretokenizer->patterns[--pretokenizer->count]);
}

struct pretokenizing {
    const struct moe_pretokenizer *pretokenizer;
    pcre2_match_data *match;
    moe_word_fn *on_word;
    void *user;
    struct moe_error *error;
};

/* Both a match and the text between matches go on to the next pattern. */
static bool cut(const struct pretokenizing *work, int level, const char *text, size_t length)
{
    if (level == work->pretokenizer->count)
        return length == 0 || work->on_word(work->user, text, length);
    for (size_t at = 0; at < length;) {
        int status = pcre2_match(work->pretokenizer->patterns[level], (PCRE2_SPTR)text, length, at,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, work->match, NULL);
        if (status < 0 && status != PCRE2_ERROR_NOMATCH)
            return moe_fail(work->error, "the text cannot be split (PCRE2 error %d)", status);
        const PCRE2_SIZE *found = pcre2_get_ovector_pointer(work->match);
        size_t start = status < 0 ? length : found[0], end = status < 0 ? length : found[1];
        if (!cut(work, level + 1, text + at, start - at) ||
            !cut(work, level + 1, text + start, end - start))
            return false;
        at = end;
    }
    return true;
}

bool moe_pretokenize(const struct moe_pretokenizer *pretokenizer, struct moe_span text,
                     moe_word_fn *on_word, void *user, struct moe_error *error)
{
    struct pretokenizing work = {pretokenizer, pcre2_match_data_create(1, NULL), on_word, user,
                                 error};
    bool ok = work.match || moe_fail(error, "out of memory");
    size_t start = 0;
    for (size_t at = 0; ok && at < text.length;) {
        int length = moe_utf8_length(text.text + at, text.length - at);
        if (length <= 0) {
            ok = cut(&work, 0, text.text + start, at - start) && on_word(user, text.text + at, 1);
            start = at + 1;
        }
        at += moe_max(length, 1);
    }
    ok = ok && cut(&work, 0, text.text + start, text.length - start);
    pcre2_match_data_free(work.match);
    return ok;
}
