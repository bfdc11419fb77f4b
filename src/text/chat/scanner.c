#include "text/chat/scanner.h"

#include <stdlib.h>

#include "text/tokenizer/vocab.h"

bool moe_scanner_add_tags(struct moe_scanner *scanner, enum moe_tag_kind kind,
                          const struct moe_yaml *node, struct moe_error *error)
{
    const struct moe_vocab *vocab = scanner->vocab;
    const struct moe_yaml *item;
    for (int i = 0; (item = moe_yaml_nth(node, i)); i++) {
        struct moe_span text = moe_span_of(item->text);
        if (text.length == 0 || scanner->tag_count == MOE_MAX_TAGS)
            return moe_fail_at(error, item, "a syntax may have %d tags, and none may be empty",
                               MOE_MAX_TAGS);
        const struct moe_span as_markup = {
            .text = text.text, .length = text.length, .markup = true};
        text.markup = vocab && moe_decode(vocab, moe_match_whole(vocab, as_markup, 0)).markup;
        scanner->tags[scanner->tag_count++] = (struct moe_tag){.kind = kind, .text = text};
    }
    return true;
}

void moe_scanner_free(struct moe_scanner *scanner)
{
    free(scanner->text.data);
    free(scanner->control.data);
}

static void add(struct moe_scanner *scanner, struct moe_span text)
{
    for (size_t i = 0; i < text.length; i++)
        moe_bytes_add(&scanner->control,
                      (struct moe_span){.text = &(char){(char)text.markup}, .length = 1});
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
        add(scanner, (struct moe_span){.text = scanner->partial, .length = length});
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
            return (struct moe_found){.kind = MOE_NO_TAG, .start = at, .end = at + rest.length};
    }
    return (struct moe_found){.kind = MOE_NO_TAG, .start = at, .end = at};
}

struct moe_found moe_scanner_find(const struct moe_scanner *scanner, unsigned kinds, size_t from)
{
    for (size_t at = from; at < scanner->text.length; at++) {
        struct moe_found found = moe_scanner_look(scanner, kinds, at);
        if (found.end > at)
            return found.kind ? found
                              : (struct moe_found){.kind = MOE_NO_TAG, .start = at, .end = at};
    }
    return (struct moe_found){
        .kind = MOE_NO_TAG, .start = scanner->text.length, .end = scanner->text.length};
}
