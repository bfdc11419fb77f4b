/* The shell command that draws a trace with StarVZ. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "runtime/record/starvz.h"

#define CONVERTER "starpu_fxt_tool"

static void write_word(struct moe_bytes *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./";
    if (!word[strspn(word, plain)]) {
        moe_put(out, "%s", word);
        return;
    }
    moe_put(out, "'");
    for (; *word; word++)
        moe_put(out, "%s", *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
    moe_put(out, "'");
}

/* StarVZ needs the converter of the StarPU that wrote the trace. The converter lies in that
 * StarPU's bin/, or beside its library where moe-sched was installed with its own. */
static void write_converter_path(struct moe_bytes *out)
{
    Dl_info library;
    char libraries[PATH_MAX], path[2 * PATH_MAX], tools[PATH_MAX];
    if (!dladdr(dlsym(RTLD_DEFAULT, "starpu_init"), &library) ||
        !realpath(library.dli_fname, libraries))
        return;
    *strrchr(libraries, '/') = '\0';
    snprintf(path, sizeof path, "%s/" CONVERTER, libraries);
    if (access(path, X_OK) != 0)
        snprintf(path, sizeof path, "%s/../bin/" CONVERTER, libraries);
    if (realpath(path, tools)) {
        *strrchr(tools, '/') = '\0';
        moe_put(out, "PATH=");
        write_word(out, tools);
        moe_put(out, "${PATH:+:$PATH} ");
    }
}

const char *moe_starvz_command(const char *folder, struct moe_arena *arena, struct moe_error *error)
{
    char absolute[PATH_MAX];
    struct moe_bytes text = {0};
    write_converter_path(&text);
    moe_put(&text, "starvz ");
    write_word(&text, realpath(folder, absolute) ? absolute : folder);
    bool written = !text.failed || moe_fail(error, "out of memory");
    const char *command = written ? moe_arena_text(arena, text.data, text.length, error) : NULL;
    free(text.data);
    return command;
}
