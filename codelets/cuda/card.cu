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
    int device;
    cudaFuncAttributes code = {};
    cudaError_t status = cudaFuncGetAttributes(&code, reinterpret_cast<const void *>(probe));
    card->capability = code.ptxVersion;
    if (status != cudaSuccess || (status = cudaGetDevice(&device)) != cudaSuccess)
        return status;
    return cudaDeviceGetAttribute(&card->multiprocessors, cudaDevAttrMultiProcessorCount, device);
}
