/* Reads a value as models write one, and writes it as JSON. JSON itself is copied as it is spelled.
 * Python's literals are read too, and so is a last comma. */
#pragma once

#include "text/chat/conversation.h"
#include "text/chat/cursor.h"

struct moe_literal_reader {
    struct moe_cursor *cursor;
    struct moe_bytes *json; /* gets what is read */
    const char *quote;      /* if set, goes around strings with no escapes, and words may be bare */
    int depth;
    /* If set, says whether a bare number or flag, which is the value of an outermost key, was meant
     * as a string. */
    bool (*is_string)(const json_t *parameters, struct moe_span key, struct moe_span text);
    const json_t *parameters;
    struct moe_span key; /* the last that was read, if it was bare */
};

/* The readers return false at text that does not fit. */
bool moe_read_literal(struct moe_literal_reader *reader);

/* As an object, the `(a=1, b=2)` of a call. */
bool moe_read_keywords(struct moe_literal_reader *reader);

/* Reads up to the next `quote` that is not escaped, and adds that much of a JSON string. */
bool moe_read_escaped(struct moe_literal_reader *reader, char quote);

/* A run of letters, digits and the like, which may be empty. */
struct moe_span moe_read_word(struct moe_cursor *cursor);

void moe_write_string(struct moe_bytes *json, struct moe_span text);

/* The value of a text that is all JSON, or NULL. */
json_t *moe_load_json(struct moe_span text);
