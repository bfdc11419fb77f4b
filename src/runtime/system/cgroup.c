#include "runtime/system/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

/* Number `index` on a file's first line. NaN for "max", -1 or no such file, which fmin ignores. */
static double read_limit(const char *folder, const char *name, int index)
{
    char path[2 * PATH_MAX], line[128] = "", *at = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file)
        return NAN;
    long long number = 0;
    if (fgets(line, sizeof line, file))
        for (int i = 0; i <= index; i++)
            number = strtoll(at, &at, 10);
    fclose(file);
    return number > 0 ? (double)number : NAN;
}

/* A group is bound by its own limits and by its parents', in the files of cgroup v1 or v2. */
static void apply_groups(struct moe_cgroup_limits *limits, char *folder, size_t root_length)
{
    for (char *slash = folder + strlen(folder); slash && slash >= folder + root_length;
         slash = strrchr(folder, '/')) {
        *slash = '\0';
        double v2 = read_limit(folder, "cpu.max", 0) / read_limit(folder, "cpu.max", 1);
        double v1 =
            read_limit(folder, "cpu.cfs_quota_us", 0) / read_limit(folder, "cpu.cfs_period_us", 0);
        limits->cores = fmin(limits->cores, fmin(v1, v2));
        /* Past memory.high, the kernel takes the model's pages away as surely as at the maximum. */
        const char *const memories[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
        for (int i = 0; i < MOE_COUNT(memories); i++)
            limits->bytes = fmin(limits->bytes, read_limit(folder, memories[i], 0));
    }
}

struct moe_cgroup_limits moe_cgroup_limits(const char *membership, const char *root)
{
    struct moe_cgroup_limits limits = {.cores = INFINITY, .bytes = INFINITY};
    FILE *file = fopen(membership, "r");
    if (!file)
        return limits;
    char line[PATH_MAX / 2], folder[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* number:controllers:path */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (!path)
            continue;
        snprintf(folder, sizeof folder, "%s%s%s%s", root, *controllers ? "/" : "", controllers,
                 path);
        apply_groups(&limits, folder, strlen(root));
    }
    fclose(file);
    return limits;
}
