/* The runtime's life: its workers, and the data that all lanes share. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/internal.h"
#include "runtime/workers.h"

struct moe_data *moe_data_add(struct moe_runtime *runtime, const void *memory, size_t bytes,
                              struct moe_error *error)
{
    struct moe_data *data = moe_new(&runtime->arena, struct moe_data, 1, error);
    if (!data)
        return NULL;
    data->memory = (void *)memory;
    if (!memory) {
        data->memory =
            mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (data->memory == MAP_FAILED) {
            moe_error_set(error, false, "cannot get %zu bytes for a buffer: %s", bytes,
                          strerror(errno));
            return NULL;
        }
        madvise(data->memory, bytes, MADV_HUGEPAGE); /* only a hint */
        data->mapped_bytes = bytes;
    }
    starpu_variable_data_register(&data->handle, STARPU_MAIN_RAM, (uintptr_t)data->memory, bytes);
    data->next = runtime->data;
    return runtime->data = data;
}

static bool add_tensor(struct moe_runtime *runtime, int index, struct moe_error *error)
{
    if (index < 0 || runtime->tensors[index])
        return true;
    const struct moe_tensor *tensor = &runtime->setup.plan->network->model->tensors[index];
    struct moe_data *data = runtime->tensors[index] =
        moe_data_add(runtime, tensor->data, tensor->bytes, error);
    if (data) /* nothing writes a weight, so its readers need no order */
        starpu_data_set_sequential_consistency_flag(data->handle, 0);
    return data != NULL;
}

static bool add_node(struct moe_runtime *runtime, int index, struct moe_error *error)
{
    const struct moe_node *node = &runtime->setup.plan->network->nodes[index];
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
        if (!add_tensor(runtime, node->tensors[i][0], error) ||
            !add_tensor(runtime, node->tensors[i][1], error))
            return false;
    size_t state_bytes = moe_plan_state_bytes(runtime->setup.plan, index);
    if (state_bytes && !(runtime->states[index] = moe_data_add(runtime, NULL, state_bytes, error)))
        return false;
    return node->stage.out.kind != MOE_GROUPS ||
           moe_tally_init(&runtime->tallies[index], node->stage.out.width, &runtime->arena, error);
}

static bool start(struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_runtime_setup *setup = &runtime->setup;
    const struct moe_network *network = setup->plan->network;
    int workers = setup->options->workers;
    runtime->tensors =
        moe_new(&runtime->arena, struct moe_data *, network->model->tensor_count, error);
    runtime->states = moe_new(&runtime->arena, struct moe_data *, network->count, error);
    runtime->tallies = moe_new(&runtime->arena, struct moe_tally, network->count, error);
    runtime->leaders = aligned_alloc(MOE_CACHE_LINE, workers * sizeof(struct moe_leader));
    if (!runtime->tensors || !runtime->states || !runtime->tallies || !runtime->leaders)
        return moe_fail(error, "out of memory");
    for (int i = 0; i < workers; i++)
        moe_leader_init(&runtime->leaders[i], workers, setup->machine->l2_bytes);

    runtime->started = moe_workers_start(setup->options, setup->machine, error);
    if (!runtime->started)
        return false;
    moe_codelets_init(setup->kernels->name);
    for (int i = 0; i < network->count; i++)
        if (!add_node(runtime, i, error))
            return false;
    return true;
}

struct moe_runtime *moe_runtime_open(const struct moe_runtime_setup *setup, struct moe_error *error)
{
    struct moe_runtime *runtime = moe_calloc(1, sizeof *runtime, error);
    if (!runtime)
        return NULL;
    runtime->setup = *setup;
    if (start(runtime, error))
        return runtime;
    moe_runtime_close(runtime);
    return NULL;
}

void moe_runtime_close(struct moe_runtime *runtime)
{
    if (!runtime)
        return;
    for (const struct moe_data *data = runtime->data; data; data = data->next) {
        starpu_data_unregister_no_coherency(data->handle);
        if (data->mapped_bytes)
            munmap(data->memory, data->mapped_bytes);
    }
    if (runtime->started)
        moe_workers_stop();
    free(runtime->leaders);
    moe_arena_free(&runtime->arena);
    free(runtime);
}

void moe_runtime_fail(struct moe_runtime *runtime, const struct moe_error *error)
{
    if (!atomic_exchange(&runtime->failed, true))
        runtime->failure = *error;
}

void moe_runtime_wake(struct moe_runtime *runtime)
{
    if (!runtime->awake)
        starpu_resume();
    runtime->awake = true;
}

void moe_runtime_rest(struct moe_runtime *runtime)
{
    if (!runtime->awake)
        return;
    runtime->failed = true;
    starpu_task_wait_for_all();
    runtime->failed = false;
    starpu_pause(); /* an idle worker spins */
    runtime->awake = false;
}

struct moe_spread moe_runtime_take_spread(struct moe_runtime *runtime)
{
    return moe_tally_take(runtime->tallies, runtime->setup.plan->network->count);
}
