/* From a request to the tokens of its prompts, and the grammar of its replies. */
#pragma once

#include "server/json.h"

/* Starts as zeros. */
struct server_prompts {
    struct moe_conversation *conversation; /* NULL for plain prompts */
    struct moe_grammar *grammar;           /* NULL if the replies are free */
    struct moe_tokens *tokens;
    int count;
};

bool server_encode_prompts(struct server_prompts *prompts, struct server_request *request);

/* Makes the grammar, if the request needs one. */
bool server_constrain(struct server_prompts *prompts, struct server_request *request);
void server_prompts_free(struct server_prompts *prompts);

/* Appends the tokens of a text, in which special tokens are parsed, or of a list of ids. */
bool server_encode(struct server_request *request, const json_t *prompt, struct moe_tokens *tokens);

/* With special tokens spelled out, and U+FFFD for what is not UTF-8. */
json_t *server_decode(const struct server_service *service, const struct moe_tokens *tokens);

static inline size_t server_decoded_length(const struct server_service *service,
                                           const struct moe_tokens *tokens)
{
    size_t bytes = 0;
    for (size_t i = 0; i < tokens->count; i++)
        bytes += moe_decode(service->vocab, tokens->ids[i]).length;
    return bytes;
}
