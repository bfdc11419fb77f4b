/* The part of a reply that is not yet parsed, and the search for tags in it. */
#ifndef MOE_TEXT_CHAT_SCANNER_H
#define MOE_TEXT_CHAT_SCANNER_H

#include "base/bytes.h"
#include "yaml/tree.h"

/* Each is a bit, so that a search can be for several. */
enum moe_tag_kind {
    MOE_NO_TAG = 0,
    MOE_REASONING_OPEN = 1 << 0,
    MOE_REASONING_CLOSE = 1 << 1,
    MOE_CALL_OPEN = 1 << 2,
    MOE_CALL_CLOSE = 1 << 3,
    MOE_BARE_CALL = 1 << 4,
    MOE_AROUND_CALLS = 1 << 5,
    MOE_HEADER_OPEN = 1 << 6,
    MOE_HEADER_CLOSE = 1 << 7,
    MOE_RECIPIENT = 1 << 8,
};

enum { MOE_MAX_TAGS = 32 };

struct moe_tag {
    enum moe_tag_kind kind;
    struct moe_span text; /* if it is `markup`, it counts only where it came as a control token */
};

/* Starts as zeros. */
struct moe_scanner {
    struct moe_tag tags[MOE_MAX_TAGS];
    int tag_count;
    struct moe_bytes text;    /* whole UTF-8 characters, and the spellings of control tokens */
    struct moe_bytes control; /* for each byte of it, 1 if it is a control token's */
    size_t dropped;           /* bytes of the reply before `text` */
    char partial[4];          /* a character that is not yet whole */
    int partial_length;
    bool ended; /* no more text will come */
};

/* Adds a text, or each of a list, as a tag. `node` and `vocab` may be NULL. */
bool moe_scanner_add_tags(struct moe_scanner *scanner, enum moe_tag_kind kind,
                          const struct moe_yaml *node, const struct moe_vocab *vocab,
                          struct moe_error *error);
void moe_scanner_free(struct moe_scanner *scanner);

/* What is not UTF-8 becomes U+FFFD. */
void moe_scanner_feed(struct moe_scanner *scanner, struct moe_span bytes);
void moe_scanner_end(struct moe_scanner *scanner);
void moe_scanner_drop_first(struct moe_scanner *scanner, size_t count);

/* With no `kind`, `start` is where a tag may yet begin, or else the end of the text. */
struct moe_found {
    enum moe_tag_kind kind;
    size_t start, end;
};

/* The first tag of these kinds from an offset on. More text never changes one that was found. */
struct moe_found moe_scanner_find(const struct moe_scanner *scanner, unsigned kinds, size_t from);

#endif
