#include "cli/llama_flags.h"

#include <string.h>

#define SAMPLERS "the samplers here are biases, penalties, top-k, top-p, min-p and the temperature"

static const struct cli_llama_flag flags[] = {
    {"-hf -hfr", "hf-repo"},
    {"-hff", "hf-file"},
    {"-ngl --n-gpu-layers", "gpu-layers"},
    {"-cmoe", "cpu-moe"},
    {"-ncmoe", "n-cpu-moe"},
    {"-dev", "device"},
    {"--ctx-size", "context"},
    {"-ctk", "cache-type-k"},
    {"-ctv", "cache-type-v"},
    {"-ub", "ubatch-size"},
    {"--threads", "workers"},
    {"--n-predict --predict", "max-tokens"},
    {"-np -npl", "parallel"},
    {"--file", "prompt-file"},
    {"-sys --system-prompt", "system"},
    {"-sysf --system-prompt-file", "system-file"},
    {"-no-cnv --no-conversation", "raw"},
    {"--temp", "temperature"},
    {"-s", "seed"},
    {"-r --reverse-prompt", "stop"},
    {"-npp --n-prompt", "prompt-tokens"},
    {"-ntg --n-gen", "gen-tokens"},
    {"--n-depth", "depth"},
    {"-j", "json-schema"},
    {"-jf", "json-schema-file"},

    {"--jinja --mmap --no-mmproj --no-warmup --no-escape --no-display-prompt --no-context-shift "
     "-cb --cont-batching -kvu --kv-unified -kvo --kv-offload --op-offload --cache-prompt "
     "--metrics --no-webui --simple-io --perf --show-timings --ids",
     .accepted = ""},
    {"-fa --flash-attn", .accepted = "on auto 1 true enabled", true,
     .hint = "attention here is always tiled, as with -fa on"},
    {"-fit --fit", .accepted = "on 1 true", true,
     .hint = "what fits is always placed; --gpu-memory and -ngl limit it"},
    {"-mmp", .accepted = "1", .hint = "the weights are always mapped"},
    {"-sm --split-mode", .accepted = "layer",
     .hint = "GPUs share a model by layers; CUDA_VISIBLE_DEVICES chooses them"},
    {"-mg --main-gpu", .accepted = "0", .hint = "CUDA_VISIBLE_DEVICES orders the GPUs"},
    {"--reasoning-format", .accepted = "auto deepseek",
     .hint = "reasoning is always kept apart from the answer"},
    {"-rea --reasoning", .accepted = "auto",
     .hint = "use --chat-template-kwargs '{\"enable_thinking\": false}', or true"},
    {"--reasoning-budget-message",
     .hint = "at the budget, the reasoning is closed with no message"},
    {"--mirostat --xtc-probability --dry-multiplier --dynatemp-range", .accepted = "0 0.0",
     .hint = SAMPLERS},
    {"--typical --typical-p", .accepted = "1 1.0", .hint = SAMPLERS},
    {"-cnv --conversation -i --interactive -if --interactive-first", .accepted = "",
     .only_in = "chat", .hint = "'moe-sched chat' holds a conversation"},
    {"-st --single-turn", .accepted = "", .only_in = "run",
     .hint = "'moe-sched run' gives one reply"},

    {"-hft --hf-token", .hint = "set HF_TOKEN, which other users cannot see"},
    {"-mu --model-url -dr --docker-repo", .hint = "use -hf, or download the file and use -m"},
    {"--chat-template --no-jinja", .hint = "use --chat-template-file, or --raw for no template"},
    {"--reasoning-effort",
     .hint = "use --chat-template-kwargs '{\"reasoning_effort\": \"low\"}', or another level"},
    {"-e --escape", .hint = "a backslash stays as it is; in bash, write $'one\\ntwo'"},
    {"-mli --multiline-input", .hint = "in chat, end a line with a backslash, or paste several"},
    {"-sp --special --verbose-prompt", .hint = "--json gives every token's id"},
    {"-o --output -oe", .hint = "use --json"},
    {"-tb --threads-batch", .hint = "-t sets the workers of both prefill and decode"},
    {"-C -Cr -Cb -Crb --cpu-mask --cpu-range --cpu-strict --numa",
     .hint = "the workers follow the affinity mask, so use taskset or numactl"},
    {"--no-mmap --mlock -lm --load-mode", .hint = "the weights are always mapped"},
    {"-ot --override-tensor",
     .hint = "use --cpu-moe or --n-cpu-moe, or give a stage of the graph a device"},
    {"-ts --tensor-split", .hint = "GPUs get layers by their free memory, which --gpu-memory caps"},
    {"-nkvo --no-kv-offload", .hint = "a layer's KV cache lies where the layer runs"},
    {"--list-devices", .hint = "'moe-sched info' lists them"},
    {"-rpc --rpc", .hint = "start moe-sched under mpirun"},
    {"--override-kv --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx",
     .hint = "--set overrides a graph's parameters, such as rope_base and rope_factor"},
    {"--context-shift --keep", .hint = "a reply ends when the context is full; -c gives more"},
    {"--samplers --sampler-seq --sampling-seq --top-nsigma --top-n-sigma --xtc-threshold",
     .hint = SAMPLERS},
    {"-mm -mmu -mmdev --mmproj --image --audio", .hint = "only text is supported"},
    {"-co --color -v --verbose -lv --log-disable --log-file",
     .hint = "the answer is plain text on standard output, and all else is on standard error"},
    {"--spec-type --spec-default --mtp -mtp -md --model-draft --spec-draft-model -hfd -hfrd",
     .hint = "--speculate drafts from n-grams or the model's own head, and is on by default"},
    {"--draft --draft-n --draft-max --draft-min --draft-n-min --draft-p-min --spec-draft-n-max "
     "--spec-draft-n-min --spec-draft-p-min --spec-ngram-size-n --spec-ngram-size-m",
     .hint = "a draft is as long as pays; --draft-length fixes its length"},
    {"--grammar --grammar-file --lora --lora-scaled "
     "--prompt-cache --swa-full -Cbd -Cd -Crbd -Crd -ag -bf -bs -cl -cmoed -cms "
     "-cram -ctkd -ctvd -ctxcp -devd -embd -fitc -fitp -fitt -gan -gaw -lcd -lcs -lzm "
     "-ncffn -ncmoed -ngld -no-ag -no-kvu -nocb -nopo -nr -ns -otd -pg -pps -ptc -sps -tbd -td "
     "-tgs -to"},
};

bool cli_lists(const char *list, const char *word)
{
    for (size_t length; *list; list += length + (list[length] == ' ')) {
        length = strcspn(list, " ");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
    }
    return false;
}

const struct cli_llama_flag *cli_find_llama_flag(const char *name)
{
    for (int i = 0; i < CLI_COUNT(flags); i++)
        if (cli_lists(flags[i].names, name))
            return &flags[i];
    return NULL;
}
