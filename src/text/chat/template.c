#include "text/chat/template.h"

#include <signal.h>

#include "base/arith.h"
#include "text/chat/syntax.h"
#include "text/tokenizer/vocab.h"

enum { MOST_SECONDS = 5, MOST_MEMORY = 100 << 20, MOST_OUTPUT = 64 << 20, MOST_WARNINGS = 4 };

#define EMBED(name)                                                                                \
    __asm__(".pushsection .rodata\n" #name "_py: .incbin \"" MOE_SOURCE_FOLDER                     \
            "/src/text/chat/" #name ".py\"\n.byte 0\n.popsection");                                \
    extern __attribute__((visibility("hidden"))) char name##_py[]

EMBED(worker);
EMBED(guard);
EMBED(sandbox);
EMBED(history);
EMBED(repairs);
EMBED(probes);
EMBED(thinking);
EMBED(render);

/* Each module may import those before it. */
static const struct {
    const char *name, *source;
} modules[] = {
    {.name = "guard", .source = guard_py},     {.name = "sandbox", .source = sandbox_py},
    {.name = "history", .source = history_py}, {.name = "repairs", .source = repairs_py},
    {.name = "probes", .source = probes_py},   {.name = "thinking", .source = thinking_py},
    {.name = "render", .source = render_py},
};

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
                         worker_py,
                         limits[0],
                         limits[1],
                         limits[2],
                         NULL};
    if (moe_child_start(child, arguments, error))
        return true;
    moe_error_append(error, "; it needs Python with Jinja2, which MOE_SCHED_PYTHON may name");
    return false;
}

bool moe_template_start(struct moe_template *template, struct moe_error *error)
{
    if (template->child.pid)
        return true;
    struct moe_bytes code = {0}, sources = {0};
    for (int i = 0; i < MOE_COUNT(modules); i++) {
        moe_fields_add(&code, moe_span_of(modules[i].name));
        moe_fields_add(&code, moe_span_of(modules[i].source));
    }
    moe_fields_add(&sources, template->source);
    moe_fields_add(&sources, template->source_for_tools);
    bool ok = start_python(&template->child, error) &&
              moe_child_send(&template->child, &code, error) &&
              moe_child_send(&template->child, &sources, error);
    free(code.data);
    free(sources.data);
    return ok;
}

static bool blame(const struct moe_template *template, struct moe_error *error)
{
    if (template->child.signal == SIGPROF)
        moe_error_set(error, false, "it runs for more than %d s", MOST_SECONDS);
    return moe_fail_in(error, "%s", template->name);
}

void moe_template_stop(struct moe_template *template)
{
    moe_child_stop(&template->child);
}

bool moe_template_mentions(const struct moe_template *template, const char *word)
{
    if (!template)
        return false;
    const struct moe_span sources[] = {template->source, template->source_for_tools};
    for (int i = 0; i < MOE_COUNT(sources); i++)
        if (sources[i].length && memmem(sources[i].text, sources[i].length, word, strlen(word)))
            return true;
    return false;
}

/* Sends the fields of `packet`, and puts those of the answer in their place. */
static bool ask(struct moe_child *child, struct moe_bytes *packet, struct moe_error *error)
{
    if (!moe_child_send(child, packet, error) ||
        !moe_child_receive(child, 4 * (size_t)MOST_OUTPUT, packet, error))
        return false;
    struct moe_span fields = moe_bytes_span(packet), failure;
    if (!moe_fields_next(&fields, &failure))
        failure = moe_span_of("its process gave an answer that cannot be read");
    if (failure.length)
        return moe_fail(error, "%.*s", (int)failure.length, failure.text);
    moe_bytes_drop_first(packet, packet->length - fields.length);
    return true;
}

/* In the order of repairs.py's Syntax. */
static void write_syntax(const struct moe_syntax *syntax, struct moe_bytes *packet)
{
    const struct moe_call_syntax *calls = &syntax->calls;
    const struct moe_span fields[] = {
        moe_syntax_text(syntax->thought_open),
        moe_syntax_text(syntax->thought_close),
        moe_span_of(syntax->thought ? "" : "\n"),
        moe_syntax_text(calls->bare ? NULL : calls->open),
        moe_syntax_text(calls->form),
        moe_syntax_text(calls->argument_form),
        moe_syntax_text(calls->string_form),
        moe_syntax_text(calls->separator),
        moe_syntax_text(calls->quote),
        moe_syntax_text(calls->before),
        calls->between ? moe_syntax_text(calls->between) : moe_span_of("\n"),
        moe_syntax_text(calls->after),
    };
    for (int i = 0; i < MOE_COUNT(fields); i++)
        moe_fields_add(packet, fields[i]);
}

/* Gives a new child the syntax and the control tokens. */
static bool introduce(struct moe_template *template, int32_t *end_of_turn, struct moe_error *error)
{
    const struct moe_vocab *vocab = template->vocab;
    struct moe_bytes packet = {0};
    write_syntax(template->syntax, &packet);
    const int32_t named[] = {vocab->bos, vocab->eos, vocab->unknown, vocab->padding};
    for (int i = 0; i < MOE_COUNT(named); i++)
        moe_fields_add(&packet, moe_decode(vocab, named[i]));
    for (int32_t token = 0; token < vocab->count; token++)
        if (vocab->tokens[token].markup && vocab->tokens[token].length > 0)
            moe_fields_add(&packet, vocab->tokens[token]);
    bool ok = moe_template_start(template, error) && ask(&template->child, &packet, error);
    struct moe_span fields = moe_bytes_span(&packet), after_reply;
    if (!ok)
        moe_child_stop(&template->child);
    else if (moe_fields_next(&fields, &after_reply))
        *end_of_turn = moe_control_token_at(vocab, moe_span_trim(after_reply), 0);
    free(packet.data);
    return ok;
}

/* Whether something other than its own limit ended the child, so that another may succeed. */
static bool was_killed(const struct moe_child *child)
{
    return child->hung_up && child->signal != SIGPROF;
}

void moe_template_prepare(struct moe_template *template, const struct moe_vocab *vocab,
                          const struct moe_syntax *syntax)
{
    template->vocab = vocab;
    template->syntax = syntax;
    template->end_of_turn = -1;
    struct moe_error error;
    bool ok =
        introduce(template, &template->end_of_turn, &error) ||
        (was_killed(&template->child) && introduce(template, &template->end_of_turn, &error)) ||
        blame(template, &error);
    template->failure = ok ? (struct moe_error){0} : error;
}

static void write_request(const struct moe_conversation *conversation,
                          const struct moe_syntax *syntax, struct moe_bytes *packet)
{
    static const char *const parts[] = {[MOE_NEW_TURN] = "",
                                        [MOE_EMPTY_TURN] = "nothing",
                                        [MOE_CONTINUED_REASONING] = "reasoning",
                                        [MOE_CONTINUED_ANSWER] = "answer"};
    moe_fields_add(packet, moe_bytes_span(&conversation->json));
    moe_fields_add(packet, moe_bytes_span(&conversation->variables));
    moe_fields_add(packet, moe_span_of(parts[moe_continued_part(conversation, syntax)]));
    for (size_t i = conversation->read_count; i < conversation->turns.count; i++) {
        const struct moe_turn *turn = &conversation->turns.items[i];
        moe_fields_add(packet, moe_span_of(moe_role_name(turn->role)));
        moe_fields_add(packet, moe_bytes_span(&turn->text));
        moe_fields_add(packet, moe_bytes_span(&turn->reasoning));
    }
}

/* A client chooses the names, so there is an end to these warnings. */
static void warn_of_unread(struct moe_template *template, struct moe_span names)
{
    if (names.length > 0 && template->warnings < MOST_WARNINGS &&
        template->warnings++ < MOST_WARNINGS)
        moe_warn("%s does not read the variable %.*s", template->name, (int)names.length,
                 names.text);
}

/* Puts the child's answer in `packet`. */
static bool render(struct moe_template *template, const struct moe_conversation *conversation,
                   struct moe_bytes *packet, struct moe_error *error)
{
    int32_t known_already;
    if (!template->child.pid && !introduce(template, &known_already, error))
        return false;
    moe_bytes_drop_first(packet, packet->length);
    write_request(conversation, template->syntax, packet);
    return ask(&template->child, packet, error);
}

bool moe_template_encode(struct moe_template *template, const struct moe_conversation *conversation,
                         struct moe_tokens *tokens, struct moe_error *error)
{
    struct moe_bytes packet = {0};
    pthread_mutex_lock(&template->lock);
    bool ok = render(template, conversation, &packet, error) ||
              (was_killed(&template->child) && render(template, conversation, &packet, error)) ||
              blame(template, error);
    pthread_mutex_unlock(&template->lock);
    struct moe_span fields = moe_bytes_span(&packet), unread, prompt, markup;
    ok = ok &&
         ((moe_fields_next(&fields, &unread) && moe_fields_next(&fields, &prompt) &&
           moe_fields_next(&fields, &markup) && prompt.length == markup.length) ||
          moe_fail(error, "%s: its process gave an answer that cannot be read", template->name));
    if (ok)
        warn_of_unread(template, unread);
    ok = ok && moe_encode_rendered(template->vocab, prompt, markup.text, tokens, error);
    free(packet.data);
    return ok;
}
