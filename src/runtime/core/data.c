#include "runtime/core/data.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

void *moe_shared_memory(struct moe_runtime *runtime, size_t bytes, struct moe_error *error)
{
    if (moe_on_gpu(runtime))
        return runtime->gpu.pin(runtime, bytes, error);
    return moe_arena_array(&runtime->arena, 1, bytes, error);
}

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
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return moe_fail(error, "cannot get %zu bytes for a buffer: %s", bytes, strerror(errno));
    madvise(memory, bytes, MADV_HUGEPAGE); /* only a hint */
    data->memory[MOE_HOST] = memory;
    data->mapped_bytes = bytes;
    return true;
}

static bool allocate(struct moe_runtime *runtime, struct moe_data *data, struct moe_buffer buffer,
                     bool zeroed, struct moe_error *error)
{
    if (!moe_on_gpu(runtime) || buffer.holders == 1U << MOE_HOST)
        return map_zeros(data, buffer.bytes, error);
    moe_each_gpu (device, runtime)
        if (buffer.holders >> device & 1 &&
            !(data->memory[device] =
                  runtime->gpu.allocate(runtime->gpus[device], buffer.bytes, zeroed, error)))
            return false;
    return !(buffer.holders >> MOE_HOST & 1) ||
           (data->memory[MOE_HOST] = moe_shared_memory(runtime, buffer.bytes, error));
}

struct moe_data *moe_data_add(struct moe_runtime *runtime, struct moe_buffer buffer, bool zeroed,
                              struct moe_error *error)
{
    struct moe_data *data = new_data(runtime, error);
    if (!data || !allocate(runtime, data, buffer, zeroed, error))
        return NULL;
    starpu_variable_data_register(&data->handle, runtime->memory_nodes[buffer.writer],
                                  (uintptr_t)data->memory[buffer.writer], buffer.bytes);
    for (int device = 0; device < MOE_DEVICES; device++) {
        uintptr_t copy = (uintptr_t)data->memory[device];
        if (copy && device != buffer.writer)
            starpu_variable_ptr_register(data->handle, runtime->memory_nodes[device], copy, copy,
                                         0);
    }
    return data;
}

struct moe_data *moe_data_add_batch(struct moe_runtime *runtime, struct moe_buffer buffer,
                                    struct moe_error *error)
{
    struct moe_data *data = new_data(runtime, error);
    if (!data || !allocate(runtime, data, buffer, false, error))
        return NULL;
    starpu_vector_data_register(&data->handle, STARPU_MAIN_RAM, (uintptr_t)data->memory[MOE_HOST],
                                buffer.bytes / sizeof(int32_t), sizeof(int32_t));
    moe_each_gpu (device, runtime) {
        uintptr_t copy = (uintptr_t)data->memory[device];
        if (copy)
            starpu_vector_ptr_register(data->handle, runtime->memory_nodes[device], copy, copy, 0);
    }
    /* A batch is written only while the buffer set is free, so its many readers need no order. */
    starpu_data_set_sequential_consistency_flag(data->handle, 0);
    return data;
}

/* StarPU copies as much of a vector as its source says that it holds. */
void moe_data_write_batch(const struct moe_data *data, const struct moe_batch *batch)
{
    size_t bytes = moe_batch_bytes(batch);
    memcpy(moe_data_acquire(data, STARPU_W), batch, bytes);
    struct starpu_vector_interface *vector =
        starpu_data_get_interface_on_node(data->handle, STARPU_MAIN_RAM);
    vector->nx = bytes / sizeof(int32_t);
    moe_data_release(data);
}

struct moe_data *moe_data_add_order(struct moe_runtime *runtime, struct moe_error *error)
{
    struct moe_data *data = new_data(runtime, error);
    if (data)
        starpu_void_data_register(&data->handle);
    return data;
}

struct moe_data *moe_data_add_slot(struct moe_runtime *runtime, int device, void *memory,
                                   size_t bytes, struct moe_error *error)
{
    struct moe_data *data = new_data(runtime, error);
    if (!data)
        return NULL;
    data->memory[device] = memory;
    starpu_variable_data_register(&data->handle, runtime->memory_nodes[device], (uintptr_t)memory,
                                  bytes);
    return data;
}

void *moe_data_acquire(const struct moe_data *data, enum starpu_data_access_mode mode)
{
    starpu_data_acquire_on_node(data->handle, STARPU_MAIN_RAM, mode);
    return data->memory[MOE_HOST];
}

void moe_data_release(const struct moe_data *data)
{
    starpu_data_release_on_node(data->handle, STARPU_MAIN_RAM);
}

static bool add_node(struct moe_runtime *runtime, int index, struct moe_error *error)
{
    const struct moe_plan *plan = runtime->config->plans;
    struct moe_shape out = plan->network->nodes[index].stage.out;
    int device = plan->nodes[index].device.id;
    struct moe_buffer state = {
        .bytes = moe_plan_state_bytes(plan, index), .writer = device, .holders = 1U << device};
    if (state.bytes && !(runtime->states[index] = moe_data_add(runtime, state, true, error)))
        return false;
    return out.kind != MOE_GROUPS ||
           moe_tally_init(&runtime->tallies[index], out.width, &runtime->arena, error);
}

bool moe_data_add_model(struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_network *network = runtime->config->network;
    runtime->states = moe_new(&runtime->arena, struct moe_data *, network->count, error);
    runtime->tallies = moe_new(&runtime->arena, struct moe_tally, network->count, error);
    bool ok = runtime->states && runtime->tallies;
    for (int i = 0; ok && i < network->count; i++)
        ok = add_node(runtime, i, error);
    return ok;
}

void moe_data_free_all(struct moe_runtime *runtime)
{
    for (const struct moe_data *data = runtime->data; data; data = data->next) {
        if (data->handle)
            starpu_data_unregister_no_coherency(data->handle);
        if (data->mapped_bytes)
            munmap(data->memory[MOE_HOST], data->mapped_bytes);
    }
}
