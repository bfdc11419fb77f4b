#include "runtime/system/policies.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/names.h"
#include "runtime/core/scheduler.h"

#define LIBRARY_VARIABLE "STARPU_SCHED_LIB"
#define LOOKUP_FUNCTION "starpu_get_sched_lib_policy"

/* This policy holds tasks back until the whole graph is known, which helpers never let it be. */
#define UNUSABLE_POLICY "graph_test"

static struct starpu_sched_policy *find_built_in(const char *name, struct moe_error *error)
{
    struct starpu_sched_policy **policies = starpu_sched_get_predefined_policies();
    struct moe_hint hint = {.typed = name};
    if (strcmp(name, MOE_OFFLOAD_POLICY) == 0)
        return moe_scheduler_policy();
    moe_hint_offer(&hint, MOE_OFFLOAD_POLICY);
    for (; *policies; policies++) {
        if (strcmp((*policies)->policy_name, UNUSABLE_POLICY) == 0)
            continue;
        if (strcmp((*policies)->policy_name, name) == 0)
            return *policies;
        moe_hint_offer(&hint, (*policies)->policy_name);
    }
    moe_error_set(error, true, "'%.100s' is not a scheduler that can run these graphs", name);
    snprintf(hint.list, sizeof hint.list,
             "offload, lws, eager, prio, dmdas, StarPU's other policies, and those "
             "of " LIBRARY_VARIABLE);
    moe_hint_append(&hint, error);
    return NULL;
}

/* Leaves `*policy` NULL if the library has none of that name. */
static bool ask_library(const char *path, const char *name, struct starpu_sched_policy **policy,
                        struct moe_error *error)
{
    void *library = dlopen(path, RTLD_NOW);
    struct starpu_sched_policy *(*look_up)(const char *) =
        library ? dlsym(library, LOOKUP_FUNCTION) : NULL;
    if (!look_up)
        return moe_fail(error, LIBRARY_VARIABLE ": %.900s", dlerror());
    if (!(*policy = look_up(name)))
        return true;
    /* The runtime takes short cuts that rest on what these two do. */
    if (strcmp(name, "lws") == 0 || strcmp(name, MOE_OFFLOAD_POLICY) == 0)
        return moe_fail(error, "%.800s gives a policy for '%s'; choose another name for it", path,
                        name);
    return ((*policy)->policy_name && strcmp((*policy)->policy_name, name) == 0) ||
           moe_fail(error, "%.800s: its policy for '%.100s' must have that as its policy_name",
                    path, name);
}

struct starpu_sched_policy *moe_find_policy(const char *name, struct moe_error *error)
{
    const char *path = getenv(LIBRARY_VARIABLE);
    struct starpu_sched_policy *policy = NULL;
    if (path && *path && !ask_library(path, name, &policy, error))
        return NULL;
    return policy ? policy : find_built_in(name, error);
}
