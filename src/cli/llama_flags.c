#include "cli/llama_flags.h"

#include <string.h>

#define SAMPLERS "the samplers here are biases, penalties, top-k, top-p, min-p and the temperature"

static const struct cli_llama_flag flags[] = {
    {.names = "-hf -hfr", .option = "hf-repo"},
    {.names = "-hff", .option = "hf-file"},
    {.names = "-ngl --n-gpu-layers", .option = "gpu-layers"},
    {.names = "-cmoe", .option = "cpu-moe"},
    {.names = "-ncmoe", .option = "n-cpu-moe"},
    {.names = "-dev", .option = "device"},
    {.names = "--ctx-size", .option = "context"},
    {.names = "-ctk", .option = "cache-type-k"},
    {.names = "-ctv", .option = "cache-type-v"},
    {.names = "-ub", .option = "ubatch-size"},
    {.names = "--threads", .option = "workers"},
    {.names = "--n-predict --predict", .option = "max-tokens"},
    {.names = "-np -npl", .option = "parallel"},
    {.names = "--file", .option = "prompt-file"},
    {.names = "-sys --system-prompt", .option = "system"},
    {.names = "-sysf --system-prompt-file", .option = "system-file"},
    {.names = "-no-cnv --no-conversation", .option = "raw"},
    {.names = "--temp", .option = "temperature"},
    {.names = "-s", .option = "seed"},
    {.names = "-r --reverse-prompt", .option = "stop"},
    {.names = "-npp --n-prompt", .option = "prompt-tokens"},
    {.names = "-ntg --n-gen", .option = "gen-tokens"},
    {.names = "--n-depth", .option = "depth"},
    {.names = "-j", .option = "json-schema"},
    {.names = "-jf", .option = "json-schema-file"},

    {.names = "--jinja --mmap --no-mmproj --no-warmup --no-escape --no-display-prompt "
              "--no-context-shift "
              "-cb --cont-batching -kvu --kv-unified -kvo --kv-offload --op-offload --cache-prompt "
              "--metrics --no-webui --simple-io --perf --show-timings --ids",
     .accepted = ""},
    {.names = "-fa --flash-attn",
     .accepted = "on auto 1 true enabled",
     .may_lack_value = true,
     .hint = "attention here is always tiled, as with -fa on"},
    {.names = "-fit --fit",
     .accepted = "on 1 true",
     .may_lack_value = true,
     .hint = "what fits is always placed; --gpu-memory and -ngl limit it"},
    {.names = "-mmp", .accepted = "1", .hint = "the weights are always mapped"},
    {.names = "-sm --split-mode",
     .accepted = "layer",
     .hint = "GPUs share a model by layers; CUDA_VISIBLE_DEVICES chooses them"},
    {.names = "-mg --main-gpu", .accepted = "0", .hint = "CUDA_VISIBLE_DEVICES orders the GPUs"},
    {.names = "--reasoning-format",
     .accepted = "auto deepseek",
     .hint = "reasoning is always kept apart from the answer"},
    {.names = "-rea --reasoning",
     .accepted = "auto",
     .hint = "use --chat-template-kwargs '{\"enable_thinking\": false}', or true"},
    {.names = "--reasoning-budget-message",
     .hint = "at the budget, the reasoning is closed with no message"},
    {.names = "--mirostat --xtc-probability --dry-multiplier --dynatemp-range",
     .accepted = "0 0.0",
     .hint = SAMPLERS},
    {.names = "--typical --typical-p", .accepted = "1 1.0", .hint = SAMPLERS},
    {.names = "-cnv --conversation -i --interactive -if --interactive-first",
     .accepted = "",
     .only_in = "chat",
     .hint = "'moe-sched chat' holds a conversation"},
    {.names = "-st --single-turn",
     .accepted = "",
     .only_in = "run",
     .hint = "'moe-sched run' gives one reply"},

    {.names = "-hft --hf-token", .hint = "set HF_TOKEN, which other users cannot see"},
    {.names = "-mu --model-url -dr --docker-repo",
     .hint = "use -hf, or download the file and use -m"},
    {.names = "--chat-template --no-jinja",
     .hint = "use --chat-template-file, or --raw for no template"},
    {.names = "--reasoning-effort",
     .hint = "use --chat-template-kwargs '{\"reasoning_effort\": \"low\"}', or another level"},
    {.names = "-e --escape", .hint = "a backslash stays as it is; in bash, write $'one\\ntwo'"},
    {.names = "-mli --multiline-input",
     .hint = "in chat, end a line with a backslash, or paste several"},
    {.names = "-sp --special --verbose-prompt", .hint = "--json gives every token's id"},
    {.names = "-o --output -oe", .hint = "use --json"},
    {.names = "-tb --threads-batch", .hint = "-t sets the workers of both prefill and decode"},
    {.names = "-C -Cr -Cb -Crb --cpu-mask --cpu-range --cpu-strict --numa",
     .hint = "the workers follow the affinity mask, so use taskset or numactl"},
    {.names = "--no-mmap --mlock -lm --load-mode", .hint = "the weights are always mapped"},
    {.names = "-ot --override-tensor",
     .hint = "use --cpu-moe or --n-cpu-moe, or give a stage of the graph a device"},
    {.names = "-ts --tensor-split",
     .hint = "GPUs get layers by their free memory, which --gpu-memory caps"},
    {.names = "-nkvo --no-kv-offload", .hint = "a layer's KV cache lies where the layer runs"},
    {.names = "--list-devices", .hint = "'moe-sched info' lists them"},
    {.names = "-rpc --rpc", .hint = "start moe-sched under mpirun"},
    {.names = "--override-kv --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale "
              "--yarn-orig-ctx",
     .hint = "--set overrides a graph's parameters, such as rope_base and rope_factor"},
    {.names = "--context-shift --keep",
     .hint = "a reply ends when the context is full; -c gives more"},
    {.names = "--samplers --sampler-seq --sampling-seq --top-nsigma --top-n-sigma --xtc-threshold",
     .hint = SAMPLERS},
    {.names = "-mm -mmu -mmdev --mmproj --image --audio", .hint = "only text is supported"},
    {.names = "-co --color -v --verbose -lv --log-disable --log-file",
     .hint = "the answer is plain text on standard output, and all else is on standard error"},
    {.names =
         "--spec-type --spec-default --mtp -mtp -md --model-draft --spec-draft-model -hfd -hfrd",
     .hint = "--speculate drafts from n-grams or the model's own head, and is on by default"},
    {.names =
         "--draft --draft-n --draft-max --draft-min --draft-n-min --draft-p-min --spec-draft-n-max "
         "--spec-draft-n-min --spec-draft-p-min --spec-ngram-size-n --spec-ngram-size-m",
     .hint = "a draft is as long as pays; --draft-length fixes its length"},
    {.names =
         "--grammar --grammar-file --lora --lora-scaled "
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
    for (int i = 0; i < MOE_COUNT(flags); i++)
        if (cli_lists(flags[i].names, name))
            return &flags[i];
    return NULL;
}
