#include "text/pattern.h"

#include <stdlib.h>

#include "base/bytes.h"

static void write_alternatives(const struct moe_yaml *node, struct moe_bytes *out)
{
    if (node->text)
        moe_put(out, "%s%s", out->length ? "|" : "", node->text);
    moe_yaml_each (item, node)
        write_alternatives(item->value, out);
}

pcre2_code *moe_pattern_compile(const struct moe_yaml *node, uint32_t options,
                                struct moe_error *error)
{
    struct moe_bytes text = {0};
    write_alternatives(node, &text);
    int status = PCRE2_ERROR_NOMEMORY;
    pcre2_code *code = text.failed
                           ? NULL
                           : pcre2_compile((PCRE2_SPTR)moe_bytes_span(&text).text, text.length,
                                           options, &status, &(PCRE2_SIZE){0}, NULL);
    free(text.data);
    if (!code) {
        PCRE2_UCHAR cause[200];
        pcre2_get_error_message(status, cause, sizeof cause);
        (void)moe_fail_at(error, node, "this pattern does not compile: %s", (char *)cause);
    }
    return code;
}
