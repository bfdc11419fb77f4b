/* Continues several texts at once, each with the tokens that it would get alone.
 *
 *     cc parallel.c $(pkg-config --cflags --libs moesched) -o parallel
 *     [MODEL=model.gguf] ./parallel "It is a truth" "She was" */
#include <math.h>
#include <moe_sched.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TEXTS = 16, MOST_TOKENS = 32 };

static bool submit(struct moe_engine *engine, const struct moe_vocab *vocab, const char *text,
                   struct moe_generation **generation, struct moe_error *error)
{
    struct moe_tokens prompt = {0};
    if (moe_encode(vocab, &(struct moe_span){.text = text, .length = strlen(text)}, 1, &prompt,
                   error))
        *generation = moe_generation_new(engine, prompt.ids, prompt.count, error);
    free(prompt.ids);
    if (!*generation)
        return false;
    moe_generation_set_max_tokens(*generation, MOST_TOKENS);
    return moe_submit(generation, 1, error);
}

/* The others go on meanwhile, and their events are kept until they are read. */
static bool print(struct moe_generation *generation, const struct moe_vocab *vocab,
                  struct moe_error *error)
{
    const struct moe_event *event;
    while ((event = moe_next_event(generation, INFINITY))->kind != MOE_EVENT_END)
        if (event->kind == MOE_EVENT_TOKEN) {
            struct moe_span text = moe_decode(vocab, event->token);
            fwrite(text.text, 1, text.length, stdout);
        }
    puts("\n---");
    if (event->error)
        *error = *event->error;
    return !event->error;
}

int main(int argc, char **argv)
{
    struct moe_error error = {.message = "give from 1 to 16 texts"};
    struct moe_generation *generations[MOST_TEXTS] = {0};
    struct moe_session_options options = moe_session_defaults();
    int count = argc - 1 <= MOST_TEXTS ? argc - 1 : 0;
    struct moe_model *model =
        count ? moe_model_open(&(struct moe_model_options){.path = getenv("MODEL")}, &error) : NULL;
    const struct moe_vocab *vocab = model ? moe_model_vocab(model, &error) : NULL;
    options.context = 4096; /* the pool that they share */
    struct moe_engine *engine = vocab ? moe_engine_new(model, &options, &error) : NULL;
    if (engine)
        moe_engine_set_parallel(engine, MOST_TEXTS);
    bool ok = engine && moe_engine_start(engine, &error);
    for (int i = 0; ok && i < count; i++)
        ok = submit(engine, vocab, argv[1 + i], &generations[i], &error);
    for (int i = 0; ok && i < count; i++)
        ok = print(generations[i], vocab, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    for (int i = 0; i < count; i++)
        moe_generation_close(generations[i]);
    moe_engine_close(engine);
    moe_model_close(model);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
