#include "hub/http.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/arith.h"

enum { MOST_REDIRECTS = 10 };

/* The first two are huggingface_hub's. The hub's rate limits start afresh every five minutes. */
enum { MOST_RETRIES = 5, LONGEST_BACKOFF_SECONDS = 8, LONGEST_ASKED_SECONDS = 600 };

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
    *http = (struct moe_http){.settings = settings, .curl = curl_easy_init()};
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
    struct moe_http *http;
    bool needs_range;
    moe_body_fn *on_body;
    void *user;
    struct moe_error *error;
    bool refused;
};

static size_t receive(char *data, size_t size, size_t count, void *user)
{
    struct receiver *receiver = user;
    struct moe_http *http = receiver->http;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &http->status);
    if ((http->cannot_resume = receiver->needs_range && http->status != 206))
        return 0;
    receiver->refused = !receiver->on_body((struct moe_span){.text = data, .length = size * count},
                                           receiver->user, receiver->error);
    return receiver->refused ? 0 : size * count;
}

/* A certificate or a URL that is wrong stays so. */
static bool is_network_fault(CURLcode code)
{
    static const CURLcode faults[] = {CURLE_COULDNT_RESOLVE_PROXY,
                                      CURLE_COULDNT_RESOLVE_HOST,
                                      CURLE_COULDNT_CONNECT,
                                      CURLE_SSL_CONNECT_ERROR,
                                      CURLE_OPERATION_TIMEDOUT,
                                      CURLE_GOT_NOTHING,
                                      CURLE_SEND_ERROR,
                                      CURLE_RECV_ERROR,
                                      CURLE_PARTIAL_FILE,
                                      CURLE_HTTP2,
                                      CURLE_HTTP2_STREAM};
    for (int i = 0; i < MOE_COUNT(faults); i++)
        if (code == faults[i])
            return true;
    return false;
}

bool moe_http_get(struct moe_http *http, const char *url, struct moe_byte_range range,
                  moe_body_fn *on_body, void *user, struct moe_error *error)
{
    const char *endpoint = http->settings->endpoint;
    *http = (struct moe_http){.settings = http->settings, .curl = http->curl};
    if (strncmp(url, endpoint, strlen(endpoint)) != 0 || url[strlen(endpoint)] != '/')
        return moe_fail(error, "the hub points to %.200s, which is not under %s", url, endpoint);
    struct receiver receiver = {.http = http,
                                .needs_range = range.first > 0,
                                .on_body = on_body,
                                .user = user,
                                .error = error};
    char bytes[48];
    snprintf(bytes, sizeof bytes, "%" PRIu64 "-%" PRIu64, range.first,
             range.first + range.count - 1);
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, range.count ? bytes : NULL);
    curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, &receiver);
    CURLcode code = curl_easy_perform(http->curl);
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &http->status);
    if (code == CURLE_OK || receiver.refused)
        return code == CURLE_OK;
    if (moe_interrupted())
        return moe_fail(error, "interrupted");
    if (code != CURLE_HTTP_RETURNED_ERROR) {
        http->may_pass = true;
        http->is_transient = http->cannot_resume || is_network_fault(code);
        return moe_fail(error, "%s: %s", endpoint,
                        http->cannot_resume ? "the server cannot resume a download"
                                            : curl_easy_strerror(code));
    }
    http->may_pass = http->status == 408 || http->status == 429 || http->status >= 500;
    http->is_transient = http->may_pass;
    return moe_fail(error, "%s answers with HTTP %ld", endpoint, http->status);
}

/* The seconds that the last response asks a client to wait, or -1. The hub states a limit that is
 * used up as in: RateLimit: "api";r=0;t=55 */
static long asked_wait(const struct moe_http *http)
{
    const char *limit = moe_http_header(http, "RateLimit");
    const char *left = strstr(limit, "r="), *reset = strstr(limit, "t=");
    if (http->status == 429 && left && reset && strtol(left + 2, NULL, 10) == 0)
        return strtol(reset + 2, NULL, 10);
    curl_off_t seconds = 0;
    if (http->status < 400 || !*moe_http_header(http, "Retry-After"))
        return -1;
    curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &seconds);
    return seconds > 0 ? seconds : 0;
}

bool moe_http_back_off(const struct moe_http *http, int failures, struct moe_error *error)
{
    if (!http->is_transient || failures > MOST_RETRIES)
        return false;
    long asked = asked_wait(http);
    if (asked > LONGEST_ASKED_SECONDS) {
        moe_error_append(error, ", and asks for no other try in the next %ld s", asked);
        return false;
    }
    /* The hub rounds its time down. */
    int seconds =
        asked >= 0 ? (int)asked + 1 : moe_min(1 << (failures - 1), LONGEST_BACKOFF_SECONDS);
    moe_warn("%s; trying again in %d s (%d of %d)", error->message, seconds, failures,
             MOST_RETRIES);
    for (int tenths = 0; tenths < 10 * seconds && !moe_interrupted(); tenths++)
        usleep(100000);
    return !moe_interrupted() || moe_fail(error, "interrupted");
}

const char *moe_http_header(const struct moe_http *http, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(http->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : "";
}

const char *moe_http_escape(const struct moe_http *http, const char *path, const char *slash,
                            struct moe_arena *arena, struct moe_error *error)
{
    const char *whole = "";
    for (size_t length; whole && *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        char *part = curl_easy_escape(http->curl, path, (int)length);
        whole = part ? moe_arena_format(arena, error, "%s%s%s", whole, *whole ? slash : "", part)
                     : NULL;
        if (!part)
            moe_error_set(error, false, "out of memory");
        curl_free(part);
    }
    return whole;
}
