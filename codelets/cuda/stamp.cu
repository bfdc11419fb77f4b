/* A kernel that only notes the time, so that the device's clock can be set beside the host's. */
#include "codelets/cuda/warp.cuh"

using namespace moe_cuda;

namespace
{

KERNEL(WARP, 1) stamp_now(ARGUMENT int /* nothing */, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
}

} // namespace

void moe_cuda_stamp_now(moe_cuda_context *context)
{
    launch(context, stamp_now, {.blocks = 1, .threads = WARP}, 0);
}
