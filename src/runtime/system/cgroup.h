/* The limits that control groups set on a process. */
#pragma once

/* Limits of the control groups listed in `membership`, a file like /proc/self/cgroup, under `root`,
 * a folder like /sys/fs/cgroup. Each is INFINITY where there is none. */
struct moe_cgroup_limits {
    double cores, bytes;
};

struct moe_cgroup_limits moe_cgroup_limits(const char *membership, const char *root);
