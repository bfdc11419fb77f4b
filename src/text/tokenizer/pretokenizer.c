#include "text/tokenizer/pretokenizer.h"

#include <stdlib.h>
#include <string.h>
#include <uninorm.h>

#include "base/arith.h"
#include "base/data.h"
#include "base/span.h"
#include "text/pattern.h"

static bool is_true(const struct moe_yaml *node)
{
    return node && strcmp(node->text, "true") == 0;
}

static bool read_entry(struct moe_pretokenizer *pretokenizer, const struct moe_yaml *entry,
                       const char *name, struct moe_error *error)
{
    const struct moe_yaml *names, *patterns, *whole_words, *add_bos, *nfc;
    const struct moe_yaml_field fields[] = {
        {.key = "names", .value = &names, .type = MOE_YAML_LIST, .required = true},
        {.key = "patterns", .value = &patterns, .type = MOE_YAML_LIST, .required = true},
        {.key = "whole_words", .value = &whole_words},
        {.key = "add_bos", .value = &add_bos},
        {.key = "nfc", .value = &nfc, .type = MOE_YAML_LIST},
    };
    if (!moe_yaml_fields(entry, "a pre-tokenizer", fields, MOE_COUNT(fields), error))
        return false;
    if (patterns->count > MOE_MAX_PATTERNS)
        return moe_fail_at(error, patterns, "there may be %d patterns", MOE_MAX_PATTERNS);
    pretokenizer->whole_words = is_true(whole_words);
    pretokenizer->add_bos = is_true(add_bos);
    pretokenizer->nfc = moe_yaml_holds(nfc, moe_span_of(name));
    moe_yaml_each (item, patterns) {
        pcre2_code *code = moe_pattern_compile(item->value, PCRE2_UTF | PCRE2_UCP, error);
        if (!code)
            return false;
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
        pretokenizer->patterns[pretokenizer->count++] = code;
    }
    return true;
}

static const struct moe_yaml *find_entry(const struct moe_yaml *table, const char *name,
                                         struct moe_error *error)
{
    moe_yaml_each (item, table)
        if (moe_yaml_holds(moe_yaml_get(item->value, "names"), moe_span_of(name)))
            return item->value;
    moe_error_set(error, false, "pre-tokenizer '%.40s' is not supported; %s lists those that are",
                  name, table->file);
    return NULL;
}

bool moe_pretokenizer_init(struct moe_pretokenizer *pretokenizer, const char *name,
                           struct moe_error *error)
{
    *pretokenizer = (struct moe_pretokenizer){0};
    struct moe_arena arena = {0};
    const char *path = moe_data_path("data/pretokenizers.yaml", &arena, error);
    const struct moe_yaml *table = path ? moe_yaml_load(path, &arena, error) : NULL;
    const struct moe_yaml *entry = table ? find_entry(table, name, error) : NULL;
    bool ok = entry && read_entry(pretokenizer, entry, name, error);
    moe_arena_free(&arena);
    return ok;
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

/* NFC changes nothing below U+0300, which is where UTF-8's lead bytes reach 0xcc. */
static bool may_change_in_nfc(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if ((uint8_t)text[i] >= 0xcc)
            return true;
    return false;
}

/* `text` must be UTF-8. */
static bool normalize_and_cut(const struct pretokenizing *work, const char *text, size_t length)
{
    if (!work->pretokenizer->nfc || !may_change_in_nfc(text, length))
        return cut(work, 0, text, length);
    size_t normal_length = 0;
    uint8_t *normal =
        u8_normalize(UNINORM_NFC, (const uint8_t *)text, length, NULL, &normal_length);
    bool ok = normal ? cut(work, 0, (const char *)normal, normal_length)
                     : moe_fail(work->error, "out of memory");
    free(normal);
    return ok;
}

bool moe_pretokenize(const struct moe_pretokenizer *pretokenizer, struct moe_span text,
                     moe_word_fn *on_word, void *user, struct moe_error *error)
{
    struct pretokenizing work = {.pretokenizer = pretokenizer,
                                 .match = pcre2_match_data_create(1, NULL),
                                 .on_word = on_word,
                                 .user = user,
                                 .error = error};
    bool ok = work.match || moe_fail(error, "out of memory");
    size_t start = 0;
    for (size_t at = 0; ok && at < text.length;) {
        int length = moe_utf8_length(text.text + at, text.length - at);
        if (length <= 0) {
            ok = normalize_and_cut(&work, text.text + start, at - start) &&
                 on_word(user, text.text + at, 1);
            start = at + 1;
        }
        at += moe_max(length, 1);
    }
    ok = ok && normalize_and_cut(&work, text.text + start, text.length - start);
    pcre2_match_data_free(work.match);
    return ok;
}
