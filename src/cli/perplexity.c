/* moe-sched perplexity, by llama-perplexity's method: the text is cut into chunks of one context,
 * each evaluated afresh, and only a chunk's second half is scored. Over the n scored tokens:
 *
 *     loss           = -log p(token | the tokens before it in its chunk)
 *     perplexity     = exp(mean(loss))
 *     standard error = perplexity * sqrt((mean(loss^2) - mean(loss)^2) / (n - 1))
 */
#include <stdlib.h>

#include "cli/setup.h"

enum { DEFAULT_CONTEXT = 512, LEAST_CONTEXT = 4 };

struct scoring {
    struct cli_setup setup;
    const char *file;
    int most_chunks;
    bool json;

    struct moe_model *model;
    struct moe_engine *engine;
    struct moe_tokens tokens;
    size_t context, chunks;
    const int32_t *chunk;
    double count, sum, squares; /* of the losses */
};

static bool parse(struct scoring *work, int argc, char **argv, struct moe_error *error)
{
    struct cli_parser parser = {
        .usage = "perplexity -f FILE [options]",
        .summary = "Scores a model on a text, in chunks of --context tokens (default 512)."};
    cli_add_model_options(&parser, &work->setup);
    cli_add_option(&parser, "-f, --prompt-file FILE", "the text; - is standard input",
                   .text = &work->file);
    cli_add_option(&parser, "--chunks N", "score only the first N chunks",
                   .integer = &work->most_chunks, .least = 1);
    cli_add_option(&parser, "--json", "print one JSON object", .flag = &work->json);
    cli_add_session_options(&parser, &work->setup);
    cli_add_profile_options(&parser, &work->setup);
    return cli_parse(&parser, argc, argv, error) &&
           (work->file || moe_fail_usage(error, "give the text with -f FILE"));
}

static bool prepare(struct scoring *work, struct moe_error *error)
{
    work->model = cli_open_model(&work->setup, error);
    const struct moe_vocab *vocab = work->model ? moe_model_vocab(work->model, error) : NULL;
    struct moe_bytes text = {0};
    bool ok = vocab && cli_read_text(NULL, work->file, &text, error) &&
              moe_encode(vocab, &(struct moe_span){.text = text.data, .length = text.length}, 1,
                         &work->tokens, error);
    free(text.data);
    if (!ok)
        return false;

    struct moe_session_options *options = &work->setup.settings.options;
    if (options->context == MOE_AUTO)
        options->context = (int)fmin(DEFAULT_CONTEXT, moe_model_info(work->model)->context);
    if (options->context < LEAST_CONTEXT)
        return moe_fail_usage(error, "scoring needs a context of at least %d", LEAST_CONTEXT);
    work->context = options->context;
    work->chunks = work->tokens.count / work->context;
    if (work->chunks == 0)
        return moe_fail(error, "%s has %zu tokens, but one chunk needs %zu", work->file,
                        work->tokens.count, work->context);
    if (work->most_chunks && (size_t)work->most_chunks < work->chunks)
        work->chunks = work->most_chunks;
    bool add_bos;
    int32_t bos = moe_vocab_bos(vocab, &add_bos);
    for (size_t i = 0; add_bos && i < work->chunks; i++)
        work->tokens.ids[i * work->context] = bos;
    options->all_logits = true;
    work->engine = moe_engine_run(work->model, &work->setup.settings, error);
    return work->engine != NULL;
}

static bool score_position(const float *logits, size_t index, void *user, struct moe_error *error)
{
    struct scoring *work = user;
    if (index + 1 == work->context) /* the next token is in the next chunk */
        return true;
    (void)error;
    struct moe_logprob next;
    moe_logprobs(logits, moe_model_info(work->model)->vocabulary, work->chunk[index + 1], 0, &next);
    double loss = -next.logprob;
    work->count++;
    work->sum += loss;
    work->squares += loss * loss;
    return true;
}

static bool score(struct scoring *work, struct moe_error *error)
{
    for (size_t i = 0; i < work->chunks; i++) {
        cli_progress_part("scoring", i, work->chunks);
        work->chunk = work->tokens.ids + i * work->context;
        if (!cli_evaluate(work->engine, work->chunk, work->context, work->context / 2,
                          score_position, work, error))
            return false;
    }
    double mean = work->sum / work->count,
           variance = fmax(work->squares / work->count - mean * mean, 0);
    double perplexity = exp(mean), spread = perplexity * sqrt(variance / fmax(work->count - 1, 1));
    if (!isfinite(spread))
        return moe_fail(error, "the perplexity is too large to state: e^%g", mean);
    if (work->json)
        return cli_print_result(
            work->engine,
            json_pack("{sf sf sI sI so}", "perplexity", perplexity, "standard_error", spread,
                      "chunks", (json_int_t)work->chunks, "scored_tokens", (json_int_t)work->count,
                      "setup", moe_setup_json(work->model, work->engine->config)),
            error);
    printf("perplexity: %.4f +/- %.4f (%.0f tokens in %zu chunks)\n", perplexity, spread,
           work->count, work->chunks);
    return cli_flush(error) && cli_report_profile(work->engine, NULL, error);
}

bool cli_perplexity(int argc, char **argv, struct moe_error *error)
{
    struct scoring work = {0};
    bool ok = parse(&work, argc, argv, error) && prepare(&work, error) && score(&work, error);
    free(work.tokens.ids);
    ok = cli_finish_trace(work.engine, ok, error);
    moe_engine_close(work.engine);
    moe_model_close(work.model);
    return ok;
}
