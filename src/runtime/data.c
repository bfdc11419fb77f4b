/* Where weights, states and buffers lie, and StarPU's handles for them. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/gpu.h"

static struct moe_data *new_data(struct moe_runtime *runtime, struct moe_error *error)
{
    struct moe_data *data = moe_new(&runtime->arena, struct moe_data, 1, error);
    if (!data)
        return NULL;
    data->next = runtime->data;
    return runtime->data = data;
}

static bool map_zeros(struct moe_data *data, size_t bytes, struct moe_error *error)
{
    data->memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data->memory == MAP_FAILED)
        return moe_fail(error, "cannot get %zu bytes for a buffer: %s", bytes, strerror(errno));
    madvise(data->memory, bytes, MADV_HUGEPAGE); /* only a hint */
    data->mapped_bytes = bytes;
    return true;
}

struct moe_data *moe_data_add(struct moe_runtime *runtime, size_t bytes, bool zeroed,
                              struct moe_error *error)
{
    struct moe_data *data = new_data(runtime, error);
    if (!data)
        return NULL;
    int home = STARPU_MAIN_RAM;
    if (moe_on_gpu(runtime)) {
        home = runtime->gpu->memory_node;
        if (!(data->memory = moe_gpu_allocate(runtime->gpu, bytes, zeroed, error)))
            return NULL;
    } else if (!map_zeros(data, bytes, error)) {
        return NULL;
    }
    starpu_variable_data_register(&data->handle, home, (uintptr_t)data->memory, bytes);
    return data;
}

static bool add_tensor(struct moe_runtime *runtime, int index, struct moe_error *error)
{
    if (index < 0 || runtime->tensors[index])
        return true;
    const struct moe_tensor *tensor = runtime->setup.plan->network->tensors[index];
    struct moe_data *data = runtime->tensors[index] = new_data(runtime, error);
    if (!data)
        return false;
    if (moe_on_gpu(runtime))
        return (data->memory = moe_gpu_upload(runtime->gpu, tensor, error)) != NULL;
    data->memory = (void *)tensor->data;
    return true;
}

static bool add_node(struct moe_runtime *runtime, int index, struct moe_error *error)
{
    const struct moe_node *node = &runtime->setup.plan->network->nodes[index];
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
        if (!add_tensor(runtime, node->tensors[i][0], error) ||
            !add_tensor(runtime, node->tensors[i][1], error))
            return false;
    size_t state_bytes = moe_plan_state_bytes(runtime->setup.plan, index);
    if (state_bytes && !(runtime->states[index] = moe_data_add(runtime, state_bytes, true, error)))
        return false;
    return node->stage.out.kind != MOE_GROUPS ||
           moe_tally_init(&runtime->tallies[index], node->stage.out.width, &runtime->arena, error);
}

bool moe_data_add_model(struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_network *network = runtime->setup.plan->network;
    runtime->tensors = moe_new(&runtime->arena, struct moe_data *, network->tensor_count, error);
    runtime->states = moe_new(&runtime->arena, struct moe_data *, network->count, error);
    runtime->tallies = moe_new(&runtime->arena, struct moe_tally, network->count, error);
    bool ok = runtime->tensors && runtime->states && runtime->tallies;
    for (int i = 0; ok && i < network->count; i++)
        ok = add_node(runtime, i, error) &&
             (!runtime->gpu || moe_keep_going("uploading", (i + 1.0) / network->count, error));
    return ok;
}

void moe_data_free_all(struct moe_runtime *runtime)
{
    for (const struct moe_data *data = runtime->data; data; data = data->next) {
        if (data->handle)
            starpu_data_unregister_no_coherency(data->handle);
        if (data->mapped_bytes)
            munmap(data->memory, data->mapped_bytes);
    }
}
