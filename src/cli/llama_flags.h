/* llama.cpp's flags. Each is another name for an option, or asks for what always happens, or gets a
 * hint. A word is looked up here before getopt reads it, so -ngl is never -n gl. */
#pragma once

#include "cli/cli.h"

/* Lists are separated by spaces. */
struct cli_llama_flag {
    const char *names;
    const char *option; /* for which the flag is another name */
    /* Without `option`: the values that are accepted; "" if the flag takes none. */
    const char *accepted;
    bool may_lack_value;
    const char *only_in; /* the command that accepts the flag, if not all do */
    const char *hint;    /* for a refusal; NULL if nothing here is like the flag */
};

/* NULL if llama.cpp has no such flag, as far as is known here. */
const struct cli_llama_flag *cli_find_llama_flag(const char *name);

bool cli_lists(const char *list, const char *word);
