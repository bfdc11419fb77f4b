/* moe-sched run: one generation, printed as it comes. */
#include <stdlib.h>

#include "cli/prompt.h"

#define DEMO_PROMPT "Chapter 1\n"

struct timing {
    size_t tokens;
    double seconds;
};

struct run {
    struct cli_setup setup;
    struct cli_prompt prompt;
    struct moe_sampling sampling;
    const char *logits_path;
    int max_tokens;
    bool ignore_eos, json;

    struct moe_model *model;
    const struct moe_vocab *vocab; /* NULL if the file has none that can be read */
    struct moe_engine *engine;
    struct moe_sampler *sampler;
    struct cli_npy logits;
    struct moe_reply reply;
    struct cli_stream streams[MOE_REPLY_MARKUP]; /* of the answer and the reasoning */
    struct cli_text texts[MOE_REPLY_MARKUP];     /* for --json */

    struct moe_tokens prompt_tokens, generated;
    enum moe_finish finish;
    struct timing prefill, decode;
};

static bool parse(struct run *run, int argc, char **argv, struct moe_error *error)
{
    run->max_tokens = 256;
    const struct cli_option options[] = {
        {"max-tokens", 'n', "N", "tokens to generate; 0 runs just the prompt (default 256)",
         .integer = &run->max_tokens, .most = CLI_MAX_COUNT},
        {"ignore-eos", 0, NULL, "go on past stop tokens", .flag = &run->ignore_eos},
        {"logits", 0, "FILE", "save every evaluated position's logits as .npy",
         .text = &run->logits_path},
        {"json", 0, NULL, "print one JSON object in place of the text", .flag = &run->json},
    };
    struct cli_parser parser = {"run [options]", "Generates text from a prompt."};
    cli_add_model_options(&parser, &run->setup);
    cli_add_prompt_options(&parser, &run->prompt);
    cli_add(&parser, options, CLI_COUNT(options));
    cli_add_sampling_options(&parser, &run->sampling);
    cli_add_session_options(&parser, &run->setup);
    cli_add_profile_options(&parser, &run->setup);
    if (!cli_parse(&parser, argc, argv, error) || !cli_prompt_check(&run->prompt, error))
        return false;
    if (!run->setup.model.path && !run->prompt.text && !run->prompt.file && !run->prompt.ids)
        run->prompt.text = DEMO_PROMPT;
    return true;
}

static bool start_engine(struct run *run, struct moe_error *error)
{
    struct moe_session_options *options = &run->setup.session;
    size_t count = run->prompt_tokens.count, needed = count + run->max_tokens;
    size_t context =
        options->context != MOE_AUTO ? options->context : moe_model_info(run->model)->context;
    if (count > context)
        return cli_fail(error, "the prompt has %zu tokens, but the context holds %zu", count,
                        context);
    if (options->context == MOE_AUTO && needed < context)
        options->context = (int)needed;
    options->all_logits = run->logits_path != NULL;
    run->engine = cli_start_engine(run->model, options, (struct cli_engine_options){1}, error);
    return run->engine != NULL;
}

static bool open_outputs(struct run *run, struct moe_error *error)
{
    const struct moe_model_info *info = moe_model_info(run->model);
    const char *path = run->logits_path;
    for (int part = 0; part < CLI_COUNT(run->streams); part++) {
        struct cli_text *text = &run->texts[part];
        FILE *console = part == MOE_REPLY_ANSWER ? stdout : stderr;
        run->streams[part].out = run->json ? open_memstream(&text->data, &text->length) : console;
        if (!run->streams[part].out)
            return cli_fail(error, "out of memory");
    }
    for (const char *const *file = info->files; *file; file++)
        if (!cli_output_spares(path, *file, error))
            return false;
    return !path || (cli_output_spares(path, info->graph, error) &&
                     cli_output_spares(path, run->prompt.file, error) &&
                     cli_npy_open(&run->logits, path, info->vocabulary, error));
}

static bool prepare(struct run *run, struct moe_error *error)
{
    run->model = cli_open_model(&run->setup, error);
    if (!run->model || !cli_prompt_encode(&run->prompt, run->model, &run->prompt_tokens, error))
        return false;
    run->vocab = moe_model_vocab(run->model, error);
    if (!run->vocab) /* the prompt was ids */
        cli_note("moe-sched: warning: %s; tokens will be shown as ids", error->message);
    run->sampler = moe_sampler_open(&run->sampling, moe_model_info(run->model)->vocabulary, error);
    return run->sampler && open_outputs(run, error) && start_engine(run, error);
}

static bool save_logits(const float *logits, size_t position, void *npy, struct moe_error *error)
{
    (void)position;
    return cli_npy_add(npy, logits, error);
}

static void end_text(struct run *run, enum moe_reply_part part)
{
    struct cli_stream *stream = &run->streams[part];
    if (run->json)
        cli_stream_finish(stream);
    else
        cli_stream_end_line(stream);
    fflush(stream->out);
}

static bool emit(struct run *run, int32_t token, struct moe_error *error)
{
    char id[16];
    struct moe_span text = {
        id, snprintf(id, sizeof id, "%s%d", run->generated.count ? " " : "", token)};
    if (run->vocab)
        text = moe_decode(run->vocab, token);
    enum moe_reply_part part = text.markup ? MOE_REPLY_MARKUP : MOE_REPLY_ANSWER;
    if (!run->prompt.raw && !run->prompt.ids && moe_model_info(run->model)->chat)
        part = moe_read_reply(run->model, &run->reply, token);
    if (part == MOE_REPLY_MARKUP)
        end_text(run, MOE_REPLY_REASONING);
    else
        cli_stream_write(&run->streams[part], text);
    return moe_tokens_add(&run->generated, token, error) && cli_flush(error);
}

/* Each token was decoded, but for one that reached a limit. */
static bool take_end(struct run *run, const struct moe_event *end, struct moe_error *error)
{
    size_t undecoded = end->finish != MOE_FINISH_STOP && run->generated.count > 0;
    run->finish = end->finish;
    run->prefill = (struct timing){run->prompt_tokens.count, end->prompt_seconds};
    run->decode.tokens = run->generated.count - undecoded;
    run->decode.seconds = run->decode.tokens ? end->seconds - end->prompt_seconds : 0;
    return cli_check_end(end, error);
}

static bool generate(struct run *run, struct moe_error *error)
{
    struct moe_generation *generation =
        moe_generation_new(run->engine, run->prompt_tokens.ids, run->prompt_tokens.count, error);
    if (!generation)
        return false;
    moe_generation_set_max_tokens(generation, run->max_tokens);
    moe_generation_set_sampler(generation, run->sampler);
    moe_generation_set_ignore_eos(generation, run->ignore_eos || !run->vocab);
    if (run->logits_path)
        moe_generation_set_on_logits(generation, 0, save_logits, &run->logits);
    bool ok = moe_submit(&generation, 1, error);
    const struct moe_event *event = NULL;
    while (ok && (event = cli_next_event(generation))->kind == MOE_EVENT_TOKEN)
        ok = emit(run, event->token, error);
    ok = ok && take_end(run, event, error);
    moe_generation_close(generation);
    end_text(run, MOE_REPLY_REASONING);
    end_text(run, MOE_REPLY_ANSWER);
    return ok;
}

static double rate(struct timing timing)
{
    return timing.tokens ? (double)timing.tokens / timing.seconds : 0;
}

static json_t *timing_json(struct timing timing)
{
    if (!cli_has_clock())
        return json_pack("{sI sn sn}", "tokens", (json_int_t)timing.tokens, "seconds",
                         "tokens_per_second");
    return json_pack("{sI sf sf}", "tokens", (json_int_t)timing.tokens, "seconds", timing.seconds,
                     "tokens_per_second", rate(timing));
}

static bool report(const struct run *run, struct moe_error *error)
{
    static const char *const reasons[] = {[MOE_FINISH_STOP] = "stop",
                                          [MOE_FINISH_LENGTH] = "length",
                                          [MOE_FINISH_CONTEXT] = "context"};
    if (run->finish == MOE_FINISH_CONTEXT)
        cli_note("moe-sched: stopped at the end of the context");
    if (cli_has_clock())
        cli_note("prefill: %zu tokens, %.1f tokens/s; decode: %zu tokens, %.1f tokens/s",
                 run->prefill.tokens, rate(run->prefill), run->decode.tokens, rate(run->decode));
    if (!run->json)
        return cli_report_profile(run->engine, NULL, error);
    const struct cli_text *answer = &run->texts[MOE_REPLY_ANSWER],
                          *reasoning = &run->texts[MOE_REPLY_REASONING];
    return cli_print_result(
        run->engine,
        json_pack("{so so ss% ss% ss sI s{so so}}", "prompt_tokens",
                  cli_json_tokens(&run->prompt_tokens), "tokens", cli_json_tokens(&run->generated),
                  "text", answer->data, answer->length, "reasoning", reasoning->data,
                  reasoning->length, "finish_reason", reasons[run->finish], "seed",
                  (json_int_t)run->sampling.seed, "timings", "prefill", timing_json(run->prefill),
                  "decode", timing_json(run->decode)),
        error);
}

bool cli_run(int argc, char **argv, struct moe_error *error)
{
    struct run run = {0};
    bool ok = parse(&run, argc, argv, error) && prepare(&run, error) && generate(&run, error);
    ok = cli_npy_close(&run.logits, ok, error) && report(&run, error);
    for (int part = 0; run.json && part < CLI_COUNT(run.streams); part++) {
        if (run.streams[part].out)
            fclose(run.streams[part].out);
        free(run.texts[part].data);
    }
    free(run.prompt_tokens.ids);
    free(run.generated.ids);
    moe_sampler_close(run.sampler);
    ok = cli_finish_trace(run.engine, ok, error);
    moe_engine_close(run.engine);
    moe_model_close(run.model);
    return ok;
}
