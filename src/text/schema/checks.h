/* Checks a constrained reply's finished values against their schemas, since a grammar cannot hold
 * every keyword. */
#pragma once

#include <jansson.h>

#include "base/bytes.h"
#include "base/error.h"

/* If the struct stays all zeros, nothing is checked. */
struct moe_checks {
    json_t *schemas;
    struct moe_bytes answer;
    bool has_calls;
    struct moe_error misfit; /* the first; its message is empty until then */
};

/* `schemas` is NULL, or {"answer": SCHEMA, "beginning": TEXT, "calls": {NAME: SCHEMA},
 * "requires_call": FLAG} with any of those. The beginning is the start of the answer, which was in
 * the prompt. */
void moe_checks_begin(struct moe_checks *checks, json_t *schemas);
void moe_checks_free(struct moe_checks *checks);

void moe_checks_add_answer(struct moe_checks *checks, struct moe_span text);

/* Whether a call may be handed on. */
bool moe_checks_pass_call(struct moe_checks *checks, const char *name, struct moe_span arguments);

/* Fails once a value has not fitted. `is_whole` says that the model itself ended the reply. */
bool moe_checks_hold(struct moe_checks *checks, bool is_whole, struct moe_error *error);
