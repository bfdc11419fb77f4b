/* moe-sched chat. Each turn writes the whole conversation by the model's template, and the prefix
 * cache spares what has been computed already. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/conversation.h"
#include "cli/messages.h"
#include "cli/reply.h"
#include "cli/sampling.h"
#include "cli/setup.h"
#include "model/model.h"

enum { PLAIN_REPLY = 64 };

struct chat {
    struct cli_setup setup;
    struct cli_conversation opening;
    struct cli_sampling sampling;
    int max_tokens;

    struct moe_model *model;
    const struct moe_vocab *vocab;
    struct moe_engine *engine;
    struct moe_sampler *sampler;
    struct cli_messages input;
    bool overflowed; /* the context has been too small for a message, or for its reply */

    /* The past turns. A model with no template continues plain text, so its turns are tokens. */
    struct moe_conversation *conversation;
    size_t opening_length;
    struct moe_tokens plain;
};

static volatile sig_atomic_t stopped; /* by Ctrl-C, which unlike other signals ends only a turn */

static void stop(int signal_number)
{
    (void)signal_number;
    stopped = true;
    moe_set_interrupted(true);
}

static bool was_stopped(void)
{
    if (!stopped)
        return false;
    stopped = false;
    moe_set_interrupted(false);
    return true;
}

static bool parse(struct chat *chat, int argc, char **argv, struct moe_error *error)
{
    chat->max_tokens = MOE_AUTO;
    struct cli_parser parser = {.usage = "chat [options]",
                                .summary = "Holds a conversation in the terminal."};
    cli_add_model_options(&parser, &chat->setup);
    cli_add_conversation_options(&parser, &chat->opening);
    cli_add_option(&parser, "-n, --max-tokens N", "in a reply (default: until it ends)",
                   .integer = &chat->max_tokens, .least = 1, .takes_minus_one = true);
    cli_add_sampling_options(&parser, &chat->sampling);
    cli_add_speculation_options(&parser, &chat->setup);
    cli_add_session_options(&parser, &chat->setup);
    cli_add_cache_options(&parser, &chat->setup);
    cli_add_parallel_option(&parser, &chat->setup);
    cli_add_profile_options(&parser, &chat->setup);
    return cli_parse(&parser, argc, argv, error);
}

static bool prepare(struct chat *chat, struct moe_error *error)
{
    if (!(chat->model = cli_open_model(&chat->setup, error)) ||
        !cli_choose_template(&chat->opening, chat->model, error) ||
        !(chat->vocab = moe_model_begin_text(chat->model, error)))
        return false;
    const struct moe_model_info *info = moe_model_info(chat->model);
    if (!info->chat)
        cli_note("moe-sched: this model has no chat template, so it will just continue your text");
    else if (!(chat->conversation = cli_open_conversation(&chat->opening, error)))
        return false;
    chat->opening_length = info->chat ? moe_conversation_length(chat->conversation) : 0;
    if (chat->max_tokens == MOE_AUTO)
        chat->max_tokens = info->chat ? CLI_MAX_COUNT : PLAIN_REPLY;
    struct moe_session_options *options = &chat->setup.settings.options;
    options->prefix_cache = true;
    if (options->context == MOE_AUTO)
        options->context = cli_context_for_replies(chat->model, chat->setup.settings, 0);
    return (chat->sampler = cli_open_sampler(&chat->sampling, chat->model, error)) &&
           (chat->engine = moe_engine_run(chat->model, &chat->setup.settings, error)) &&
           (!info->chat || moe_model_check_chat(chat->model, error));
}

static size_t history_length(const struct chat *chat)
{
    return chat->conversation ? moe_conversation_length(chat->conversation) : chat->plain.count;
}

static void rewind_history(struct chat *chat, size_t length)
{
    if (chat->conversation)
        moe_conversation_rewind(chat->conversation, length);
    else
        chat->plain.count = length;
}

static bool remember(struct chat *chat, struct moe_message message, const char *reasoning,
                     struct moe_error *error)
{
    if (chat->conversation)
        return moe_conversation_add(chat->conversation, message, reasoning, error);
    const struct moe_span spans[] = {
        {.text = "\n", .length = chat->plain.count > 0 && message.role == MOE_ROLE_USER},
        {.text = message.text, .length = message.length}};
    return moe_encode(chat->vocab, spans, MOE_COUNT(spans), &chat->plain, error);
}

static bool remember_reply(struct chat *chat, const struct moe_transcript *reply,
                           struct moe_error *error)
{
    json_t *answer = moe_transcript_text(reply, MOE_ITEM_ANSWER),
           *reasoning = moe_transcript_text(reply, MOE_ITEM_REASONING);
    const struct moe_message message = {.role = MOE_ROLE_ASSISTANT,
                                        .text = json_string_value(answer),
                                        .length = json_string_length(answer)};
    bool ok = answer && reasoning ? remember(chat, message, json_string_value(reasoning), error)
                                  : moe_fail(error, "out of memory");
    json_decref(answer);
    json_decref(reasoning);
    return ok;
}

static void note_end(struct chat *chat, enum moe_finish finish)
{
    chat->overflowed |= finish == MOE_FINISH_CONTEXT;
    if (finish == MOE_FINISH_CONTEXT)
        cli_note("moe-sched: the context of %d tokens is full; /new starts afresh",
                 chat->engine->config->settings.options.context);
    if (finish == MOE_FINISH_LENGTH)
        cli_note_cut_reply(chat->max_tokens);
}

static bool show_reply(struct chat *chat, struct moe_generation *generation,
                       struct cli_reply *reply, struct moe_error *error)
{
    const struct moe_event *event;
    bool ok = true;
    while (ok && (event = cli_next_event(generation))->kind == MOE_EVENT_TOKEN)
        ok = cli_reply_add(reply, event, moe_decode(chat->vocab, event->token), error);
    ok = cli_reply_finish(reply, event->finish, ok && cli_check_end(event, error), error);
    if (ok)
        note_end(chat, event->finish);
    return ok;
}

/* A reply that is stopped is remembered as far as it got. */
static bool generate(struct chat *chat, const struct moe_tokens *prompt, bool *began,
                     struct moe_error *error)
{
    struct moe_generation *generation =
        moe_generation_new(chat->engine, prompt->ids, prompt->count, error);
    if (!generation)
        return false;
    moe_generation_set_max_tokens(generation, chat->max_tokens);
    cli_set_sampling(generation, &chat->sampling, chat->sampler, chat->conversation);
    struct cli_reply reply;
    struct moe_parser *parser =
        moe_parser_new(chat->model, chat->conversation, prompt, chat->sampler, error);
    bool ok = cli_reply_open(&reply, parser, true) && moe_submit(&generation, 1, error) &&
              show_reply(chat, generation, &reply, error);
    moe_generation_cancel(generation);
    *began = moe_await_end(generation)->prompt_seconds > 0;
    moe_generation_close(generation);
    if (*began)
        ok = (was_stopped() || ok) && remember_reply(chat, &reply.transcript, error);
    moe_transcript_close(&reply.transcript);
    return ok;
}

/* A message that gets no reply is forgotten. */
static bool take_turn(struct chat *chat, struct moe_bytes line, struct moe_error *error)
{
    size_t before = history_length(chat), context = chat->engine->config->settings.options.context;
    struct moe_tokens rendered = {0}, *prompt = chat->conversation ? &rendered : &chat->plain;
    bool ok = remember(chat,
                       (struct moe_message){
                           .role = MOE_ROLE_USER, .text = line.data, .length = line.length},
                       NULL, error) &&
              (!chat->conversation ||
               moe_encode_conversation(chat->model, chat->conversation, &rendered, error));
    bool fits = prompt->count < context, began = false;
    chat->overflowed |= ok && !fits;
    if (ok && !fits)
        cli_note(
            "moe-sched: the context of %zu tokens is full, since this message would make %zu; %s",
            context, prompt->count,
            before == chat->opening_length ? "--context gives more" : "/new starts afresh");
    ok = ok && (!fits || generate(chat, prompt, &began, error));
    free(rendered.ids);
    if (began)
        return ok && cli_report_profile(chat->engine, NULL, error);
    rewind_history(chat, before);
    if (stopped)
        cli_note("moe-sched: stopped before the reply, so that message is forgotten");
    return was_stopped() || ok;
}

static bool is_command(struct moe_bytes line, const char *command)
{
    size_t length = strlen(command);
    return strncmp(line.data, command, length) == 0 &&
           length + strspn(line.data + length, " \t") == line.length;
}

/* A slash and one word is meant for a program, not for the model. */
static bool looks_like_command(struct moe_bytes line)
{
    if (line.data[0] != '/')
        return false;
    size_t end = 1 + strspn(line.data + 1, "abcdefghijklmnopqrstuvwxyz?");
    return end + strspn(line.data + end, " \t") == line.length;
}

static void show_help(bool can_stop)
{
    cli_note("%s/new starts afresh, and /exit or Ctrl-D leaves.",
             can_stop ? "Ctrl-C stops a reply; " : "");
}

static bool converse(struct chat *chat, struct moe_error *error)
{
    /* Ctrl-C still ends a script, and a launcher takes it itself. */
    bool can_stop = isatty(STDIN_FILENO) && chat->engine->config->ranks == 1;
    if (can_stop)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = stop}, NULL);
    show_help(can_stop);
    bool ok = cli_messages_open(&chat->input, error), going = true;
    for (struct moe_bytes line;
         ok && going && (ok = cli_messages_read(&chat->input, &line, error));) {
        if (!line.data)
            going = was_stopped();
        else if (is_command(line, "/exit"))
            going = false;
        else if (is_command(line, "/new"))
            rewind_history(chat, chat->opening_length);
        else if (is_command(line, "/help"))
            show_help(can_stop);
        else if (looks_like_command(line))
            cli_note(
                "moe-sched: %s is no command, and was not sent; there are /new, /help and /exit",
                line.data);
        else if (line.length > 0)
            ok = take_turn(chat, line, error);
        free(line.data);
    }
    if (ok && chat->overflowed && !isatty(STDIN_FILENO))
        return moe_fail(error, "the context was full, so not every message got a whole reply");
    return ok && (!moe_interrupted() || moe_fail(error, "interrupted"));
}

bool cli_chat(int argc, char **argv, struct moe_error *error)
{
    struct chat chat = {0};
    bool ok = parse(&chat, argc, argv, error) && prepare(&chat, error) && converse(&chat, error);
    cli_messages_close(&chat.input);
    moe_conversation_close(chat.conversation);
    free(chat.plain.ids);
    moe_sampler_close(chat.sampler);
    ok = cli_finish_trace(chat.engine, ok, error);
    moe_engine_close(chat.engine);
    moe_model_close(chat.model);
    return ok;
}
