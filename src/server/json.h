/* Parses a request's body, within limits that bound its memory. */
#pragma once

#include "server/reader.h"

enum { SERVER_MOST_BYTES = 16 << 20, SERVER_MOST_VALUES = 1 << 20 }; /* in one request */

bool server_check_length(struct server_request *request, size_t bytes);

/* How many values `text` has, found without parsing it. A value that takes more room than a number
 * counts as several. The count stops once it is past SERVER_MOST_VALUES. */
size_t server_count_values(struct moe_span text);

/* Returns an object that the request keeps, or NULL with a failure. */
json_t *server_parse(struct server_request *request, struct moe_span text);
