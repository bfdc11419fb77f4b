/* moe-sched pull, and the options with which other commands name a model on the hub. */
#include <stdlib.h>

#include "cli/setup.h"

void cli_add_hub_options(struct cli_parser *parser, struct cli_hub *hub)
{
    cli_add_option(parser, "--hf-repo REPO[:TAG][@REV]",
                   "or -hf: a model on Hugging Face, downloaded once", .text = &hub->name);
    cli_add_option(parser, "--hf-file PATH", "a file of that repository, in place of a tag",
                   .text = &hub->file);
    cli_add_option(parser, "--offline", "use only what has been downloaded", .flag = &hub->offline);
    parser->takes_llama_flags = true;
}

static bool resolve(const struct cli_hub *hub, bool update, const char **path,
                    struct moe_error *error)
{
    static char *pulled; /* it lasts as long as the arguments do */
    if (hub->name && *path)
        return moe_fail_usage(error, "give only one of --model and -hf");
    if (!hub->name)
        return !hub->file || moe_fail_usage(error, "--hf-file needs -hf");
    if (hub->offline)
        setenv("HF_HUB_OFFLINE", "1", 1);
    free(pulled);
    *path = pulled = update ? moe_pull(hub->name, hub->file, error)
                            : moe_pull_if_missing(hub->name, hub->file, error);
    return pulled != NULL;
}

bool cli_resolve_model(const struct cli_hub *hub, const char **path, struct moe_error *error)
{
    return resolve(hub, false, path, error);
}

bool cli_pull(int argc, char **argv, struct moe_error *error)
{
    struct cli_hub hub = {0};
    const char *operand = NULL, *path = NULL;
    struct cli_parser parser = {
        .usage = "pull OWNER/REPOSITORY[:TAG][@REVISION] [options]",
        .summary =
            "Downloads or updates a model in Hugging Face's shared cache, and prints its path.",
        .operand = &operand};
    cli_add_hub_options(&parser, &hub);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (!operand == !hub.name)
        return moe_fail_usage(error, "name one model to pull, as OWNER/REPOSITORY[:TAG]");
    hub.name = operand ? operand : hub.name;
    if (!resolve(&hub, true, &path, error))
        return false;
    puts(path);
    return true;
}
