/* moe-sched info: the build, the machine, a model, and the configuration that it would run with. */
#include "cli/info.h"

#include <string.h>

#include "cli/serve.h"
#include "runtime/system/probe.h"
#include "runtime/system/workers.h"

static void print_size(const char *label, size_t bytes, const char *remark)
{
    bool large = bytes >= 1000000000;
    printf("  %-16s %.2f %s%s\n", label, (double)bytes / (large ? 1e9 : 1e6), large ? "GB" : "MB",
           remark);
}

static void print_machine(const struct moe_machine *machine)
{
    printf("machine\n");
    printf("  processor        %s\n", machine->processor);
    printf("  kernels          %s\n", machine->kernels.name);
    printf("  cores            %d\n", machine->cores);
    if (machine->cpu_quota)
        printf("  CPU quota        %d\n", machine->cpu_quota);
    printf("  NUMA nodes       %d\n", machine->numa_nodes);
    printf("  L2 cache         %zu KiB\n", machine->l2_bytes >> 10);
    print_size("memory", machine->available_bytes, " available");
    if (machine->gpus.count == 0)
        printf("  GPU              none: %s\n", machine->gpus.items->name);
    for (int i = 0; i < machine->gpus.count; i++) {
        printf("  GPU              %s\n", machine->gpus.items[i].name);
        print_size("GPU memory", machine->gpus.items[i].free_bytes, " free");
    }
}

static void print_model(const struct moe_model *model)
{
    const struct moe_model_info *info = &model->info;
    printf("model\n");
    printf("  file             %s\n", info->path);
    printf("  architecture     %s\n", info->architecture);
    printf("  graph            %s\n", info->graph);
    printf("  layers           %d\n", info->layers);
    printf("  vocabulary       %d\n", info->vocabulary);
    printf("  trained context  %d\n", info->context);
    printf("  parameters       %zu in %zu tensors (%s)\n", info->parameters, info->tensors,
           info->formats);
    printf("  chat template    %s\n", info->chat ? "yes" : "no");
    printf("  MTP head         %s\n", moe_has_mtp_head(&model->network) ? "yes" : "no");
}

static void print_gpu(const struct moe_gpu_use *use, int number)
{
    printf("GPU %d\n", number);
    if (use->layers)
        printf("  layers           %d to %d\n", use->first_layer,
               use->first_layer + use->layers - 1);
    if (use->cached_experts && use->resident_experts)
        printf("  routed experts   %d in whole layers, and %d of %d at a time\n",
               use->resident_experts, use->slots, use->cached_experts);
    else if (use->cached_experts)
        printf("  routed experts   %d of %d at a time\n", use->slots, use->cached_experts);
    else if (use->resident_experts == 0)
        printf("  routed experts   none; they are on the CPU\n");
    else
        printf("  routed experts   %d, which stay\n", use->resident_experts);
    print_size("budget", use->budget, "");
    print_size("weights", use->weight_bytes, "");
    print_size("KV cache", use->kv_bytes, "");
    print_size("buffers", use->buffer_bytes, "");
    print_size("expert cache", use->expert_cache_bytes, "");
}

static void print_ranks(const struct cli_info *info)
{
    const int *layers = info->config->rank_layers;
    for (int rank = 0, first = 0; rank < info->config->ranks; first += layers[rank++]) {
        const struct moe_memory *memory = &info->memories[rank];
        printf("rank %d\n", rank);
        printf("  layers           %d to %d%s\n", first, first + layers[rank] - 1,
               rank ? "" : ", the input and the output");
        print_size("weights", memory->host_weights, memory->is_paged ? ", paged" : ", mapped");
        if (memory->gpu_weights)
            print_size("weights on GPUs", memory->gpu_weights, "");
        print_size("KV and buffers", memory->kv_cache + memory->buffers, "");
    }
}

static void print_run(const struct moe_config *config, const char *command)
{
    const struct moe_session_options *options = &config->settings.options;
    const struct moe_placement *placement = &config->placement;
    const struct moe_memory *memory = &config->memory;
    bool shares_work = placement->gpu_count > 1 ||
                       (placement->gpu_count == 1 && (placement->cpu_stages || placement->caches));
    bool on_gpu = placement->gpu_count > 0 && !shares_work;
    printf("%s%s\n", command, config->ranks > 1 ? " on rank 0" : "");
    printf("  placement        %d stages a batch, ", config->network->count);
    if (shares_work)
        printf("%d on the CPU and the others as below", placement->cpu_stages);
    else
        printf("all on the %s", on_gpu ? "GPU" : "CPU");
    puts(moe_has(config, MOE_CUDA_GRAPHS) ? ", fused" : "");
    printf("  routing          prefill %s, decode %s\n", moe_routing_name(options->prefill_routing),
           moe_routing_name(options->decode_routing));
    printf("  workers          %d, under %s\n", options->workers, options->policy);
    if (config->numa_nodes > 1)
        printf("  NUMA             each matrix is cut over %d nodes\n", config->numa_nodes);
    printf("  batch size       %d\n", options->batch_size);
    printf("  pipeline depth   %d\n", options->pipeline_depth);
    printf("  overlap          %s\n", options->overlap ? "on" : "off");
    printf("  context          %d\n", options->context);
    if (config->settings.parallel > 1)
        printf("  sequences        %d, each of up to %d tokens\n", config->settings.parallel,
               config->longest);
    print_size("weights", on_gpu ? memory->gpu_weights : memory->host_weights,
               on_gpu ? "" : ", mapped");
    if (memory->is_paged) {
        puts("  paging           they exceed the memory, so experts are read as they are chosen");
        print_size("dense weights", memory->resident_weights, " stay in memory");
    }
    if (memory->slots > 0) {
        printf("  routed experts   %d of %d at a time in RAM\n", memory->slots,
               memory->paged_experts);
        print_size("expert cache", memory->slots * memory->slot_bytes, "");
    }
    print_size("KV cache", memory->kv_cache, "");
    print_size("buffers", memory->buffers, "");
    for (int i = 0; shares_work && i < placement->gpu_count; i++)
        print_gpu(&placement->gpus[i], i);
}

static void print_features(const struct moe_config *config)
{
    puts("features");
    for (int feature = 0; feature < MOE_FEATURES; feature++)
        if (feature != MOE_PAGING && moe_has(config, feature))
            printf("  %-16s on\n", moe_feature_name(feature));
        else if (feature != MOE_PAGING) /* the run's own line tells of that */
            printf("  %-16s off: %s\n", moe_feature_name(feature), config->why_off[feature]);
}

static void print_text(const struct cli_info *info)
{
    printf("build\n");
    printf("  moe-sched        %s\n", PACKAGE_VERSION);
    printf("  StarPU           %s\n", info->starpu);
    print_machine(&info->machine);
    print_model(info->config->model);
    print_features(info->config);
    if (info->config->ranks > 1)
        print_ranks(info);
    print_run(info->config, info->command);
}

/* Whether the user gave an option that marks the command line as a server's. */
static bool describes_server(const struct cli_parser *parser)
{
    static const char *const names[] = {"parallel",   "host",         "port",          "api-key",
                                        "no-api-key", "allow-origin", "queue",         "ping",
                                        "timeout",    "grace",        "trace-seconds", "alias"};
    for (const struct cli_option *it = parser->options; it < parser->options + parser->count; it++)
        for (int i = 0; it->given && i < MOE_COUNT(names); i++)
            if (strcmp(it->name, names[i]) == 0)
                return true;
    return false;
}

static bool show(struct cli_info *info, bool as_json, struct moe_error *error)
{
    moe_config_warn(info->config);
    if (!(info->fits = moe_config_check_memory(info->config, &info->refusal)))
        moe_warn("a run would be refused: %s", info->refusal.message);
    moe_workers_describe(info->starpu, sizeof info->starpu);
    if (as_json)
        return cli_print_json(cli_info_json(info), error);
    print_text(info);
    return true;
}

bool cli_info(int argc, char **argv, struct moe_error *error)
{
    struct cli_serve serve;
    struct moe_settings *settings = &serve.own.setup.settings;
    struct cli_info info;
    bool as_json = false;
    struct cli_parser parser = {
        .usage = "info [options]",
        .summary =
            "Describes the build, the machine, a model, and what `run` would use.\n"
            "With --parallel, or another option that only `serve` has, it describes `serve`."};
    cli_add_option(&parser, "--json", "print one JSON object in place of the text",
                   .flag = &as_json);
    cli_add_serve_options(&parser, &serve);
    if (!cli_parse(&parser, argc, argv, error) ||
        !moe_probe_machine(&info.machine, MOE_MAX_GPUS, error))
        return false;
    bool serves = describes_server(&parser);
    info.command = serves ? "serve" : "run";
    if (!serves) {
        settings->parallel = 1;
        settings->options.prefix_cache = false;
        settings->fxt = true;
    }
    struct moe_model *model = cli_open_model(&serve.own.setup, error);
    if (model && serves)
        cli_size_pool(settings, model);
    struct moe_config *config = model ? moe_preview(model, settings, info.memories, error) : NULL;
    bool ok = (info.config = config) && show(&info, as_json, error);
    moe_config_free(config);
    moe_model_close(model);
    return ok;
}
