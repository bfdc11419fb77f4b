/* The text of a reply so far, and the search for tags in it. */
#pragma once

#include "text/chat/syntax.h"

/* Each kind is a bit, so that a search can be for several. */
enum moe_tag_kind {
    MOE_REASONING_OPEN = 1 << 0,
    MOE_REASONING_CLOSE = 1 << 1,
    MOE_CALL_OPEN = 1 << 2,
    MOE_CALL_CLOSE = 1 << 3,
    MOE_BARE_CALL = 1 << 4,
    MOE_AROUND_CALLS = 1 << 5,
    MOE_HEADER_OPEN = 1 << 6,
    MOE_HEADER_CLOSE = 1 << 7,
    MOE_RECIPIENT = 1 << 8,
    MOE_VALUE_OPEN = 1 << 9,
    MOE_STRAY_TAG = 1 << 10,
};

enum { MOE_MAX_TAGS = 32 };

struct moe_tag {
    enum moe_tag_kind kind;
    struct moe_span text; /* if it is `markup`, it counts only where it came as a control token */
};

/* Starts as zeros, but for `vocab`. */
struct moe_scanner {
    const struct moe_vocab *vocab; /* with NULL, no tag is a control token */
    struct moe_tag tags[MOE_MAX_TAGS];
    int tag_count;
    struct moe_bytes text;    /* whole UTF-8 characters, and the spellings of control tokens */
    struct moe_bytes control; /* for each byte of `text`, 1 if it is a control token's */
    char partial[4];          /* a character that is not yet whole */
    int partial_length;
    bool ended; /* no more text will come */
};

bool moe_scanner_init(struct moe_scanner *scanner, const struct moe_syntax *syntax,
                      bool finds_calls, struct moe_error *error);
void moe_scanner_free(struct moe_scanner *scanner);

/* What is not UTF-8 becomes U+FFFD. */
void moe_scanner_feed(struct moe_scanner *scanner, struct moe_span bytes);
void moe_scanner_end(struct moe_scanner *scanner);

/* Drops a partial tag of these kinds from the text's end, unless a whole one follows `from`. */
void moe_scanner_drop_unfinished(struct moe_scanner *scanner, unsigned kinds, size_t from);

/* With no `kind`, `start` is where a tag may yet begin, or else the end of the text. */
struct moe_found {
    enum moe_tag_kind kind;
    size_t start, end;
};

/* The first tag of these kinds from an offset on. More text never changes one that was found. */
struct moe_found moe_scanner_find(const struct moe_scanner *scanner, unsigned kinds, size_t from);

/* The tag of these kinds at an offset. With no `kind`, `end` is the end of the text if one may yet
 * be there, and otherwise that offset. */
struct moe_found moe_scanner_look(const struct moe_scanner *scanner, unsigned kinds, size_t at);
