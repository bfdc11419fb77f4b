#include "base/data.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/names.h"

#define EXTENSION ".yaml"

/* The shared library, if this code is in one, or else the program. */
static char own_file[PATH_MAX];

/* A library's path may be relative, and holds only until the program changes its folder. */
__attribute__((constructor)) static void find_own_file(void)
{
    Dl_info own;
    bool shared = dladdr(EXTENSION, &own) && strstr(own.dli_fname, "libmoesched.so");
    if (!realpath(shared ? own.dli_fname : "/proc/self/exe", own_file))
        *own_file = '\0';
}

/* Relative to that file first, so that a build folder and a moved prefix both work. */
static const char *data_root(struct moe_arena *arena, struct moe_error *error)
{
    static const char *const folders[] = {"share", "../share/moe-sched"};
    char candidate[2 * PATH_MAX], root[PATH_MAX];
    const char *slash = strrchr(own_file, '/');
    for (int i = 0; slash && i < MOE_COUNT(folders); i++) {
        snprintf(candidate, sizeof candidate, "%.*s/%s/graphs", (int)(slash - own_file), own_file,
                 folders[i]);
        if (realpath(candidate, root))
            return moe_arena_text(arena, root, strrchr(root, '/') - root, error);
    }
    return MOE_DATA_FOLDER;
}

static int is_yaml(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');
    return dot && strcmp(dot, EXTENSION) == 0;
}

/* Looks for `hint->typed` among a folder's files, and offers the others to the hint.
 * Returns false only on an error; `*path` stays NULL if there is no such file. */
static bool search_in(const char *folder, struct moe_hint *hint, const char **path,
                      struct moe_arena *arena, struct moe_error *error)
{
    if (!folder)
        return false;
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_yaml, alphasort);
    bool ok = true;
    for (int i = 0; i < count; i++) {
        char *name = entries[i]->d_name;
        bool found = strcmp(name, hint->typed) == 0;
        name[strlen(name) - strlen(EXTENSION)] = '\0';
        if (found || strcmp(name, hint->typed) == 0)
            ok = (*path = moe_arena_format(arena, error, "%s/%s" EXTENSION, folder, name)) != NULL;
        moe_hint_offer(hint, name);
        free(entries[i]);
    }
    free((void *)entries);
    return ok;
}

/* As search_in, in the user's own folders of graphs and then among the installed files. */
static bool search(const char *folder, struct moe_hint *hint, const char **path,
                   struct moe_arena *arena, struct moe_error *error)
{
    const char *list = strcmp(folder, "graphs") == 0 ? getenv("MOE_SCHED_GRAPH_PATH") : NULL;
    for (size_t length; list && *list && !*path; list += length + (list[length] == ':')) {
        length = strcspn(list, ":");
        if (length &&
            !search_in(moe_arena_text(arena, list, length, error), hint, path, arena, error))
            return false;
    }
    const char *root = data_root(arena, error);
    return *path || (root && search_in(moe_arena_format(arena, error, "%s/%s", root, folder), hint,
                                       path, arena, error));
}

const char *moe_data_find(const char *folder, const char *name, struct moe_arena *arena,
                          struct moe_error *error)
{
    if (!name) {
        moe_error_set(error, true, "one of the %s must be named", basename(folder));
        return NULL;
    }
    if (strchr(name, '/') || access(name, F_OK) == 0)
        return name;
    struct moe_hint hint = {.typed = name};
    const char *path = NULL;
    if (search(folder, &hint, &path, arena, error) && !path)
        moe_error_set(error, false, "%.200s: no such file; the installed %s are %s", name,
                      basename(folder), hint.offered ? hint.list : "missing");
    return path;
}

const char *moe_data_graph_for(const char *architecture, struct moe_arena *arena,
                               struct moe_error *error)
{
    struct moe_hint hint = {.typed = architecture};
    const char *path = NULL;
    if (search("graphs", &hint, &path, arena, error) && !path)
        moe_error_set(error, false,
                      "architecture '%.100s' is not supported; the installed graphs are %s",
                      architecture, hint.offered ? hint.list : "missing");
    return path;
}

const char *moe_data_path(const char *name, struct moe_arena *arena, struct moe_error *error)
{
    const char *root = data_root(arena, error);
    return root ? moe_arena_format(arena, error, "%s/%s", root, name) : NULL;
}
