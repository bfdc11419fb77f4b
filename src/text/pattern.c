#include "text/pattern.h"

#include <stdlib.h>

static void write_alternatives(const struct moe_yaml *node, FILE *out)
{
    if (node->text)
        fprintf(out, "%s%s", ftell(out) ? "|" : "", node->text);
    moe_yaml_each (item, node)
        write_alternatives(item->value, out);
}

pcre2_code *moe_pattern_compile(const struct moe_yaml *node, uint32_t options,
                                struct moe_error *error)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out)
        write_alternatives(node, out);
    int status = PCRE2_ERROR_NOMEMORY;
    pcre2_code *code = out && fclose(out) == 0 ? pcre2_compile((PCRE2_SPTR)text, length, options,
                                                               &status, &(PCRE2_SIZE){0}, NULL)
                                               : NULL;
    free(text);
    if (!code) {
        PCRE2_UCHAR cause[200];
        pcre2_get_error_message(status, cause, sizeof cause);
        (void)moe_fail_at(error, node, "this pattern does not compile: %s", (char *)cause);
    }
    return code;
}
