/* moe-sched info: the build, the machine, a model, and what a run of it would use. */
#include "cli/setup.h"

static void print_size(const char *label, size_t bytes, const char *remark)
{
    bool large = bytes >= 1000000000;
    printf("  %-16s %.2f %s%s\n", label, (double)bytes / (large ? 1e9 : 1e6), large ? "GB" : "MB",
           remark);
}

static void print_system(const struct moe_system_info *system)
{
    printf("build\n");
    printf("  moe-sched        %s\n", system->version);
    printf("  StarPU           %s\n", system->starpu);
    printf("machine\n");
    printf("  processor        %s\n", system->processor);
    printf("  kernels          %s\n", system->kernels);
    printf("  cores            %d\n", system->cores);
    if (system->cpu_quota)
        printf("  CPU quota        %d\n", system->cpu_quota);
    printf("  NUMA nodes       %d\n", system->numa_nodes);
    printf("  L2 cache         %zu KiB\n", system->l2_bytes >> 10);
    print_size("memory", system->available_bytes, " available");
    if (system->gpu_count == 0)
        printf("  GPU              none: %s\n", system->gpu);
    for (int i = 0; i < system->gpu_count; i++) {
        printf("  GPU              %s\n", system->gpus[i].name);
        print_size("GPU memory", system->gpus[i].free_bytes, " free");
    }
}

static void print_model(const struct moe_model_info *model)
{
    printf("model\n");
    printf("  file             %s\n", model->path);
    printf("  architecture     %s\n", model->architecture);
    printf("  graph            %s\n", model->graph);
    printf("  layers           %d\n", model->layers);
    printf("  vocabulary       %d\n", model->vocabulary);
    printf("  trained context  %d\n", model->context);
    printf("  parameters       %zu in %zu tensors (%s)\n", model->parameters, model->tensors,
           model->formats);
    printf("  chat template    %s\n", model->chat ? "yes" : "no");
}

static bool shares_work(const struct moe_session_info *session)
{
    return session->gpu_count > 1 ||
           (session->gpu_count == 1 && (session->cpu_stages || session->gpus[0].cached_experts));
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

static void print_rank(const struct moe_session_info *session, int rank, int first_layer)
{
    const struct moe_rank_use *use = &session->rank_uses[rank];
    printf("rank %d\n", rank);
    printf("  layers           %d to %d%s\n", first_layer,
           first_layer + session->rank_layers[rank] - 1, rank ? "" : ", the input and the output");
    print_size("weights", use->host_weight_bytes, use->paged ? ", paged" : ", mapped");
    if (use->gpu_weight_bytes)
        print_size("weights on GPUs", use->gpu_weight_bytes, "");
    print_size("KV and buffers", use->working_bytes, "");
}

static void print_session(const struct moe_session_info *session)
{
    const struct moe_session_options *options = &session->options;
    bool on_gpu = options->device == MOE_DEVICE_CUDA && !shares_work(session);
    for (int rank = 0, first = 0; session->ranks > 1 && rank < session->ranks;
         first += session->rank_layers[rank++])
        print_rank(session, rank, first);
    puts(session->ranks > 1 ? "run on rank 0" : "run");
    printf("  placement        %d stages a batch, ", session->stages);
    if (shares_work(session))
        printf("%d on the CPU and the others as below", session->cpu_stages);
    else
        printf("all on the %s", on_gpu ? "GPU" : "CPU");
    puts(options->fuse ? ", fused" : "");
    printf("  routing          prefill %s, decode %s\n", moe_routing_name(options->prefill_routing),
           moe_routing_name(options->decode_routing));
    printf("  workers          %d, under %s\n", options->workers, options->policy);
    if (session->numa_nodes > 1)
        printf("  NUMA             each matrix is cut over %d nodes\n", session->numa_nodes);
    printf("  batch size       %d\n", options->batch_size);
    printf("  pipeline depth   %d\n", options->pipeline_depth);
    printf("  overlap          %s\n", options->overlap ? "on" : "off");
    printf("  context          %d\n", options->context);
    print_size("weights", on_gpu ? session->gpu_weight_bytes : session->host_weight_bytes,
               on_gpu ? "" : ", mapped");
    if (session->paged) {
        printf(
            "  paging           they exceed the memory, so experts are read as they are chosen\n");
        print_size("dense weights", session->resident_bytes, " stay in memory");
    }
    print_size("KV cache", session->cache_bytes, "");
    print_size("buffers", session->buffer_bytes, "");
    for (int i = 0; shares_work(session) && i < session->gpu_count; i++)
        print_gpu(&session->gpus[i], i);
}

bool cli_info(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    struct cli_parser parser = {
        .usage = "info [options]",
        .summary = "Describes the build, the machine, a model, and what a run would use."};
    cli_add_model_options(&parser, &setup);
    cli_add_session_options(&parser, &setup);
    struct moe_system_info system;
    if (!cli_parse(&parser, argc, argv, error) || !moe_system_info(&system, error))
        return false;
    struct moe_model *model = cli_open_model(&setup, error);
    struct moe_session_info session;
    bool ok = model && moe_session_preview(model, &setup.session, &session, error);
    if (ok) {
        print_system(&system);
        print_model(moe_model_info(model));
        printf("  prediction head  %s\n",
               moe_model_has_head(model) ? "yes; the memory below leaves it out" : "no");
        print_session(&session);
    }
    moe_model_close(model);
    return ok;
}
