#include "text/schema/classes.h"

#include <stdlib.h>
#include <unistr.h>

#include "text/schema/regex.h"

/* Writes every character up to `last` as UTF-8, and returns the number of bytes. */
static size_t write_characters(char *text, uint32_t last)
{
    size_t length = 0;
    for (uint32_t code = 0; code <= last; code = code == 0xd7ff ? 0xe000 : code + 1)
        length += u8_uctomb((uint8_t *)text + length, code, 4);
    return length;
}

static uint32_t character_from(struct moe_span all, size_t at)
{
    ucs4_t character;
    u8_mbtouc(&character, (const uint8_t *)all.text + at, all.length - at);
    return character;
}

/* `code` matches a run of the class, and `all` has every character up to `last`. */
static int find_ranges(const pcre2_code *code, struct moe_span all, uint32_t last, bool inverted,
                       struct moe_characters *ranges)
{
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int count = match ? 0 : -1;
    for (size_t at = 0; count >= 0 && at < all.length;) {
        int status = pcre2_match(code, (PCRE2_SPTR)all.text, all.length, at, PCRE2_NO_UTF_CHECK,
                                 match, NULL);
        const PCRE2_SIZE none[] = {all.length, all.length},
                         *run = status >= 0 ? pcre2_get_ovector_pointer(match) : none;
        size_t start = inverted ? at : run[0], end = inverted ? run[0] : run[1];
        if (status < PCRE2_ERROR_NOMATCH || run[1] <= at || count == MOE_MOST_CLASS_RANGES)
            count = -1;
        else if (start < end)
            ranges[count++] = (struct moe_characters){
                .first = character_from(all, start),
                .last = end < all.length ? character_from(all, end) - 1 : last};
        at = run[1];
    }
    pcre2_match_data_free(match);
    return count;
}

int moe_class_ranges(const struct moe_class *class, uint32_t last,
                     struct moe_characters ranges[MOE_MOST_CLASS_RANGES])
{
    struct moe_bytes run = {0};
    moe_bytes_add(&run, moe_span_of(class->caseless ? "(?i)" : ""));
    moe_bytes_add(&run, class->text);
    moe_bytes_add(&run, moe_span_of("++"));
    pcre2_code *code =
        run.failed ? NULL : moe_regex_compile(moe_bytes_span(&run), &(struct moe_error){0});
    char *all = code ? calloc((size_t)last + 1, 4) : NULL;
    int count = all ? find_ranges(code, moe_span_at(all, write_characters(all, last)), last,
                                  class->inverted, ranges)
                    : -1;
    free(all);
    pcre2_code_free(code);
    free(run.data);
    return count;
}
