/* Requests to the hub, on libcurl. The token goes only to the endpoint's own host and port. */
#ifndef MOE_HUB_HTTP_H
#define MOE_HUB_HTTP_H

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
    bool may_pass;      /* it failed, but another try may succeed */
    bool cannot_resume; /* the server would send only the whole */
};

bool moe_http_open(struct moe_http *http, const struct moe_hub_settings *settings,
                   struct moe_error *error);
void moe_http_close(struct moe_http *http); /* zeros pass */

/* Gets a URL of the endpoint from a byte on, through any redirects. Only a success has a body. */
bool moe_http_get(struct moe_http *http, const char *url, uint64_t first_byte, moe_body_fn *on_body,
                  void *user, struct moe_error *error);

/* Of the last response; empty if it has none. */
const char *moe_http_header(const struct moe_http *http, const char *name);

/* Percent-encodes all of a path but its slashes. */
const char *moe_http_escape(const struct moe_http *http, const char *path, struct moe_arena *arena,
                            struct moe_error *error);

#endif
