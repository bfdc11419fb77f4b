#include "text/chat/format.h"

#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "base/span.h"
#include "text/tokenizer/vocab.h"

struct writing {
    const struct moe_vocab *vocab;
    const struct moe_chat *chat;
    MOE_LIST(struct moe_span) spans;
    bool failed;
};

/* A turn's markup before its message, or after it. */
static struct moe_span turn_part(const struct moe_chat *chat, enum moe_role role, bool after)
{
    const char *turn = chat->turns[role], *slot = strstr(turn, MOE_CHAT_TEXT);
    const char *rest = slot + strlen(MOE_CHAT_TEXT);
    return after ? (struct moe_span){.text = rest, .length = strlen(rest)}
                 : (struct moe_span){.text = turn, .length = slot - turn};
}

struct moe_span moe_chat_mark(const struct moe_chat *chat)
{
    struct moe_span opening = turn_part(chat, MOE_ROLE_USER, false);
    size_t length = strcspn(opening.text, ">]") + 1;
    opening.length = length <= opening.length ? length : 0;
    return chat->mark ? moe_span_of(chat->mark) : opening;
}

const struct moe_chat *moe_chat_recognize(const struct moe_chat *formats, int count,
                                          const char *template)
{
    for (const struct moe_chat *chat = formats; chat < formats + count; chat++) {
        struct moe_span mark = moe_chat_mark(chat);
        if (memmem(template, strlen(template), mark.text, mark.length))
            return chat;
    }
    return NULL;
}

static void add(struct writing *work, const char *text, size_t length, bool markup)
{
    if (length && !moe_append(&work->spans, (struct moe_span){text, length, markup}))
        work->failed = true;
}

/* $bos and $eos stand for the file's own. */
static void add_markup(struct writing *work, struct moe_span markup)
{
    const size_t name = strlen("$bos");
    size_t start = 0;
    for (size_t at = 0; at + name <= markup.length; at++) {
        bool bos = memcmp(markup.text + at, "$bos", name) == 0;
        if (!bos && memcmp(markup.text + at, "$eos", name) != 0)
            continue;
        struct moe_span token = moe_decode(work->vocab, bos ? work->vocab->bos : work->vocab->eos);
        add(work, markup.text + start, at - start, true);
        add(work, token.text, token.length, true);
        start = at + name;
    }
    add(work, markup.text + start, markup.length - start, true);
}

/* In a format with no turn for it, a system message begins the user's turn that follows. */
static void add_messages(struct writing *work, const struct moe_turn *messages, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        enum moe_role role = work->chat->turns[messages[i].role] ? messages[i].role : MOE_ROLE_USER;
        add_markup(work, turn_part(work->chat, role, false));
        if (role != messages[i].role && i + 1 < count && messages[i + 1].role == role) {
            add(work, messages[i].text.data, messages[i].text.length, false);
            add(work, "\n\n", 2, false);
            i++;
        }
        add(work, messages[i].text.data, messages[i].text.length, false);
        add_markup(work, turn_part(work->chat, role, true));
    }
}

bool moe_chat_encode(const struct moe_chat *chat, const struct moe_vocab *vocab,
                     const struct moe_conversation *conversation, struct moe_tokens *tokens,
                     struct moe_error *error)
{
    struct writing work = {.vocab = vocab, .chat = chat};
    if (tokens->count == 0)
        add_markup(&work, moe_span_of(chat->begin));
    const struct moe_turn *turns = conversation->turns.items;
    size_t whole = conversation->turns.count - conversation->continues;
    add_messages(&work, turns, whole);
    add_markup(&work,
               chat->reply ? moe_span_of(chat->reply) : turn_part(chat, MOE_ROLE_ASSISTANT, false));
    if (conversation->continues)
        add(&work, turns[whole].text.data, turns[whole].text.length, false);
    bool ok = work.failed
                  ? moe_fail(error, "out of memory")
                  : moe_encode(work.vocab, work.spans.items, work.spans.count, tokens, error);
    free(work.spans.items);
    return ok;
}
