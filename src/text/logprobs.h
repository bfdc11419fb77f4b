/* Log-probabilities of tokens: the log-softmax of a row of logits, as the model gave them. */
#ifndef MOE_TEXT_LOGPROBS_H
#define MOE_TEXT_LOGPROBS_H

#include "moe_sched.h"

/* Writes that of `token`, and then those of the `top` likeliest tokens, best first. */
void moe_logprobs(const float *logits, int vocabulary, int32_t token, int top,
                  struct moe_logprob *out);

#endif
