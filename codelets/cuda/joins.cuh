/* Kernels that do the work of several stages, with the same bits. Each function is given as many
 * jobs as its name has ops, and returns false, with nothing launched, if they do not suit it. */
#pragma once

#include "codelets/cuda/launch.cuh"

namespace moe_cuda
{

bool launch_combine_rmsnorm(const moe_job *jobs);
bool launch_rmsnorm_router_group(const moe_job *jobs);
bool launch_router_group(const moe_job *jobs);

} // namespace moe_cuda
