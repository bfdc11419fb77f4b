/* Between the two files of /v1/responses. */
#pragma once

#include "server/request.h"

void responses_read(struct server_reader *reader, struct server_request *request);
