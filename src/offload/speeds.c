#include "offload/speeds.h"

#include <math.h>

/* What a cached layer costs besides its experts. On an H200 with 16 Xeon cores, an exchange adds
 * about 10 us on the GPU, and 17 us on the CPU if any expert is missing. A dispatch takes over 40.
 */
static const double host_trip_seconds = 40e-6;

static double or_else(double speed, double guess)
{
    return speed > 0 ? speed : guess;
}

struct moe_speeds moe_guess_speeds(struct moe_speeds speeds, int cores)
{
    return (struct moe_speeds){.cpu_bytes = or_else(speeds.cpu_bytes, fmin(12e9 * cores, 60e9)),
                               .cpu_multiply_adds =
                                   or_else(speeds.cpu_multiply_adds, 100e9 * cores),
                               .gpu_bytes = or_else(speeds.gpu_bytes, 500e9),
                               .gpu_multiply_adds = or_else(speeds.gpu_multiply_adds, 30e12),
                               .bus_bytes = or_else(speeds.bus_bytes, 25e9)};
}

double moe_cpu_seconds(const struct moe_speeds *speeds, struct moe_work work, int tokens)
{
    return work.bytes / speeds->cpu_bytes + tokens * work.multiply_adds / speeds->cpu_multiply_adds;
}

double moe_gpu_seconds(const struct moe_speeds *speeds, struct moe_work work, int tokens)
{
    return work.bytes / speeds->gpu_bytes + tokens * work.multiply_adds / speeds->gpu_multiply_adds;
}

double moe_whole_layer_seconds(const struct moe_speeds *speeds, struct moe_token_work token)
{
    return token.chosen * moe_gpu_seconds(speeds, token.work, 1);
}

/* A cache keeps the frequent experts, so it misses less often than chance would. The square is
 * within 0.05 of the miss rates of the trained model that doc/offload.md replays. */
double moe_miss_rate(double resident)
{
    return (1 - resident) * (1 - resident);
}

double moe_cached_layer_seconds(const struct moe_speeds *speeds, struct moe_token_work token,
                                double resident)
{
    double missed = moe_miss_rate(resident);
    double on_cpu = missed * moe_cpu_seconds(speeds, token.work, 1);
    double on_gpu = (1 - missed) * moe_gpu_seconds(speeds, token.work, 1);
    return host_trip_seconds + token.chosen * fmax(on_cpu, on_gpu);
}
