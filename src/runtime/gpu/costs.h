/* What experts and their uploads cost, in seconds. */
#pragma once

#include "runtime/gpu/gpu.h"

/* Of one of a call's experts on a device. */
double moe_costs_predict(const struct moe_call *call, int device, int tokens);
void moe_costs_record(const struct moe_call *call, int device, double tokens, double seconds);

/* Of a copy to one of StarPU's memory nodes. */
double moe_bus_seconds(unsigned node, double bytes);

struct moe_costs moe_costs_of_layer(const struct moe_call *call, int device);
