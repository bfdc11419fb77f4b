/* moe-sched info: the build, the machine, a model, and what a run of it would use. */
#include "cli/options.h"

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
    printf("  GPU              %s%s\n", system->gpu_free_bytes ? "" : "none: ", system->gpu);
    if (system->gpu_free_bytes)
        print_size("GPU memory", system->gpu_free_bytes, " free");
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
    printf("  chat format      %s\n", model->chat ? "yes" : "no");
}

static void print_session(const struct moe_session_info *session,
                          const struct moe_model_info *model)
{
    const struct moe_session_options *options = &session->options;
    bool on_gpu = options->device == MOE_DEVICE_CUDA;
    printf("run\n");
    printf("  placement        %d stages a batch, all on the %s%s\n", session->stages,
           on_gpu ? "GPU" : "CPU", options->fuse ? ", fused" : "");
    printf("  routing          prefill %s, decode %s\n", moe_routing_name(options->prefill_routing),
           moe_routing_name(options->decode_routing));
    printf("  workers          %d, under %s\n", options->workers, options->policy);
    if (session->numa_nodes > 1)
        printf("  NUMA             each matrix is cut over %d nodes\n", session->numa_nodes);
    printf("  batch size       %d\n", options->batch_size);
    printf("  pipeline depth   %d\n", options->pipeline_depth);
    printf("  overlap          %s\n", options->overlap ? "on" : "off");
    printf("  context          %d\n", options->context);
    print_size("weights", on_gpu ? session->gpu_weight_bytes : model->file_bytes,
               on_gpu ? "" : ", mapped");
    print_size("KV cache", session->cache_bytes, "");
    print_size("buffers", session->buffer_bytes, "");
}

bool cli_info(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    struct cli_parser parser = {
        "info [options]", "Describes the build, the machine, a model, and what a run would use."};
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
        print_session(&session, moe_model_info(model));
    }
    moe_model_close(model);
    return ok;
}
