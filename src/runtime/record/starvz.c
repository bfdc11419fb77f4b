/* The shell command that draws a trace with StarVZ. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/record/fxt.h"

#define CONVERTER "starpu_fxt_tool"

static void write_word(FILE *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./";
    if (!word[strspn(word, plain)]) {
        fputs(word, out);
        return;
    }
    fputc('\'', out);
    for (; *word; word++)
        fputs(*word == '\'' ? "'\\''" : (char[]){*word, '\0'}, out);
    fputc('\'', out);
}

/* StarVZ needs the converter of the StarPU that wrote the trace. It lies in that StarPU's bin/, or
 * beside its library where moe-sched was installed with its own. */
static void write_converter_path(FILE *out)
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
        fputs("PATH=", out);
        write_word(out, tools);
        fputs("${PATH:+:$PATH} ", out);
    }
}

const char *moe_fxt_command(const char *folder, struct moe_arena *arena, struct moe_error *error)
{
    char *text = NULL, absolute[PATH_MAX];
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out) {
        moe_error_set(error, false, "out of memory");
        return NULL;
    }
    write_converter_path(out);
    fputs("starvz ", out);
    write_word(out, realpath(folder, absolute) ? absolute : folder);
    bool written = fclose(out) == 0 || moe_fail(error, "out of memory");
    const char *command = written ? moe_arena_text(arena, text, length, error) : NULL;
    free(text);
    return command;
}
