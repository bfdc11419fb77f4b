/* Kernel fusion: which stages in a row can be *joined* into one kernel. In decode, a light stage
 * costs more to launch than to run. */
#include "codelets/cuda/joins.cuh"

using namespace moe_cuda;

namespace
{

const struct join {
    int count;
    const moe_cuda_op *ops[MOE_CUDA_MOST_JOINED];
    bool (*launch)(const moe_job *jobs);
} joins[] = {
    {.count = 2, .ops = {&moe_cuda_combine, &moe_cuda_rmsnorm}, .launch = launch_combine_rmsnorm},
    {.count = 3,
     .ops = {&moe_cuda_rmsnorm, &moe_cuda_router, &moe_cuda_group},
     .launch = launch_rmsnorm_router_group},
    {.count = 2, .ops = {&moe_cuda_router, &moe_cuda_group}, .launch = launch_router_group},
};

} // namespace

int moe_cuda_launch_joined(const moe_job *jobs, int count)
{
    for (const join &join : joins) {
        bool matches = join.count <= count;
        for (int i = 0; matches && i < join.count; i++)
            matches =
                jobs[i].cuda->op == join.ops[i] && (i == 0 || jobs[i].in[0] == jobs[i - 1].out);
        if (matches && join.launch(jobs))
            return join.count;
    }
    jobs->cuda->op->launch(jobs);
    return 1;
}
