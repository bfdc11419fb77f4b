/* moe-sched chat. Each turn writes the whole conversation in the model's format, and the prefix
 * cache spares what has been computed already. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/messages.h"
#include "cli/options.h"

enum { USUAL_CONTEXT = 8192, PLAIN_REPLY = 64 };

struct chat {
    struct cli_setup setup;
    struct moe_sampling sampling;
    const char *system;
    int max_tokens;

    struct moe_model *model;
    const struct moe_vocab *vocab;
    struct moe_engine *engine;
    struct moe_sampler *sampler;
    struct cli_messages input;
    struct moe_message *messages; /* it owns their texts */
    size_t message_count;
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
    const struct cli_option options[] = {
        {"system", 0, "TEXT", "a system message", .text = &chat->system},
        {"max-tokens", 'n', "N", "in a reply (default: until it ends)",
         .integer = &chat->max_tokens, .least = 1, .most = CLI_MAX_COUNT},
    };
    struct cli_parser parser = {"chat [options]", "Holds a conversation in the terminal."};
    cli_add_model_options(&parser, &chat->setup);
    cli_add(&parser, options, CLI_COUNT(options));
    cli_add_sampling_options(&parser, &chat->sampling);
    cli_add_session_options(&parser, &chat->setup);
    cli_add_profile_options(&parser, &chat->setup);
    return cli_parse(&parser, argc, argv, error);
}

/* Takes the text, which may be NULL for memory that ran out. */
static bool add_message(struct chat *chat, enum moe_role role, struct cli_text text,
                        struct moe_error *error)
{
    struct moe_message *more = reallocarray(chat->messages, chat->message_count + 1, sizeof *more);
    chat->messages = more ? more : chat->messages;
    if (!more || !text.data) {
        free(text.data);
        return cli_fail(error, "out of memory");
    }
    more[chat->message_count++] = (struct moe_message){role, text.data, text.length};
    return true;
}

static void keep_messages(struct chat *chat, size_t count)
{
    while (chat->message_count > count)
        free((char *)chat->messages[--chat->message_count].text);
}

static bool prepare(struct chat *chat, struct moe_error *error)
{
    if (!(chat->model = cli_open_model(&chat->setup, error)) ||
        !(chat->vocab = moe_model_vocab(chat->model, error)))
        return false;
    const struct moe_model_info *info = moe_model_info(chat->model);
    if (chat->system && !info->chat)
        return cli_fail_usage(error, "--system needs a chat format, and %s has none", info->path);
    if (!info->chat)
        cli_note("moe-sched: this model has no chat format, so it will just continue your text");
    if (chat->max_tokens == MOE_AUTO)
        chat->max_tokens = info->chat ? CLI_MAX_COUNT : PLAIN_REPLY;
    struct moe_session_options *options = &chat->setup.session;
    if (options->context == MOE_AUTO)
        options->context = (int)fmin(info->context, USUAL_CONTEXT);
    return (!chat->system ||
            add_message(chat, MOE_ROLE_SYSTEM,
                        (struct cli_text){strdup(chat->system), strlen(chat->system)}, error)) &&
           (chat->sampler = moe_sampler_open(&chat->sampling, info->vocabulary, error)) &&
           (chat->engine = cli_start_engine(
                chat->model, options, (struct cli_engine_options){1, .prefix_cache = true}, error));
}

static bool encode(struct chat *chat, struct moe_tokens *tokens, struct moe_error *error)
{
    if (moe_model_info(chat->model)->chat)
        return moe_encode_chat(chat->model, chat->messages, chat->message_count, tokens, error);
    for (size_t i = 0; i < chat->message_count; i++) {
        const struct moe_message *message = &chat->messages[i];
        const struct moe_span spans[] = {{"\n", i > 0 && message->role == MOE_ROLE_USER},
                                         {message->text, message->length}};
        if (!moe_encode(chat->vocab, spans, CLI_COUNT(spans), tokens, error))
            return false;
    }
    return true;
}

/* Reasoning is shown, but only the answer is kept, as such models' own templates do. */
static bool show_reply(struct chat *chat, struct moe_generation *generation, FILE *answer,
                       struct moe_error *error)
{
    struct cli_stream streams[] = {[MOE_REPLY_ANSWER] = {stdout}, [MOE_REPLY_REASONING] = {stderr}};
    struct moe_reply reply = {0};
    const struct moe_event *event;
    bool ok = true;
    while (ok && (event = cli_next_event(generation))->kind == MOE_EVENT_TOKEN) {
        struct moe_span text = moe_decode(chat->vocab, event->token);
        enum moe_reply_part part = moe_read_reply(chat->model, &reply, event->token);
        if (part == MOE_REPLY_MARKUP)
            cli_stream_end_line(&streams[MOE_REPLY_REASONING]);
        else
            cli_stream_write(&streams[part], text);
        if (part == MOE_REPLY_ANSWER)
            fwrite(text.text, 1, text.length, answer);
        ok = cli_flush(error);
    }
    cli_stream_end_line(&streams[MOE_REPLY_REASONING]);
    cli_stream_end_line(&streams[MOE_REPLY_ANSWER]);
    ok = ok && cli_check_end(event, error) && cli_flush(error);
    if (ok && event->finish == MOE_FINISH_CONTEXT)
        cli_note("moe-sched: the context of %d tokens is full; /new starts afresh",
                 moe_engine_info(chat->engine)->options.context);
    return ok;
}

/* Leaves `answer` with no data if the reply never began. */
static bool generate(struct chat *chat, const struct moe_tokens *prompt, struct cli_text *answer,
                     struct moe_error *error)
{
    struct moe_generation *generation =
        moe_generation_new(chat->engine, prompt->ids, prompt->count, error);
    if (!generation)
        return false;
    moe_generation_set_max_tokens(generation, chat->max_tokens);
    moe_generation_set_sampler(generation, chat->sampler);
    FILE *out = open_memstream(&answer->data, &answer->length);
    bool ok = (out || cli_fail(error, "out of memory")) && moe_submit(&generation, 1, error) &&
              show_reply(chat, generation, out, error);
    moe_generation_cancel(generation);
    bool began = moe_await_end(generation)->prompt_seconds > 0;
    moe_generation_close(generation);
    if (out)
        fclose(out);
    if (!began) {
        free(answer->data);
        answer->data = NULL;
    }
    return ok;
}

/* A reply that is stopped is kept as far as it got. A message that got none is forgotten. */
static bool take_turn(struct chat *chat, struct moe_error *error)
{
    struct moe_tokens tokens = {0};
    struct cli_text answer = {0};
    size_t context = moe_engine_info(chat->engine)->options.context;
    bool ok = encode(chat, &tokens, error), fits = tokens.count < context;
    bool first = chat->message_count == 1U + (chat->system != NULL);
    if (ok && !fits)
        cli_note(
            "moe-sched: the context of %zu tokens is full, since this message would make %zu; %s",
            context, tokens.count, first ? "--context gives more" : "/new starts afresh");
    if (ok && fits && tokens.count > 0)
        ok = generate(chat, &tokens, &answer, error);
    free(tokens.ids);
    if (!answer.data) {
        keep_messages(chat, chat->message_count - 1);
        if (stopped)
            cli_note("moe-sched: stopped before the reply, so that message is forgotten");
        return was_stopped() || ok;
    }
    return add_message(chat, MOE_ROLE_ASSISTANT, answer, error) && (was_stopped() || ok) &&
           cli_report_profile(chat->engine, NULL, error);
}

static bool is_command(struct cli_text line, const char *command)
{
    size_t length = strlen(command);
    return strncmp(line.data, command, length) == 0 &&
           length + strspn(line.data + length, " \t") == line.length;
}

static void show_help(bool can_stop)
{
    cli_note("%s/new starts afresh, and /exit or Ctrl-D leaves.",
             can_stop ? "Ctrl-C stops a reply; " : "");
}

static bool converse(struct chat *chat, struct moe_error *error)
{
    /* Ctrl-C still ends a script, and a launcher takes it itself. */
    bool can_stop = isatty(STDIN_FILENO) && moe_engine_info(chat->engine)->ranks == 1;
    if (can_stop)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = stop}, NULL);
    show_help(can_stop);
    bool ok = cli_messages_open(&chat->input, error), going = true;
    for (struct cli_text line;
         ok && going && (ok = cli_messages_read(&chat->input, &line, error));) {
        if (!line.data)
            going = was_stopped();
        else if (is_command(line, "/exit"))
            going = false;
        else if (is_command(line, "/new"))
            keep_messages(chat, chat->system != NULL);
        else if (is_command(line, "/help"))
            show_help(can_stop);
        else if (line.length > 0) {
            ok = add_message(chat, MOE_ROLE_USER, line, error) && take_turn(chat, error);
            continue;
        }
        free(line.data);
    }
    return ok && (!moe_interrupted() || cli_fail(error, "interrupted"));
}

bool cli_chat(int argc, char **argv, struct moe_error *error)
{
    struct chat chat = {0};
    bool ok = parse(&chat, argc, argv, error) && prepare(&chat, error) && converse(&chat, error);
    cli_messages_close(&chat.input);
    keep_messages(&chat, 0);
    free(chat.messages);
    moe_sampler_close(chat.sampler);
    ok = cli_finish_trace(chat.engine, ok, error);
    moe_engine_close(chat.engine);
    moe_model_close(chat.model);
    return ok;
}
