#include "text/chat/scanner.h"

#include <stdlib.h>

#include "text/tokenizer/vocab.h"

/* Adds a text, or each of a list, as a tag. `node` may be NULL. */
static bool add_tags(struct moe_scanner *scanner, enum moe_tag_kind kind,
                     const struct moe_yaml *node, struct moe_error *error)
{
    const struct moe_yaml *item;
    for (int i = 0; (item = moe_yaml_nth(node, i)); i++) {
        struct moe_span text = moe_span_of(item->text);
        if (text.length == 0 || scanner->tag_count == MOE_MAX_TAGS)
            return moe_fail_at(error, item, "a syntax may have %d tags, and none may be empty",
                               MOE_MAX_TAGS);
        text.markup = moe_control_token_at(scanner->vocab, text, 0) >= 0;
        scanner->tags[scanner->tag_count++] = (struct moe_tag){.kind = kind, .text = text};
    }
    return true;
}

bool moe_scanner_init(struct moe_scanner *scanner, const struct moe_syntax *syntax,
                      bool finds_calls, struct moe_error *error)
{
    const struct moe_call_syntax calls = finds_calls ? syntax->calls : (struct moe_call_syntax){0};
    return add_tags(scanner, MOE_REASONING_OPEN, syntax->reasoning_open, error) &&
           add_tags(scanner, MOE_REASONING_CLOSE, syntax->reasoning_close, error) &&
           add_tags(scanner, calls.bare ? MOE_BARE_CALL : MOE_CALL_OPEN, calls.open, error) &&
           add_tags(scanner, MOE_CALL_CLOSE, calls.close, error) &&
           add_tags(scanner, MOE_AROUND_CALLS, calls.ignore, error) &&
           add_tags(scanner, MOE_VALUE_OPEN, calls.value_open, error) &&
           add_tags(scanner, MOE_STRAY_TAG, syntax->stray_tags, error) &&
           add_tags(scanner, MOE_HEADER_OPEN, syntax->channels.open, error) &&
           add_tags(scanner, MOE_HEADER_OPEN, syntax->channels.close, error) &&
           add_tags(scanner, MOE_HEADER_CLOSE, syntax->channels.body, error) &&
           add_tags(scanner, MOE_RECIPIENT, syntax->recipient, error);
}

void moe_scanner_free(struct moe_scanner *scanner)
{
    free(scanner->text.data);
    free(scanner->control.data);
}

static void add(struct moe_scanner *scanner, struct moe_span text)
{
    for (size_t i = 0; i < text.length; i++)
        moe_bytes_add(&scanner->control, moe_span_at(text.markup ? "\1" : "", 1));
    if (!scanner->control.failed)
        moe_bytes_add(&scanner->text, text);
}

static void give_up_character(struct moe_scanner *scanner)
{
    if (scanner->partial_length > 0)
        add(scanner, moe_span_of("\xef\xbf\xbd"));
    scanner->partial_length = 0;
}

static void add_byte(struct moe_scanner *scanner, char byte)
{
    scanner->partial[scanner->partial_length++] = byte;
    int length = moe_utf8_length(scanner->partial, scanner->partial_length);
    if (length > 0) {
        add(scanner, moe_span_at(scanner->partial, length));
        scanner->partial_length = 0;
    } else if (length < 0) {
        bool may_start_another = scanner->partial_length > 1;
        give_up_character(scanner);
        if (may_start_another)
            add_byte(scanner, byte);
    }
}

void moe_scanner_feed(struct moe_scanner *scanner, struct moe_span bytes)
{
    if (bytes.markup) {
        give_up_character(scanner);
        add(scanner, bytes);
    }
    for (size_t i = 0; !bytes.markup && i < bytes.length; i++)
        add_byte(scanner, bytes.text[i]);
}

void moe_scanner_end(struct moe_scanner *scanner)
{
    give_up_character(scanner);
    scanner->ended = true;
}

void moe_scanner_drop_unfinished(struct moe_scanner *scanner, unsigned kinds, size_t from)
{
    struct moe_found found = moe_scanner_find(scanner, kinds, from);
    if (!found.kind)
        scanner->text.length = scanner->control.length = found.start;
}

struct moe_found moe_scanner_look(const struct moe_scanner *scanner, unsigned kinds, size_t at)
{
    struct moe_span rest = moe_span_from(moe_bytes_span(&scanner->text), at);
    for (int i = 0; rest.length > 0 && i < scanner->tag_count; i++) {
        const struct moe_tag *tag = &scanner->tags[i];
        if (!(tag->kind & kinds) || (tag->text.markup && !scanner->control.data[at]))
            continue;
        if (moe_span_begins(rest, tag->text))
            return (struct moe_found){.kind = tag->kind, .start = at, .end = at + tag->text.length};
        if (!scanner->ended && moe_span_begins(tag->text, rest))
            return (struct moe_found){.start = at, .end = at + rest.length};
    }
    return (struct moe_found){.start = at, .end = at};
}

struct moe_found moe_scanner_find(const struct moe_scanner *scanner, unsigned kinds, size_t from)
{
    for (size_t at = from; at < scanner->text.length; at++) {
        struct moe_found found = moe_scanner_look(scanner, kinds, at);
        if (found.end > at)
            return found.kind ? found : (struct moe_found){.start = at, .end = at};
    }
    return (struct moe_found){.start = scanner->text.length, .end = scanner->text.length};
}
