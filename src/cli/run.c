/* moe-sched run: one generation, printed as it comes. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/prompt.h"
#include "cli/reply.h"
#include "cli/sampling.h"
#include "cli/setup.h"
#include "model/model.h"

/* Plain text has no turn that would end it, and neither has a reply with --ignore-eos. */
enum { ENDLESS_REPLY_TOKENS = 256 };

struct timing {
    size_t tokens;
    double seconds;
};

struct run {
    struct cli_setup setup;
    struct cli_prompt prompt;
    struct cli_sampling sampling;
    const char *logits_path, *head_logits_path, *dump, *schema, *schema_path;
    int max_tokens; /* -1 for no limit; INT_MIN without the flag, until the prompt is known */
    int top_count;  /* for --logprobs; INT_MIN without it */
    bool ignore_eos, json;

    struct moe_model *model;
    const struct moe_vocab *vocab; /* NULL if the file has none that can be read */
    struct moe_engine *engine;
    struct moe_sampler *sampler;
    struct cli_npy logits, head_logits;
    struct cli_reply reply;

    struct moe_tokens generated;
    enum moe_finish finish;
    struct timing prefill, decode;
    size_t cached; /* tokens of the prompt, which `prefill` leaves out */
    size_t drafted, accepted;
};

static bool parse(struct run *run, int argc, char **argv, struct moe_error *error)
{
    run->max_tokens = INT_MIN;
    run->top_count = INT_MIN;
    struct cli_parser parser = {.usage = "run [options]",
                                .summary = "Generates text from a prompt."};
    cli_add_model_options(&parser, &run->setup);
    cli_add_prompt_options(&parser, &run->prompt);
    cli_add_option(
        &parser, "-n, --max-tokens N",
        "tokens to generate; -1 has no limit (default: a whole turn, or 256 of plain text)",
        .integer = &run->max_tokens, .takes_minus_one = true);
    cli_add_option(&parser, "--ignore-eos", "go on past stop tokens", .flag = &run->ignore_eos);
    cli_add_option(&parser, "--json-schema JSON",
                   "the answer is to fit this JSON Schema; {} allows any JSON",
                   .text = &run->schema);
    cli_add_option(&parser, "--json-schema-file FILE", "the same, from a file",
                   .text = &run->schema_path);
    cli_add_option(&parser, "--logits FILE", "save every evaluated position's logits as .npy",
                   .text = &run->logits_path);
    cli_add_option(&parser, "--head-logits FILE", "the same for each step of an MTP head",
                   .text = &run->head_logits_path);
    cli_add_option(&parser, "--dump DIR", "save each stage's result for every row there, as .npy",
                   .text = &run->dump);
    cli_add_option(&parser, "--logprobs N",
                   "with --json, each token's log-probability and the N likeliest",
                   .integer = &run->top_count, .most = MOE_MAX_LOGPROBS);
    cli_add_option(&parser, "--json", "print one JSON object in place of the text",
                   .flag = &run->json);
    cli_add_sampling_options(&parser, &run->sampling);
    cli_add_speculation_options(&parser, &run->setup);
    cli_add_session_options(&parser, &run->setup);
    cli_add_cache_options(&parser, &run->setup);
    cli_add_parallel_option(&parser, &run->setup);
    cli_add_profile_options(&parser, &run->setup);
    return cli_parse(&parser, argc, argv, error) &&
           (run->top_count < 0 || run->json || moe_fail_usage(error, "--logprobs needs --json")) &&
           (!run->head_logits_path || run->setup.settings.speculation == MOE_SPECULATE_MTP ||
            moe_fail_usage(error, "--head-logits needs --speculate mtp")) &&
           (!run->head_logits_path || !run->logits_path ||
            strcmp(run->head_logits_path, run->logits_path) != 0 ||
            moe_fail_usage(error, "--logits and --head-logits need two files")) &&
           (!run->schema || !run->schema_path ||
            moe_fail_usage(error, "give only one of --json-schema and --json-schema-file")) &&
           cli_prompt_resolve(&run->prompt, !cli_names_model(&run->setup), error);
}

static bool start_engine(struct run *run, struct moe_error *error)
{
    struct moe_session_options *options = &run->setup.settings.options;
    size_t count = run->prompt.tokens.count;
    size_t context =
        options->context != MOE_AUTO ? options->context : moe_model_info(run->model)->context;
    if (count > context)
        return moe_fail(error, "the prompt has %zu tokens, but the context holds %zu", count,
                        context);
    options->all_logits = run->logits_path || run->dump;
    if (options->context == MOE_AUTO && run->max_tokens < 0)
        options->context = cli_context_for_replies(run->model, run->setup.settings, count);
    else if (options->context == MOE_AUTO && count + run->max_tokens < context)
        options->context = (int)count + run->max_tokens;
    run->engine = moe_engine_run(run->model, &run->setup.settings, error);
    return run->engine != NULL;
}

static bool open_logits(struct run *run, struct cli_npy *npy, const char *path,
                        struct moe_error *error)
{
    const struct moe_model_info *info = moe_model_info(run->model);
    const struct cli_conversation *chat = &run->prompt.chat;
    const char *const inputs[] = {info->graph,       run->prompt.file,    chat->messages_file,
                                  chat->system_file, chat->template_file, run->schema_path};
    for (const char *const *file = info->files; *file; file++)
        if (!cli_output_spares(path, *file, error))
            return false;
    for (int i = 0; i < MOE_COUNT(inputs); i++)
        if (!cli_output_spares(path, inputs[i], error))
            return false;
    return !path || cli_npy_open(npy, path, info->vocabulary, error);
}

static bool constrain(struct run *run, struct moe_error *error)
{
    if (!run->schema && !run->schema_path)
        return true;
    struct moe_bytes schema = {0};
    struct moe_grammar *grammar =
        cli_read_text(run->schema, run->schema_path, &schema, error)
            ? moe_grammar_new(
                  run->model, run->prompt.conversation, &run->prompt.tokens,
                  &(struct moe_constraint){.schema = schema.data, .schema_length = schema.length},
                  error)
            : NULL;
    bool ok = grammar && moe_sampler_set_grammar(run->sampler, grammar, error);
    moe_grammar_close(grammar);
    free(schema.data);
    return ok;
}

static bool prepare(struct run *run, struct moe_error *error)
{
    struct cli_prompt *prompt = &run->prompt;
    run->model = cli_open_model(&run->setup, error);
    if (!run->model || !cli_prompt_encode(prompt, run->model, error))
        return false;
    if (run->max_tokens == INT_MIN)
        run->max_tokens = prompt->conversation && !run->ignore_eos ? -1 : ENDLESS_REPLY_TOKENS;
    run->vocab = moe_model_begin_text(run->model, error);
    if (!run->vocab) /* the prompt was ids */
        cli_note("moe-sched: warning: %s; tokens will be shown as ids", error->message);
    return (run->sampler = cli_open_sampler(&run->sampling, run->model, error)) &&
           moe_sampler_bar_calls(run->sampler, run->model, prompt->conversation, error) &&
           constrain(run, error) &&
           cli_reply_open(&run->reply,
                          moe_parser_new(run->model, prompt->conversation, &prompt->tokens,
                                         run->sampler, error),
                          !run->json) &&
           (!run->dump || cli_dump_to(run->dump, run->model, &run->setup.settings, error)) &&
           open_logits(run, &run->logits, run->logits_path, error) &&
           open_logits(run, &run->head_logits, run->head_logits_path, error) &&
           start_engine(run, error);
}

static bool save_logits(const float *logits, size_t position, void *npy, struct moe_error *error)
{
    (void)position;
    return !npy || cli_npy_add(npy, logits, error);
}

static bool emit(struct run *run, const struct moe_event *event, struct moe_error *error)
{
    char id[16];
    struct moe_span text = {
        .text = id,
        .length = snprintf(id, sizeof id, "%s%d", run->generated.count ? " " : "", event->token)};
    if (run->vocab)
        text = moe_decode(run->vocab, event->token);
    return moe_tokens_add(&run->generated, event->token, error) &&
           cli_reply_add(&run->reply, event, text, error);
}

/* A token counts as decoded once the model has evaluated it. The last one is never evaluated if
 * it reaches a limit or completes a stop string. */
static bool take_end(struct run *run, const struct moe_event *end, struct moe_error *error)
{
    size_t undecoded = end->finish != MOE_FINISH_STOP && run->generated.count > 0;
    run->finish = end->finish;
    run->drafted = end->drafted;
    run->accepted = end->accepted;
    run->cached = end->cached_tokens;
    run->prefill = (struct timing){.tokens = run->prompt.tokens.count - run->cached,
                                   .seconds = end->prompt_seconds};
    run->decode.tokens = run->generated.count - undecoded;
    run->decode.seconds = run->decode.tokens ? end->seconds - end->prompt_seconds : 0;
    return cli_check_end(end, error);
}

static bool generate(struct run *run, struct moe_error *error)
{
    const struct moe_tokens *prompt = &run->prompt.tokens;
    struct moe_generation *generation =
        moe_generation_new(run->engine, prompt->ids, prompt->count, error);
    if (!generation)
        return false;
    if (run->max_tokens >= 0)
        moe_generation_set_max_tokens(generation, run->max_tokens);
    cli_set_sampling(generation, &run->sampling, run->sampler, run->prompt.conversation);
    moe_generation_set_ignore_eos(generation, run->ignore_eos || !run->vocab);
    if (run->logits_path || run->dump) /* a row whose logits are not wanted skips stages */
        moe_generation_set_on_logits(generation, 0, save_logits,
                                     run->logits_path ? &run->logits : NULL);
    if (run->head_logits_path)
        moe_generation_set_on_head_logits(generation, save_logits, &run->head_logits);
    if (run->top_count >= 0) {
        moe_generation_set_logprobs(generation, run->top_count);
        run->reply.transcript.width = 1 + run->top_count;
        run->reply.transcript.scores_answer_only = run->prompt.conversation != NULL;
    }
    bool ok = moe_submit(&generation, 1, error);
    const struct moe_event *event = NULL;
    while (ok && (event = cli_next_event(generation))->kind == MOE_EVENT_TOKEN)
        ok = emit(run, event, error);
    ok = ok && take_end(run, event, error);
    moe_generation_close(generation);
    return cli_reply_finish(&run->reply, run->finish, ok, error);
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

static json_t *logprobs_json(const struct moe_transcript *reply)
{
    json_t *rows = reply->width ? json_array() : NULL;
    for (int row = 0; row < reply->scored; row++) {
        const struct moe_logprob *own = moe_scores_of(reply, row);
        json_t *top = json_array();
        for (int i = 1; i < reply->width; i++)
            top = moe_json_with(
                top, json_pack("{si sf}", "token", own[i].token, "logprob", own[i].logprob));
        rows = moe_json_with(rows, json_pack("{si sf so}", "token", own->token, "logprob",
                                             own->logprob, "top", top));
    }
    return rows;
}

static json_t *result_json(const struct run *run)
{
    const struct moe_transcript *reply = &run->reply.transcript;
    return json_pack(
        "{so sI so so so so ss so* sI so s{so so} s{sI sI} so}", "prompt_tokens",
        cli_json_tokens(&run->prompt.tokens), "cached_tokens", (json_int_t)run->cached, "tokens",
        cli_json_tokens(&run->generated), "text", moe_transcript_text(reply, MOE_ITEM_ANSWER),
        "reasoning", moe_transcript_text(reply, MOE_ITEM_REASONING), "tool_calls",
        moe_transcript_calls(reply), "finish_reason", moe_transcript_ending(reply).run, "logprobs",
        logprobs_json(reply), "seed", (json_int_t)run->sampling.filters.seed, "sampling",
        cli_json_sampling(&run->sampling), "timings", "prefill", timing_json(run->prefill),
        "decode", timing_json(run->decode), "speculation", "drafted", (json_int_t)run->drafted,
        "accepted", (json_int_t)run->accepted, "setup",
        moe_setup_json(run->model, run->engine->config));
}

static bool report(const struct run *run, struct moe_error *error)
{
    if (run->prompt.is_empty)
        cli_note("moe-sched: the prompt was empty, so the model started from its BOS token");
    if (run->finish == MOE_FINISH_CONTEXT)
        cli_note("moe-sched: stopped at the end of the context, which -c sets");
    if (run->finish == MOE_FINISH_LENGTH && run->max_tokens > 0)
        cli_note_cut_reply(run->max_tokens);
    if (run->cached > 0)
        cli_note("moe-sched: %zu tokens of the prompt came from the cache", run->cached);
    if (cli_has_clock())
        cli_note("prefill: %zu tokens, %.1f tokens/s; decode: %zu tokens, %.1f tokens/s",
                 run->prefill.tokens, rate(run->prefill), run->decode.tokens, rate(run->decode));
    return run->json ? cli_print_result(run->engine, result_json(run), error)
                     : cli_report_profile(run->engine, NULL, error);
}

bool cli_run(int argc, char **argv, struct moe_error *error)
{
    struct run run = {0};
    bool ok = parse(&run, argc, argv, error) && prepare(&run, error) && generate(&run, error);
    ok = cli_npy_close(&run.head_logits, ok, error);
    ok = cli_npy_close(&run.logits, ok, error) && report(&run, error);
    moe_transcript_close(&run.reply.transcript);
    cli_prompt_free(&run.prompt);
    free(run.generated.ids);
    moe_sampler_close(run.sampler);
    ok = cli_finish_trace(run.engine, ok, error);
    moe_engine_close(run.engine);
    moe_model_close(run.model);
    return ok;
}
