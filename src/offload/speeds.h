/* What experts cost where nothing has been measured. */
#pragma once

#include "moe_sched.h"

/* Speeds with each 0 replaced by that of a desktop with this many cores. */
struct moe_speeds moe_guess_speeds(struct moe_speeds speeds, int cores);

/* Of an expert, or of any other weights. */
struct moe_work {
    double bytes, multiply_adds; /* the second is for one token */
};

double moe_cpu_seconds(const struct moe_speeds *speeds, struct moe_work work, int tokens);
double moe_gpu_seconds(const struct moe_speeds *speeds, struct moe_work work, int tokens);

/* Of a cache that holds the fraction `resident` of its experts, in decode. */
double moe_miss_rate(double resident);

/* One token in one layer: its `chosen` experts each do `work`. */
struct moe_token_work {
    struct moe_work work;
    int chosen;
};

/* What those experts take if a GPU keeps all of the layer's. */
double moe_whole_layer_seconds(const struct moe_speeds *speeds, struct moe_token_work token);

/* The same if the layer shares a cache that holds the fraction `resident` of its experts. */
double moe_cached_layer_seconds(const struct moe_speeds *speeds, struct moe_token_work token,
                                double resident);
