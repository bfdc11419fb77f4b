/* The reply parser's state machine. parser.c feeds it, and hands out what it finds. */
#pragma once

#include "text/chat/items.h"
#include "text/chat/scanner.h"

enum moe_parser_state {
    AT_START, /* or just after the reasoning */
    IN_ANSWER,
    IN_REASONING,
    IN_CALL,              /* `at` is at its tag */
    IN_REASONED_CALL,     /* the same, within the reasoning */
    AFTER_REASONED_CALLS, /* which are held, from `held` on, until it is known what follows */
    IN_HEADER,            /* of a channel's message */
    IN_ADDRESSED_CALL,    /* `at` is at its header */
};

/* A call that cannot be read stays text. So must all that may be within one of its values. */
enum moe_parser_trust {
    TRUSTS_TAGS,
    AFTER_MENTION,    /* of a call's tag; if a value opens before it closes, that call was broken */
    NOT_IN_REASONING, /* no call counts until the reasoning has ended */
    NOT_IN_REPLY,
};

/* Offsets are from the start of the reply. */
struct moe_parser {
    const struct moe_syntax *syntax;
    struct moe_scanner scanner;
    struct moe_call_reader reader;
    struct moe_items items;
    enum moe_parser_state state;
    enum moe_parser_trust trust;
    size_t at;       /* all before it is parsed */
    size_t body;     /* in the states of calls, where the opening tag or the header ends */
    size_t searched; /* the state's search goes on from here */
    size_t held;
    size_t next_reading;   /* the length of text at which the call is read again */
    size_t reasoning_end;  /* the search for it goes on from here */
    bool passes_end;       /* the call is being read past what seemed the end of the reasoning */
    bool has_passed_end;   /* which is tried only once in a reply */
    bool has_preamble;     /* the last message to the user was one */
    bool was_cut;          /* the reply has ended, and not by the model's choice */
    bool answer_is_value;  /* which a schema constrains */
    bool answer_has_begun; /* with more than spaces */
    bool quotes_thought;   /* the answer has the opening tag of reasoning as text, still unclosed */
};

/* Parses as far as the scanner's text allows. */
void moe_parser_run(struct moe_parser *parser);
