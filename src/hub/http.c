#include "hub/http.h"

#include <stdlib.h>

enum { MOST_REDIRECTS = 10 };

static int look_for_interruption(void *user, curl_off_t down, curl_off_t got, curl_off_t up,
                                 curl_off_t sent)
{
    (void)user, (void)down, (void)got, (void)up, (void)sent;
    return moe_interrupted();
}

/* libcurl withholds a bearer token where a redirect changes the host, the port or the protocol. */
bool moe_http_open(struct moe_http *http, const struct moe_hub_settings *settings,
                   struct moe_error *error)
{
    *http = (struct moe_http){settings, curl_easy_init()};
    CURL *curl = http->curl;
    if (!curl)
        return moe_fail(error, "libcurl cannot start");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "moe-sched/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                     strncmp(settings->endpoint, "https:", 6) == 0 ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, settings->patience);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings->patience);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, look_for_interruption);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings->token);
    const char *authorities = getenv("SSL_CERT_FILE");
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    return true;
}

void moe_http_close(struct moe_http *http)
{
    curl_easy_cleanup(http->curl);
}

struct receiver {
    moe_body_fn *on_body;
    void *user;
    struct moe_error *error;
    bool refused;
};

static size_t receive(char *data, size_t size, size_t count, void *user)
{
    struct receiver *receiver = user;
    receiver->refused =
        !receiver->on_body((struct moe_span){data, size * count}, receiver->user, receiver->error);
    return receiver->refused ? 0 : size * count;
}

bool moe_http_get(struct moe_http *http, const char *url, uint64_t first_byte, moe_body_fn *on_body,
                  void *user, struct moe_error *error)
{
    const char *endpoint = http->settings->endpoint;
    *http = (struct moe_http){http->settings, http->curl};
    if (strncmp(url, endpoint, strlen(endpoint)) != 0 || url[strlen(endpoint)] != '/')
        return moe_fail(error, "the hub points to %.200s, which is not under %s", url, endpoint);
    struct receiver receiver = {on_body, user, error};
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)first_byte);
    curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, &receiver);
    CURLcode code = curl_easy_perform(http->curl);
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &http->status);
    if (code == CURLE_OK || receiver.refused)
        return code == CURLE_OK;
    if (moe_interrupted())
        return moe_fail(error, "interrupted");
    http->cannot_resume = code == CURLE_RANGE_ERROR;
    http->may_pass =
        code != CURLE_HTTP_RETURNED_ERROR || http->status == 429 || http->status >= 500;
    return code == CURLE_HTTP_RETURNED_ERROR
               ? moe_fail(error, "%s answers with HTTP %ld", endpoint, http->status)
               : moe_fail(error, "%s: %s", endpoint, curl_easy_strerror(code));
}

const char *moe_http_header(const struct moe_http *http, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(http->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : "";
}

const char *moe_http_escape(const struct moe_http *http, const char *path, struct moe_arena *arena,
                            struct moe_error *error)
{
    const char *whole = "";
    for (size_t length; whole && *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        char *part = curl_easy_escape(http->curl, path, (int)length);
        whole =
            part ? moe_arena_format(arena, error, "%s%s%s", whole, *whole ? "/" : "", part) : NULL;
        if (!part)
            moe_error_set(error, false, "out of memory");
        curl_free(part);
    }
    return whole;
}
