/* What the kernels' launches need to know of a GPU. */
#include "codelets/cuda/launch.cuh"

namespace
{

KERNEL(1, 1) probe()
{
}

} // namespace

/* A card with no code of its own runs older code, so it is the kernel that is asked. */
int moe_cuda_describe_card(moe_cuda_card *card)
{
    constexpr int GRAPHS_START_EARLY = 12030; /* from this version of CUDA on */
    int device, driver;
    cudaFuncAttributes code = {};
    cudaError_t status = cudaFuncGetAttributes(&code, reinterpret_cast<const void *>(probe));
    card->capability = code.ptxVersion;
    if (status != cudaSuccess || (status = cudaGetDevice(&device)) != cudaSuccess ||
        (status = cudaDriverGetVersion(&driver)) != cudaSuccess)
        return status;
    card->can_start_early =
        card->capability >= 90 && moe_min(driver, CUDART_VERSION) >= GRAPHS_START_EARLY;
    return cudaDeviceGetAttribute(&card->multiprocessors, cudaDevAttrMultiProcessorCount, device);
}
