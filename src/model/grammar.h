#pragma once

#include "base/json.h"

/* As moe_grammar_new, with a `schema` from moe_json_parse, or NULL, in place of the constraint's.
 */
struct moe_grammar *moe_grammar_of(struct moe_model *model,
                                   const struct moe_conversation *conversation,
                                   const struct moe_tokens *prompt, json_t *schema,
                                   const struct moe_constraint *constraint,
                                   struct moe_error *error);
