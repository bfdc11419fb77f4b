/* SentencePiece's BPE merges characters, not bytes, and has scores in place of a list of merges:
 * two neighbours may merge if together they spell a token, and the best score goes first. */
#pragma once

#include "text/tokenizer/vocab.h"

/* Turns each U+2581, SentencePiece's mark for a space, into a space. Returns the new length. */
size_t moe_sentencepiece_unmark(char *text, size_t length);

/* The symbol of the character that a text starts with, and its `size` in bytes. A character that is
 * no token may still be part of one, so it gets a number of its own, from `count` up. A byte that
 * is not UTF-8 counts as a character. */
int32_t moe_sentencepiece_symbol(const struct moe_vocab *vocab, const char *text, size_t length,
                                 int *size);
