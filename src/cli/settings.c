/* The options that say how and where a model runs. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/setup.h"

/* The value whose name is the first `length` bytes of `text`, or -1. */
static int value_named(const char *(*name_of)(int), const char *text, size_t length)
{
    for (int value = 0; name_of(value); value++)
        if (strlen(name_of(value)) == length && strncmp(name_of(value), text, length) == 0)
            return value;
    return -1;
}

static bool parse_device(const char *text, void *target, struct moe_error *error)
{
    bool none = strcmp(text, "none") == 0; /* as llama.cpp says it */
    int device = none ? MOE_DEVICE_CPU : value_named(moe_device_name, text, strlen(text));
    if (device < 0)
        return moe_fail_usage(error, "--device takes auto, cpu or cuda, not '%s'", text);
    ((struct moe_session_options *)target)->device = device;
    return true;
}

static bool skip(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

static bool parse_routing(const char *text, void *target, struct moe_error *error)
{
    struct moe_session_options *session = target;
    const char *at = text;
    do {
        bool prefill = skip(&at, "prefill="), decode = !prefill && skip(&at, "decode=");
        size_t length = strcspn(at, ",");
        int mode = value_named(moe_routing_name, at, length);
        if (mode < 0 || (!prefill && !decode && length < strlen(text)))
            return moe_fail_usage(error,
                                  "--routing takes auto, device, host or dense, or one for each "
                                  "phase as in prefill=host,decode=device, not '%s'",
                                  text);
        if (!decode)
            session->prefill_routing = mode;
        if (!prefill)
            session->decode_routing = mode;
        at += length;
    } while (skip(&at, ","));
    return true;
}

static bool read_size(const char *text, size_t *bytes)
{
    static const char units[] = "KMGT";
    char *end;
    double size = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    const char *rest = end + (unit != NULL);
    if (unit)
        size = ldexp(size, 10 * (int)(unit - units + 1));
    bool is_size = isdigit((unsigned char)*text) && size < 0x1p62 &&
                   (!*rest || strcasecmp(rest, "B") == 0 || (unit && strcasecmp(rest, "iB") == 0));
    *bytes = is_size ? (size_t)fmax(size, 1) : 0; /* to the library, 0 is no limit on memory */
    return is_size;
}

static bool parse_size(const char *text, void *target, struct moe_error *error)
{
    return read_size(text, target) || strcmp(text, "auto") == 0 ||
           moe_fail_usage(error,
                          "--gpu-memory and --host-memory take a size such as 512K or 6G, not '%s'",
                          text);
}

static bool parse_expert_cache(const char *text, void *target, struct moe_error *error)
{
    struct cli_setup *setup = target;
    struct moe_session_options *options = &setup->settings.options;
    options->whole_layers = strcmp(text, "on") != 0;
    options->expert_cache = !options->whole_layers || strcmp(text, "auto") == 0;
    return options->expert_cache || strcmp(text, "off") == 0 ||
           moe_fail_usage(error, "--expert-cache takes on or off, or auto, not '%s'", text);
}

static bool parse_speeds(const char *text, void *target, struct moe_error *error)
{
    struct moe_speeds *speeds = target;
    const struct {
        const char *name;
        double *value;
    } fields[] = {
        {.name = "cpu-read=", .value = &speeds->cpu_bytes},
        {.name = "cpu-multiply=", .value = &speeds->cpu_multiply_adds},
        {.name = "gpu-read=", .value = &speeds->gpu_bytes},
        {.name = "gpu-multiply=", .value = &speeds->gpu_multiply_adds},
        {.name = "bus=", .value = &speeds->bus_bytes},
    };
    const char *at = text;
    do {
        int i = 0;
        while (i < MOE_COUNT(fields) && !skip(&at, fields[i].name))
            i++;
        char *end;
        double speed = strtod(at, &end);
        if (i == MOE_COUNT(fields) || end == at || (*end && *end != ','))
            return moe_fail_usage(error,
                                  "--speeds takes any of cpu-read, cpu-multiply, gpu-read, "
                                  "gpu-multiply and bus, as in cpu-read=60,bus=25, not '%s'",
                                  text);
        if (!(speed >= 1e-6 && speed <= 1e9))
            return moe_fail_usage(error, "a speed must be from 1e-6 to 1e9, but --speeds has %s%g",
                                  fields[i].name, speed);
        *fields[i].value = 1e9 * speed;
        at = end;
    } while (skip(&at, ","));
    return true;
}

void cli_add_speeds_option(struct cli_parser *parser, struct moe_speeds *speeds)
{
    cli_add_option(parser, "--speeds NAME=X,...",
                   "for the expert cache to assume, in GB/s and G multiply-adds/s",
                   .parse = parse_speeds, .target = speeds);
}

void cli_add_schedule_options(struct cli_parser *parser, struct cli_setup *setup)
{
    struct moe_session_options *session = &setup->settings.options;
    cli_add_option(parser, "-b, --batch-size N",
                   "tokens in a prefill chunk (default 512; GPUs take more)",
                   .integer = &session->batch_size, .least = 1, .sweeps = true);
    cli_add_option(parser, "-t, --workers N", "CPU workers (default: one a core)",
                   .integer = &session->workers, .least = 1, .takes_minus_one = true,
                   .sweeps = true);
    cli_add_option(parser, "--sched NAME",
                   "StarPU's scheduling policy (default lws, or offload on several devices)",
                   .text = &session->policy, .sweeps = true);
    cli_add_option(parser, "--pipeline-depth N",
                   "prefill chunks in flight; 0 waits after every layer",
                   .integer = &session->pipeline_depth, .sweeps = true);
    cli_add_option(parser, "--overlap on|off", "lets independent stages run together (default on)",
                   .toggle = &session->overlap, .sweeps = true);
    cli_add_option(parser, "--device NAME",
                   "cpu, cuda, or auto for any GPUs that have room (default)",
                   .parse = parse_device, .target = session);
    cli_add_option(parser, "--gpu-memory SIZE",
                   "the most to take on each GPU, as 6G (default: nearly all)", .parse = parse_size,
                   .target = &session->gpu_memory);
    cli_add_option(parser, "--expert-cache on|off|auto",
                   "off keeps whole layers' experts on a GPU; auto mixes both (default)",
                   .parse = parse_expert_cache, .target = setup, .sweeps = true);
    cli_add_option(parser, "--routing MODE",
                   "auto, device, host or dense; or prefill=MODE,decode=MODE",
                   .parse = parse_routing, .target = session);
    cli_add_option(parser, "--fuse on|off",
                   "makes one task of several stages, where that is faster (default on)",
                   .toggle = &session->fuse, .sweeps = true);
    cli_add_speeds_option(parser, &session->speeds);
}

static bool parse_split(const char *text, void *target, struct moe_error *error)
{
    struct cli_setup *setup = target;
    struct moe_tokens shares = {0};
    bool ok = cli_parse_list("--split", text, &shares, error) &&
              (shares.count <= MOE_MAX_RANKS ||
               moe_fail_usage(error, "--split takes up to %d numbers", MOE_MAX_RANKS));
    if (ok) {
        memcpy(setup->settings.split, shares.ids, shares.count * sizeof *shares.ids);
        setup->settings.split_count = (int)shares.count;
    }
    free(shares.ids);
    return ok;
}

static bool parse_gpu_layers(const char *text, void *target, struct moe_error *error)
{
    struct cli_setup *setup = target;
    bool all = strcmp(text, "auto") == 0 || strcmp(text, "all") == 0 || strcmp(text, "-1") == 0;
    char *end;
    long layers = strtol(text, &end, 10);
    if (!all && (!isdigit((unsigned char)*text) || *end))
        return moe_fail_usage(error, "-ngl takes a number of layers, auto or all, not '%s'", text);
    setup->settings.options.gpu_layers = all || layers > CLI_MAX_COUNT ? MOE_AUTO : (int)layers;
    return true;
}

static bool parse_kv_type(const char *text, void *target, struct moe_error *error)
{
    int type = 0;
    while (moe_kv_type_name(type) && strcasecmp(moe_kv_type_name(type), text) != 0)
        type++;
    *(enum moe_kv_type *)target = type;
    return moe_kv_type_name(type) ||
           moe_fail_usage(error, "the KV cache's type is f16 or q8_0, not '%s'", text);
}

static bool parse_both_kv_types(const char *text, void *target, struct moe_error *error)
{
    struct cli_setup *setup = target;
    return parse_kv_type(text, &setup->settings.kv_types.keys, error) &&
           parse_kv_type(text, &setup->settings.kv_types.values, error);
}

void cli_add_session_options(struct cli_parser *parser, struct cli_setup *setup)
{
    cli_add_schedule_options(parser, setup);
    cli_add_option(parser, "-c, --context N",
                   "positions in the KV cache; 0 is the model's whole context",
                   .integer = &setup->settings.options.context);
    cli_add_option(parser, "--kv-type TYPE",
                   "of the KV cache: f16, or q8_0 for half the memory (default f16)",
                   .parse = parse_both_kv_types, .target = setup);
    cli_add_option(parser, "--cache-type-k TYPE", "or -ctk: the same, for its keys alone",
                   .parse = parse_kv_type, .target = &setup->settings.kv_types.keys);
    cli_add_option(parser, "--cache-type-v TYPE", "or -ctv: for its values alone",
                   .parse = parse_kv_type, .target = &setup->settings.kv_types.values);
    cli_add_option(parser, "--ubatch-size N", "or -ub: as -b; with both, the smaller counts",
                   .integer = &setup->ubatch_size, .least = 1, .sweeps = true);
    cli_add_option(parser, "--gpu-layers N",
                   "or -ngl: the most layers on GPUs (default: all that fit)",
                   .parse = parse_gpu_layers, .target = setup);
    cli_add_option(parser, "--cpu-moe", "keep all routed experts on the CPU",
                   .flag = &setup->cpu_experts);
    cli_add_option(parser, "--n-cpu-moe N", "keep those of the first N layers there",
                   .integer = &setup->settings.options.cpu_expert_layers);
    cli_add_option(parser, "--host-memory SIZE",
                   "the most RAM to count on (default: all that is available)", .parse = parse_size,
                   .target = &setup->settings.options.host_memory);
    cli_add_option(parser, "--split N,N",
                   "each rank's share of the layers (default: by its memory)", .parse = parse_split,
                   .target = setup);
}

void cli_add_parallel_option(struct cli_parser *parser, struct cli_setup *setup)
{
    cli_add_option(parser, "--parallel N",
                   "or -np: sequences to have room for; the command uses one",
                   .integer = &setup->settings.parallel, .least = 1);
}

static bool parse_cache_size(const char *text, void *target, struct moe_error *error)
{
    return read_size(text, target) ||
           moe_fail_usage(error, "--cache-size takes a size such as 500M or 20G, not '%s'", text);
}

void cli_add_cache_options(struct cli_parser *parser, struct cli_setup *setup)
{
    cli_add_option(parser, "--cache-dir DIR",
                   "keeps what prompts have computed there, for later runs",
                   .text = &setup->settings.options.cache_dir);
    cli_add_option(parser, "--cache-size SIZE", "the most to keep in that folder (default 16G)",
                   .parse = parse_cache_size, .target = &setup->settings.options.cache_size);
}

static bool parse_speculation(const char *text, void *target, struct moe_error *error)
{
    int kind = value_named(moe_speculation_name, text, strlen(text));
    if (kind < 0)
        return moe_fail_usage(error, "--speculate takes auto, off, ngram or mtp, not '%s'", text);
    *(enum moe_speculation *)target = kind;
    return true;
}

void cli_add_speculation_options(struct cli_parser *parser, struct cli_setup *setup)
{
    setup->settings.speculation = MOE_SPECULATE_AUTO;
    cli_add_option(parser, "--speculate KIND",
                   "auto, off, ngram or mtp; it changes no token (default auto)",
                   .parse = parse_speculation, .target = &setup->settings.speculation);
    cli_add_option(parser, "--draft-length N",
                   "tokens to guess a step, 1 to 15 (default auto: as many as pay)",
                   .integer = &setup->settings.draft_length, .least = 1, .most = MOE_LONGEST_DRAFT);
}

void cli_resolve_session(struct cli_setup *setup, const struct moe_model *model)
{
    struct moe_session_options *session = &setup->settings.options;
    if (session->context == 0)
        session->context = moe_model_info(model)->context;
    if (setup->ubatch_size &&
        (session->batch_size == MOE_AUTO || setup->ubatch_size < session->batch_size))
        session->batch_size = setup->ubatch_size;
    if (setup->cpu_experts)
        session->cpu_expert_layers = CLI_MAX_COUNT;
}
