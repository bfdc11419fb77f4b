/* libFuzzer's targets: the parsers of GGUF, safetensors and graphs, the tokenizer, and those in
 * serving.c. TARGET names one. run.sh builds and runs them, in the root of the checkout. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loader/safetensors.h"
#include "model/find_graph.h"
#include "model/model.h"
#include "plan/plan.h"
#include "tests/fuzz/targets.h"
#include "text/tokenizer/vocab.h"

enum { PADDED_BYTES = 1 << 20 };

static struct moe_error error;

static void plan(struct moe_graph *graph, const struct moe_file *file, const char *setting)
{
    struct moe_arena arena = {0};
    struct moe_resolved_graph resolved;
    struct moe_network network;
    struct moe_plan made;
    const struct moe_params params = {
        .graph = graph, .model = file, .settings = &setting, .setting_count = setting != NULL};
    if (moe_resolve_graph(&resolved, &params, &arena, &error) &&
        moe_network_make(&network, &resolved, file, &arena, &error))
        moe_plan_make(
            &made, &network,
            (struct moe_limits){
                .rows = 4, .outputs = 1, .context = 64, .sequences = 1, .pages = {1, 1, 1}},
            (struct moe_schedule){.overlap = true, .chain = true}, &arena, &error);
    moe_arena_free(&arena);
}

static void use_gguf(struct moe_file *file)
{
    struct moe_graph graph;
    struct moe_tokens tokens = {0};
    if (!moe_gguf_read(file, &error))
        return;
    if (moe_model_graph(&graph, NULL, file, &file->arena, &error))
        plan(&graph, file, NULL);
    struct moe_vocab *vocab = moe_vocab_read(file, "gpt-2", &error);
    static const char text[] = "It's <|im_end|> 12 the\xc3\xa9\n\xff <s>";
    if (vocab)
        moe_encode(vocab,
                   &(struct moe_span){.text = text, .length = sizeof text - 1, .markup = true}, 1,
                   &tokens, &error);
    moe_vocab_close(vocab);
    free(tokens.ids);
}

static void use_safetensors(struct moe_file *file)
{
    struct moe_graph graph;
    if (moe_safetensors_read(file, &error) &&
        moe_graph_load(&graph, "graphs/qmoe.yaml", &file->arena, &error))
        plan(&graph, file, "k=2");
}

/* The bytes are on the heap, where every stray read is seen. They are tried alone, and then as the
 * head of a file whose weights are zeros, so that a seed need hold no weights. */
static void try_file(void (*use)(struct moe_file *), const uint8_t *data, size_t size)
{
    for (size_t bytes = size; size > 0 && size < PADDED_BYTES; bytes = PADDED_BYTES) {
        uint8_t *copy = calloc(bytes, 1);
        struct moe_file file = {
            .path = "input",
            .mapping = {.data = copy ? memcpy(copy, data, size) : NULL, .size = bytes}};
        if (copy)
            use(&file);
        moe_arena_free(&file.arena);
        free(copy);
        if (bytes == PADDED_BYTES)
            return;
    }
}

static void try_graph(const uint8_t *data, size_t size)
{
    static struct moe_file *model;
    if (!model && !(model = moe_gguf_open("tests/fixtures/tiny.gguf", MOE_GGUF_WHOLE, &error)))
        abort();
    char path[32];
    int descriptor = memfd_create("graph", 0);
    if (write(descriptor, data, size) != (ssize_t)size)
        abort();
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    struct moe_arena arena = {0};
    struct moe_graph graph;
    if (moe_graph_check(path, &error) && moe_graph_load(&graph, path, &arena, &error))
        plan(&graph, model, NULL);
    moe_arena_free(&arena);
    close(descriptor);
}

/* The first byte chooses a vocabulary. A byte-level one must give the text back exactly. */
static void try_text(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"gpt-oss", "granitemoe", "llama",
                                        "mixtral", "olmoe",      "qwen3moe"};
    static struct moe_vocab *vocabs[MOE_COUNT(names)];
    int which = size ? *data / 2 % MOE_COUNT(names) : 0;
    char path[80];
    snprintf(path, sizeof path, "tests/fixtures/architectures/%s.gguf", names[which]);
    if (!vocabs[which] && !(vocabs[which] = moe_vocab_open(path, &error)))
        abort();
    struct moe_tokens tokens = {0};
    struct moe_span text = {
        .text = (const char *)data + 1, .length = size - 1, .markup = size && *data % 2};
    if (size == 0 || !moe_tokens_add(&tokens, 0, &error)) /* so that no BOS is added */
        return;
    bool exact =
        moe_encode(vocabs[which], &text, 1, &tokens, &error) && !vocabs[which]->sentencepiece;
    for (size_t i = 1; exact && i < tokens.count; i++) {
        struct moe_span piece = moe_decode(vocabs[which], tokens.ids[i]);
        if (piece.length > text.length || memcmp(piece.text, text.text, piece.length) != 0)
            abort();
        text = (struct moe_span){.text = text.text + piece.length,
                                 .length = text.length - piece.length};
    }
    if (exact && text.length > 0)
        abort();
    free(tokens.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *target = getenv("TARGET");
    if (!target || strcmp(target, "gguf") == 0)
        try_file(use_gguf, data, size);
    else if (strcmp(target, "safetensors") == 0)
        try_file(use_safetensors, data, size);
    else if (strcmp(target, "graph") == 0)
        try_graph(data, size);
    else if (strcmp(target, "request") == 0)
        try_request(data, size);
    else if (strcmp(target, "reply") == 0)
        try_reply(data, size);
    else
        try_text(data, size);
    return 0;
}
