#include "runtime/fxt.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <starpu.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONVERTER "starpu_fxt_tool"

static bool tracing;

bool moe_fxt_is_built(void)
{
#ifdef STARPU_USE_FXT
    return true;
#else
    return false;
#endif
}

void moe_fxt_begin(const char *folder)
{
    tracing = true;
    setenv("STARPU_FXT_TRACE", "1", 1);
    setenv("STARPU_FXT_PREFIX", folder, 1);
}

void moe_fxt_end(void)
{
    if (!tracing)
        return;
    tracing = false;
    unsetenv("STARPU_FXT_TRACE");
    unsetenv("STARPU_FXT_PREFIX");
}

/* StarPU has one stack of iterations for all threads. */
int moe_fxt_submit(struct starpu_task *task, int batch, int layer)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!tracing)
        return starpu_task_submit(task);
    pthread_mutex_lock(&lock);
    starpu_iteration_push(batch);
    if (layer >= 0)
        starpu_iteration_push(layer);
    int status = starpu_task_submit(task);
    if (layer >= 0)
        starpu_iteration_pop();
    starpu_iteration_pop();
    pthread_mutex_unlock(&lock);
    return status;
}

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

static void write_search_path(FILE *out, const char *variable, const char *folder)
{
    fprintf(out, "%s=", variable);
    write_word(out, folder);
    fprintf(out, "${%s:+:$%s} ", variable, variable);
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
    if (access(path, X_OK) == 0) {
        write_search_path(out, "LD_LIBRARY_PATH", libraries);
        write_search_path(out, "PATH", libraries);
        return;
    }
    snprintf(path, sizeof path, "%s/../bin/" CONVERTER, libraries);
    if (realpath(path, tools)) {
        *strrchr(tools, '/') = '\0';
        write_search_path(out, "PATH", tools);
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
    fclose(out);
    const char *command = moe_arena_text(arena, text, length, error);
    free(text);
    return command;
}
