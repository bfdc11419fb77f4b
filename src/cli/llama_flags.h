/* llama.cpp's flags. Each is another name for an option, or asks for what always happens, or gets a
 * hint. They are looked up before a word is read as a letter and its value, so -ngl is never -n gl.
 */
#pragma once

#include "cli/cli.h"

/* Lists are separated by spaces. */
struct cli_llama_flag {
    const char *names;
    const char *option; /* that it is another name for */
    /* Or else the values with which it is accepted; "" if it takes none. */
    const char *accepted;
    bool may_lack_value;
    const char *only_in; /* the command that accepts it, if not all do */
    const char *hint;    /* for when it is not accepted; NULL if there is nothing like it */
};

/* NULL if llama.cpp has no such flag, as far as is known here. */
const struct cli_llama_flag *cli_find_llama_flag(const char *name);

bool cli_lists(const char *list, const char *word);
