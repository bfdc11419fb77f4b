/* Between the two files of /v1/responses. */
#ifndef MOE_SERVER_RESPONSES_H
#define MOE_SERVER_RESPONSES_H

#include "server/request.h"

void responses_read(struct server_reader *reader, struct server_request *request);

#endif
