#include "text/chat/template.h"

#include <signal.h>

#include "base/arith.h"
#include "text/vocab.h"

enum { MOST_SECONDS = 5, MOST_MEMORY = 1 << 30, MOST_OUTPUT = 64 << 20 };

__asm__(".pushsection .rodata\n"
        "render_script: .incbin \"" MOE_SOURCE_FOLDER "/src/text/chat/render.py\"\n"
        ".byte 0\n"
        ".popsection");
extern __attribute__((visibility("hidden"))) char render_script[];

/* -I keeps the working folder and PYTHON* variables from supplying modules. */
static bool start_python(struct moe_child *child, struct moe_error *error)
{
    char *python = getenv("MOE_SCHED_PYTHON"), limits[3][16];
    const int values[] = {MOST_SECONDS, MOST_MEMORY, MOST_OUTPUT};
    for (int i = 0; i < MOE_COUNT(values); i++)
        snprintf(limits[i], sizeof limits[i], "%d", values[i]);
    char *arguments[] = {python && *python ? python : MOE_PYTHON,
                         "-I",
                         "-B",
                         "-c",
                         render_script,
                         limits[0],
                         limits[1],
                         limits[2],
                         NULL};
    if (moe_child_start(child, arguments, error))
        return true;
    moe_error_append(error, "; it needs Python with Jinja2, which MOE_SCHED_PYTHON may name");
    return false;
}

static bool start(struct moe_template *template, struct moe_error *error)
{
    if (template->child.pid)
        return true;
    template->knows_vocabulary = false;
    struct moe_bytes fields = {0};
    moe_fields_add(&fields, template->source);
    moe_fields_add(&fields, template->source_for_tools);
    bool ok =
        start_python(&template->child, error) && moe_child_send(&template->child, &fields, error);
    free(fields.data);
    return ok;
}

static bool blame(const struct moe_template *template, struct moe_error *error)
{
    if (template->child.signal == SIGPROF)
        moe_error_set(error, false, "it runs for more than %d s", MOST_SECONDS);
    return moe_fail_in(error, "%s", template->name);
}

bool moe_template_start(struct moe_template *template, struct moe_error *error)
{
    pthread_mutex_lock(&template->lock);
    bool ok = start(template, error) || blame(template, error);
    pthread_mutex_unlock(&template->lock);
    return ok;
}

void moe_template_stop(struct moe_template *template)
{
    moe_child_stop(&template->child);
}

bool moe_template_mentions(const struct moe_template *template, const char *word)
{
    const struct moe_span sources[] = {template->source, template->source_for_tools};
    for (int i = 0; i < MOE_COUNT(sources); i++)
        if (sources[i].length && memmem(sources[i].text, sources[i].length, word, strlen(word)))
            return true;
    return false;
}

/* Sends the fields of `packet`, and puts those of the answer in their place. */
static bool ask(struct moe_child *child, struct moe_bytes *packet, struct moe_error *error)
{
    if (!moe_child_send(child, packet, error))
        return false;
    moe_bytes_drop_first(packet, packet->length);
    if (!moe_child_receive(child, 4 * (size_t)MOST_OUTPUT, packet, error))
        return false;
    struct moe_span fields = moe_bytes_span(packet), failure;
    if (!moe_fields_next(&fields, &failure))
        failure = moe_span_of("its process gave an answer that cannot be read");
    if (failure.length)
        return moe_fail(error, "%.*s", (int)failure.length, failure.text);
    moe_bytes_drop_first(packet, packet->length - fields.length);
    return true;
}

static int32_t leading_control_token(const struct moe_vocab *vocab, struct moe_span text)
{
    text = moe_span_trim(text);
    text.markup = true;
    int32_t token = text.length > 0 ? moe_match_whole(vocab, text, 0) : -1;
    return moe_decode(vocab, token).markup ? token : -1;
}

static bool tell_vocabulary(struct moe_template *template, const struct moe_vocab *vocab,
                            struct moe_error *error)
{
    if (template->knows_vocabulary)
        return true;
    struct moe_bytes packet = {0};
    const int32_t named[] = {vocab->bos, vocab->eos, vocab->unknown, vocab->padding};
    for (int i = 0; i < MOE_COUNT(named); i++)
        moe_fields_add(&packet, moe_decode(vocab, named[i]));
    for (int32_t token = 0; token < vocab->count; token++)
        if (vocab->tokens[token].markup && vocab->tokens[token].length > 0)
            moe_fields_add(&packet, vocab->tokens[token]);
    bool ok = template->knows_vocabulary = ask(&template->child, &packet, error);
    struct moe_span fields = moe_bytes_span(&packet), after_reply;
    if (!ok)
        moe_child_stop(&template->child);
    else if (moe_fields_next(&fields, &after_reply))
        template->turn_end = 1 + leading_control_token(vocab, after_reply);
    for (struct moe_span dropped; ok && moe_fields_next(&fields, &dropped);)
        for (int role = 0; role < MOE_COUNT(template->drops); role++)
            if (moe_span_equals(dropped, moe_span_of(moe_role_name(role))))
                template->drops[role] = true;
    free(packet.data);
    return ok;
}

static void write_request(const struct moe_conversation *conversation, struct moe_bytes *packet)
{
    moe_fields_add(packet, conversation->json);
    moe_fields_add(packet, conversation->variables);
    for (size_t i = conversation->read_count; i < conversation->turns.count; i++) {
        const struct moe_turn *turn = &conversation->turns.items[i];
        moe_fields_add(packet, moe_span_of(moe_role_name(turn->role)));
        moe_fields_add(packet, moe_bytes_span(&turn->text));
        moe_fields_add(packet, moe_bytes_span(&turn->reasoning));
    }
}

static bool encode_prompt(const struct moe_vocab *vocab, struct moe_span fields,
                          struct moe_tokens *tokens, struct moe_error *error)
{
    struct moe_span prompt, markup;
    if (!moe_fields_next(&fields, &prompt) || !moe_fields_next(&fields, &markup) ||
        prompt.length != markup.length)
        return moe_fail(error, "the chat template's process gave an answer that cannot be read");
    return moe_encode_rendered(vocab, prompt, markup.text, tokens, error);
}

bool moe_template_encode(struct moe_template *template, const struct moe_vocab *vocab,
                         const struct moe_conversation *conversation, struct moe_tokens *tokens,
                         struct moe_error *error)
{
    struct moe_bytes packet = {0};
    write_request(conversation, &packet);
    pthread_mutex_lock(&template->lock);
    bool ok = (start(template, error) && tell_vocabulary(template, vocab, error) &&
               ask(&template->child, &packet, error)) ||
              blame(template, error);
    pthread_mutex_unlock(&template->lock);
    ok = ok && encode_prompt(vocab, moe_bytes_span(&packet), tokens, error);
    free(packet.data);
    return ok;
}
