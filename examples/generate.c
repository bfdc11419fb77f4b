/* Continues a text with a model's likeliest tokens.
 *
 *     cc generate.c $(pkg-config --cflags --libs moesched) -o generate
 *     ./generate "It is a truth" [model.gguf] */
#include <moe_sched.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 32 };

static bool generate(struct moe_model *model, const struct moe_vocab *vocab,
                     const struct moe_tokens *prompt, struct moe_error *error)
{
    struct moe_session_options options = moe_session_defaults();
    options.context = (int)prompt->count + MOST_TOKENS;
    struct moe_session *session = moe_session_open(model, &options, error);
    int32_t last, next;
    struct moe_request request = {
        .tokens = prompt->ids, .count = prompt->count, .logit_count = 1, .best = &next};
    bool ok = session != NULL;
    for (int i = 0; ok && i < MOST_TOKENS; i++) {
        ok = moe_evaluate(session, &request, error);
        if (!ok || moe_model_stops_at(model, next))
            break;
        struct moe_span text = moe_decode(vocab, next);
        fwrite(text.text, 1, text.length, stdout);
        last = next;
        request.tokens = &last;
        request.count = 1;
    }
    moe_session_close(session);
    return ok;
}

int main(int argc, char **argv)
{
    const char *text = argc > 1 ? argv[1] : "It is a truth";
    struct moe_error error;
    struct moe_tokens prompt = {0};
    struct moe_model *model =
        moe_model_open(&(struct moe_model_options){.path = argc > 2 ? argv[2] : NULL}, &error);
    const struct moe_vocab *vocab = model ? moe_model_vocab(model, &error) : NULL;
    bool ok = vocab &&
              moe_encode(vocab, &(struct moe_span){.text = text, .length = strlen(text)}, 1,
                         &prompt, &error) &&
              generate(model, vocab, &prompt, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    free(prompt.ids);
    moe_model_close(model);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
