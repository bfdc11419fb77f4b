#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "runtime/cluster/cluster.h"

enum { SUCCESS, FAILURE, WRONG_USAGE };

static const struct {
    const char *name;
    cli_command_fn *run;
    const char *summary;
    bool uses_ranks; /* otherwise rank 0 runs it alone */
} commands[] = {
    {.name = "run", .run = cli_run, .summary = "generate text from a prompt", .uses_ranks = true},
    {.name = "chat",
     .run = cli_chat,
     .summary = "hold a conversation in the terminal",
     .uses_ranks = true},
    {.name = "serve",
     .run = cli_serve,
     .summary = "answer OpenAI's and Anthropic's requests over HTTP",
     .uses_ranks = true},
    {.name = "batch",
     .run = cli_batch,
     .summary = "answer a file of OpenAI's requests",
     .uses_ranks = true},
    {.name = "pull", .run = cli_pull, .summary = "download a model from Hugging Face"},
    {.name = "bench",
     .run = cli_bench,
     .summary = "measure prefill and decode speed",
     .uses_ranks = true},
    {.name = "tokenize", .run = cli_tokenize, .summary = "list the token ids of a text"},
    {.name = "perplexity",
     .run = cli_perplexity,
     .summary = "score a model on a text",
     .uses_ranks = true},
    {.name = "info",
     .run = cli_info,
     .summary = "describe the build, the machine and a model",
     .uses_ranks = true},
    {.name = "graph", .run = cli_graph, .summary = "check or draw a graph, or list the ops"},
    {.name = "synth",
     .run = cli_synth,
     .summary = "write a model with real shapes and seeded weights"},
    {.name = "apply", .run = cli_apply, .summary = "run a graph from tensors to tensors"},
    {.name = "replay", .run = cli_replay, .summary = "compare expert caches on a recorded routing"},
};

static void print_usage(FILE *out)
{
    fputs("usage: moe-sched COMMAND [options]\n\n"
          "Runs mixture-of-experts language models (GGUF) as task graphs.\n\n",
          out);
    for (int i = 0; i < MOE_COUNT(commands); i++)
        fprintf(out, "  %-12s %s\n", commands[i].name, commands[i].summary);
    fputs("\n'moe-sched COMMAND --help' lists a command's options.\n", out);
}

/* A file would otherwise take a closed stream's number, and get the text that was meant for it.
 * Each is opened in the wrong direction, so using it still fails. */
static void hold_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 &&
            open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) != stream)
            _exit(FAILURE);
}

static bool run_other(const char *word, struct moe_error *error)
{
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        print_usage(stdout);
    else if (strcmp(word, "--version") == 0)
        puts("moe-sched " PACKAGE_VERSION);
    else
        return moe_fail_usage(error, "unknown command '%s'%s", word,
                              *word == '-' ? "; options follow a command, such as run" : "");
    return true;
}

static int report(const struct moe_error *error, const char *command)
{
    if (!error->usage) {
        cli_note("moe-sched: %s", moe_interrupted() ? "interrupted" : error->message);
        return FAILURE;
    }
    cli_note("moe-sched: %s (see 'moe-sched %s%s--help')", error->message, command,
             *command ? " " : "");
    return WRONG_USAGE;
}

int main(int argc, char **argv)
{
    hold_closed_streams();
    if (argc < 2) {
        print_usage(stderr);
        return WRONG_USAGE;
    }
    int index = 0;
    while (index < MOE_COUNT(commands) && strcmp(commands[index].name, argv[1]) != 0)
        index++;
    bool known = index < MOE_COUNT(commands);
    struct moe_error error = {0};
    if (!cli_console_init(&error))
        return report(&error, "");
    bool ok = moe_cluster_join(cli_cluster(), &error);
    int rank = cli_cluster()->ranks.own;
    if (rank > 0)
        cli_console_follow(rank, false);
    cli_catch_signals();
    if (ok && !(known && commands[index].uses_ranks)) {
        moe_cluster_leave(cli_cluster(), SUCCESS, NULL);
        if (rank > 0)
            return SUCCESS;
    }
    ok = ok &&
         (known ? commands[index].run(argc - 1, argv + 1, &error) : run_other(argv[1], &error));
    cli_exit(ok && cli_flush(&error) ? SUCCESS : report(&error, known ? argv[1] : ""), &error);
}
