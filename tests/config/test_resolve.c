/* moe_resolve on described machines. Nothing here starts StarPU, CUDA or MPI. */
#include "config/config.h"
#include "tests/support/testing.h"

#define MB ((size_t)1 << 20)
#define GB ((size_t)1 << 30)
#define HEAD_MODEL FIXTURES "/heads/glm4moe.gguf"

static struct moe_model *model;
static struct moe_settings settings;
static struct moe_machine machine;
static struct moe_config *config;
static struct moe_error failure;

static void open_model(const char *path)
{
    moe_model_close(model);
    assert_ok(model = moe_model_open(&(struct moe_model_options){.path = path}, &failure), failure);
}

/* The demo model, the default settings, and a desktop with no GPU. */
static int set_up(__attribute__((unused)) void **state)
{
    open_model(DEMO_MODEL);
    settings = moe_settings_defaults();
    machine = (struct moe_machine){.kernels = {.name = "described"},
                                   .cores = 8,
                                   .numa_nodes = 1,
                                   .has_equal_nodes = true,
                                   .available_bytes = 32 * GB,
                                   .starpu = {.most_workers = 256, .has_fxt = true}};
    return 0;
}

static int tear_down(__attribute__((unused)) void **state)
{
    moe_config_free(config);
    moe_model_close(model);
    config = NULL;
    model = NULL;
    return 0;
}

static bool resolves(void)
{
    moe_config_free(config);
    return (config = moe_resolve(&settings, model, &machine, &failure)) != NULL;
}

static const struct moe_session_options *resolve(void)
{
    assert_ok(resolves(), failure);
    return &config->settings.options;
}

static void assert_refused(const char *words)
{
    assert_false(resolves());
    assert_non_null(strstr(failure.message, words));
}

static void assert_off(enum moe_feature feature, const char *reason)
{
    assert_false(moe_has(config, feature));
    assert_string_equal(config->why_off[feature], reason);
}

static void describe_ranks(int own, double first_memory, double second_memory)
{
    machine.ranks = (struct moe_ranks){.count = 2,
                                       .own = own,
                                       .neighbours = 1,
                                       .hosts = {0, 1},
                                       .memories = {first_memory, second_memory}};
}

TEST(a_desktop_gets_a_worker_on_each_core_and_every_short_cut)
{
    const struct moe_session_options *options = resolve();
    assert_int_equal(options->device, MOE_DEVICE_CPU);
    assert_int_equal(options->workers, 8);
    assert_int_equal(options->context, model->info.context);
    assert_int_equal(options->batch_size, 512);
    assert_int_equal(options->pipeline_depth, 2);
    assert_string_equal(options->policy, "lws");
    const enum moe_feature on[] = {MOE_CHAINS, MOE_FOLLOW_ON, MOE_LINGERING, MOE_PARKING,
                                   MOE_NGRAM_DRAFTS};
    for (int i = 0; i < MOE_COUNT(on); i++)
        assert_true(moe_has(config, on[i]));
    assert_true(config->plans[config->sizes.count - 1].schedule.chain);
    assert_off(MOE_LAYERED_PREFILL, "there is one sequence");
    assert_int_equal(config->warning_count, 0);
    settings.options.context = 100;
    assert_int_equal(resolve()->batch_size, 100);
}

TEST(the_inputs_are_left_as_they_were)
{
    open_model(HEAD_MODEL);
    settings.kv_types.keys = MOE_KV_Q8_0;
    settings.options.host_memory = 1;
    struct moe_arena arena = {0};
    const struct {
        const void *input;
        size_t bytes;
    } inputs[] = {
        {.input = &settings, .bytes = sizeof settings},
        {.input = &machine, .bytes = sizeof machine},
        {.input = model, .bytes = sizeof *model},
        {.input = model->network.nodes, .bytes = model->network.count * sizeof(struct moe_node)}};
    const void *copies[MOE_COUNT(inputs)];
    for (int i = 0; i < MOE_COUNT(inputs); i++)
        copies[i] =
            memcpy(test_array(&arena, 1, inputs[i].bytes), inputs[i].input, inputs[i].bytes);
    resolve();
    assert_int_equal(config->network->nodes->stage.kv_types.keys, MOE_KV_Q8_0);
    for (int i = 0; i < MOE_COUNT(inputs); i++)
        assert_memory_equal(copies[i], inputs[i].input, inputs[i].bytes);
    moe_arena_free(&arena);
}

TEST(workers_come_from_the_option_then_the_variable_then_the_quota)
{
    machine.cores = 64;
    machine.cpu_quota = 3;
    assert_int_equal(resolve()->workers, 3);
    machine.starpu.workers = "5";
    assert_int_equal(resolve()->workers, 5);
    settings.options.workers = 4;
    assert_int_equal(resolve()->workers, 4);
    settings.options.workers = 257;
    assert_refused("from 1 to 256");
}

TEST(weights_are_cut_only_with_a_worker_on_every_core_of_equal_nodes)
{
    machine.numa_nodes = 2;
    resolve();
    assert_int_equal(config->numa_nodes, 2);
    settings.options.workers = 4;
    resolve();
    assert_int_equal(config->numa_nodes, 1);
    settings.options.workers = 8;
    machine.has_equal_nodes = false;
    resolve();
    assert_int_equal(config->numa_nodes, 1);
}

TEST(another_policy_gets_no_short_cuts)
{
    machine.starpu.policy = "eager";
    assert_string_equal(resolve()->policy, "eager");
    assert_off(MOE_FOLLOW_ON, "the policy is not lws");
    assert_off(MOE_PARKING, "the policy is not lws");
    assert_true(moe_has(config, MOE_CHAINS));
}

TEST(a_profile_is_blamed_for_just_what_it_changes)
{
    settings.profile = true;
    resolve();
    for (int feature = 0; feature < MOE_FEATURES; feature++)
        assert_int_equal(moe_is_off_for_profile(config, feature),
                         feature == MOE_PARKING || feature == MOE_NGRAM_DRAFTS);
    settings.trace = "folder";
    settings.options.workers = 1;
    resolve();
    assert_true(moe_is_off_for_profile(config, MOE_CHAINS));
    assert_off(MOE_PARKING, "there is one worker");
    machine.starpu.has_fxt = false;
    resolve();
    assert_false(config->settings.fxt);
    assert_true(moe_has(config, MOE_CHAINS));
}

TEST(many_sequences_share_a_pool_but_none_outgrows_the_model)
{
    settings.parallel = 16;
    settings.options.context = 4 * model->info.context;
    resolve();
    assert_int_equal(config->longest, model->info.context);
    assert_true(moe_has(config, MOE_FITTED_CHUNKS));
    assert_int_equal(config->warning_count, 0);
    settings.options.batch_size = 256;
    resolve();
    assert_off(MOE_FITTED_CHUNKS, "the batch size is given");
    settings.parallel = 1;
    resolve();
    assert_int_equal(config->warning_count, 1);
}

TEST(short_memory_costs_the_drafts_and_a_buffer_set_and_then_pages)
{
    open_model(HEAD_MODEL);
    resolve();
    assert_true(moe_has(config, MOE_MTP_DRAFTS));
    assert_true(config->network->count > model->network.count);
    machine.available_bytes = config->memory.host_weights + config->memory.host_working - 1;
    resolve();
    assert_off(MOE_MTP_DRAFTS, "memory is short");
    assert_int_equal(config->network->count, model->network.count);
    assert_false(moe_has(config, MOE_PAGING));

    machine.available_bytes = config->memory.host_working + config->memory.host_weights - 1;
    assert_int_equal(resolve()->pipeline_depth, 1);
    assert_false(moe_has(config, MOE_PAGING));

    size_t working = config->memory.host_working;
    settings.options.host_memory = working + config->memory.host_weights - 1;
    resolve();
    assert_true(config->plans->schedule.paged);
    assert_off(MOE_PARKING, "the weights are paged");
    assert_ok(moe_config_check_memory(config, &failure), failure);
    machine.available_bytes = working - 1;
    resolve();
    assert_false(moe_config_check_memory(config, &failure));
}

TEST(a_context_that_may_never_fill_does_not_starve_the_weights)
{
    settings.options.context = 1 << 16;
    settings.speculation = MOE_SPECULATE_OFF;
    settings.options.pipeline_depth = 1;
    resolve();
    machine.available_bytes = config->memory.host_working + config->memory.host_weights / 2;
    resolve();
    assert_true(config->memory.is_paged);
    assert_int_equal(config->memory.slots, 0);
    assert_non_null(strstr(config->warnings[config->warning_count - 1].message, "shorter context"));
    settings.options.host_memory = machine.available_bytes;
    resolve();
    assert_true(config->memory.slots > 0);
}

TEST(ranks_take_layers_by_their_memory_and_have_the_same_plans)
{
    describe_ranks(0, 10, 30);
    assert_int_equal(resolve()->pipeline_depth, 3);
    assert_int_equal(config->rank_layers[0], 1);
    assert_int_equal(config->rank_layers[1], 3);
    assert_off(MOE_PARKING, "there are several ranks");
    struct moe_plan_sizes first = config->sizes;
    size_t first_cache = config->memory.kv_cache;
    describe_ranks(1, 10, 30);
    resolve();
    assert_int_equal(config->memory.kv_cache, 3 * first_cache);
    assert_int_equal(config->sizes.count, first.count);
    for (int i = 0; i < first.count; i++)
        assert_int_equal(config->sizes.items[i].limits.rows, first.items[i].limits.rows);
}

TEST(ranks_on_one_host_share_its_memory_and_its_quota)
{
    describe_ranks(1, 1, 1);
    machine.ranks.neighbours = 2;
    machine.ranks.hosts[1] = 0;
    machine.cpu_quota = 6;
    settings.split[0] = 3;
    settings.split[1] = 1;
    settings.split_count = 2;
    assert_int_equal(resolve()->workers, 3);
    assert_int_equal(config->machine.available_bytes, 8 * GB);
    machine.ranks.count = 5;
    assert_refused("only 4 layers");
}

TEST(cuda_needs_a_gpu)
{
    strcpy(machine.gpus.items->name, "none is described");
    settings.options.device = MOE_DEVICE_CUDA;
    assert_refused("there is no usable GPU: none is described");
}

/* A build without CUDA lacks the sizes of the ops on a GPU. */
#if MOE_WITH_CUDA
static void add_gpu(size_t free_bytes)
{
    machine.gpus.items[machine.gpus.count++].free_bytes = free_bytes;
}

TEST(a_large_gpu_takes_all_with_a_larger_batch_and_leaves_the_next_alone)
{
    add_gpu(12 * GB);
    add_gpu(12 * GB);
    const struct moe_session_options *options = resolve();
    assert_int_equal(config->placement.gpu_count, 1);
    assert_int_equal(options->batch_size, 2048);
    assert_int_equal(options->workers, 0);
    assert_int_equal(config->memory.host_weights, 0);
    assert_true(moe_has(config, MOE_JOINED_KERNELS));
    assert_off(MOE_NGRAM_DRAFTS, "a GPU is in use");
    settings.options.batch_size = 100;
    assert_int_equal(resolve()->batch_size, 100);
}

TEST(a_small_gpu_caches_experts_with_a_smaller_batch)
{
    add_gpu(256 * MB + 3 * MB);
    settings.options.context = 512;
    const struct moe_session_options *options = resolve();
    const struct moe_gpu_use *use = config->placement.gpus;
    assert_true(use->slots > 0 && use->slots < use->cached_experts);
    assert_true(use->weight_bytes + use->kv_bytes + use->buffer_bytes + use->expert_cache_bytes <=
                3 * MB);
    assert_true(options->batch_size < 512);
    assert_int_equal(options->workers, 7);
    assert_int_equal(options->decode_routing, MOE_ROUTING_HOST);
    assert_string_equal(options->policy, MOE_OFFLOAD_POLICY);
    assert_true(moe_has(config, MOE_LINGERING));
    settings.speculation = MOE_SPECULATE_NGRAM;
    assert_refused("an expert cache");
}

TEST(a_gpu_that_holds_nothing_leaves_the_cpu_its_usual_batch)
{
    add_gpu(256 * MB + 1000);
    const struct moe_session_options *options = resolve();
    assert_int_equal(options->device, MOE_DEVICE_CPU);
    assert_int_equal(options->batch_size, 512);
    assert_true(moe_has(config, MOE_NGRAM_DRAFTS));
    assert_int_equal(config->warning_count, 1);
    assert_non_null(strstr(config->warnings->message, "so the CPU is used"));
}
#endif

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_desktop_gets_a_worker_on_each_core_and_every_short_cut),
        CASE(the_inputs_are_left_as_they_were),
        CASE(workers_come_from_the_option_then_the_variable_then_the_quota),
        CASE(weights_are_cut_only_with_a_worker_on_every_core_of_equal_nodes),
        CASE(another_policy_gets_no_short_cuts),
        CASE(a_profile_is_blamed_for_just_what_it_changes),
        CASE(many_sequences_share_a_pool_but_none_outgrows_the_model),
        CASE(short_memory_costs_the_drafts_and_a_buffer_set_and_then_pages),
        CASE(a_context_that_may_never_fill_does_not_starve_the_weights),
        CASE(ranks_take_layers_by_their_memory_and_have_the_same_plans),
        CASE(ranks_on_one_host_share_its_memory_and_its_quota),
        CASE(cuda_needs_a_gpu),
#if MOE_WITH_CUDA
        CASE(a_large_gpu_takes_all_with_a_larger_batch_and_leaves_the_next_alone),
        CASE(a_small_gpu_caches_experts_with_a_smaller_batch),
        CASE(a_gpu_that_holds_nothing_leaves_the_cpu_its_usual_batch),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
