/* Reads and writes the server's JSON.
 *
 * Jansson has no integer past 2^63 - 1, and a real would change its digits. So such a *long
 * integer* is held as an object of one member, whose key no client can know and whose value is the
 * digits. server_dump writes the digits back. */
#pragma once

#include "server/reader.h"

enum { SERVER_MOST_BYTES = 16 << 20, SERVER_MOST_VALUES = 1 << 20 }; /* in one request */

bool server_check_length(size_t bytes, struct server_failure *failure);

/* How many values a text has, found without parsing it. One that takes more room than a number
 * counts as several. It stops once it is past SERVER_MOST_VALUES. */
size_t server_count_values(const char *text, size_t length);

/* Parses a body, which must be an object within the limits on bytes, values and nesting. */
json_t *server_parse(const char *text, size_t length, struct server_failure *failure);

/* As json_loadb, with `flags` beside JSON_ALLOW_NUL. `cause` may be NULL. */
json_t *server_load(const char *text, size_t length, size_t flags, json_error_t *cause);

/* Compact JSON, for the caller to free. NULL if `value` is, or if memory has run out. */
char *server_dump(const json_t *value);

/* The digits of a long integer, with any sign. NULL for any other value. */
const char *server_long_integer(const json_t *value);
