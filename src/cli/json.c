/* What the results in JSON share. */
#include <stdlib.h>

#include "cli/cli.h"

bool cli_print_json(json_t *value, struct moe_error *error)
{
    if (!value)
        return moe_fail(error, "out of memory");
    json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
    json_decref(value);
    putchar('\n');
    return cli_flush(error);
}

json_t *cli_json_tokens(const struct moe_tokens *tokens)
{
    json_t *list = json_array();
    for (size_t i = 0; i < tokens->count; i++)
        if (json_array_append_new(list, json_integer(tokens->ids[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    return list;
}
