#include "offload/speeds.h"

#include <math.h>

static double or_else(double speed, double guess)
{
    return speed > 0 ? speed : guess;
}

struct moe_speeds moe_guess_speeds(struct moe_speeds speeds, int cores)
{
    return (struct moe_speeds){
        or_else(speeds.cpu_bytes, fmin(12e9 * cores, 60e9)),
        or_else(speeds.cpu_multiply_adds, 100e9 * cores), or_else(speeds.gpu_bytes, 500e9),
        or_else(speeds.gpu_multiply_adds, 30e12), or_else(speeds.bus_bytes, 25e9)};
}

double moe_cpu_seconds(const struct moe_speeds *speeds, struct moe_work work, int tokens)
{
    return work.bytes / speeds->cpu_bytes + tokens * work.multiply_adds / speeds->cpu_multiply_adds;
}

double moe_gpu_seconds(const struct moe_speeds *speeds, struct moe_work work, int tokens)
{
    return work.bytes / speeds->gpu_bytes + tokens * work.multiply_adds / speeds->gpu_multiply_adds;
}
