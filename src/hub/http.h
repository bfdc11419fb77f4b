/* Requests to the hub, on libcurl. The token goes only to the endpoint's own host and port. */
#pragma once

#include <curl/curl.h>

#include "base/span.h"
#include "hub/settings.h"

/* Takes some of a body. Returning false ends the request, with the error that it has set. */
typedef bool moe_body_fn(struct moe_span bytes, void *user, struct moe_error *error);

struct moe_http {
    const struct moe_hub_settings *settings;
    CURL *curl;
    /* Of the last request: */
    long status;        /* 0 if no server answered */
    bool may_pass;      /* a failure, but no refusal by the hub */
    bool is_transient;  /* a failure, after which another try may soon succeed */
    bool cannot_resume; /* the server would send only the whole */
};

bool moe_http_open(struct moe_http *http, const struct moe_hub_settings *settings,
                   struct moe_error *error);
void moe_http_close(struct moe_http *http); /* zeros pass */

/* Bytes of a file. With a `count` of 0, a request has no Range. */
struct moe_byte_range {
    uint64_t first, count;
};

/* Gets a URL of the endpoint, through any redirects. Only a success has a body. A server that
 * ignores a range from byte 0 sends the whole file. */
bool moe_http_get(struct moe_http *http, const char *url, struct moe_byte_range range,
                  moe_body_fn *on_body, void *user, struct moe_error *error);

/* After a request has failed with `error`, waits until it is time to try again. `failures` counts
 * those in a row, from 1. Returns false at once if there is to be no other try. */
bool moe_http_back_off(const struct moe_http *http, int failures, struct moe_error *error);

/* A header of the last response; empty if that has none. */
const char *moe_http_header(const struct moe_http *http, const char *name);

/* Percent-encodes a path, and writes `slash` for each of its slashes. */
const char *moe_http_escape(const struct moe_http *http, const char *path, const char *slash,
                            struct moe_arena *arena, struct moe_error *error);
