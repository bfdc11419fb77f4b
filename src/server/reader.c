#include "server/reader.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "base/names.h"

void server_blame_field(struct server_request *request, const char *key)
{
    if (!request->failure.status)
        server_show_name(key, request->failure.param);
}

void server_show_name(const char *name, char shown[SERVER_NAME_BYTES])
{
    snprintf(shown, SERVER_NAME_BYTES, "%s", *name ? name : "?");
    for (char *at = shown; *at; at++)
        if (!isascii(*at) || !(isalnum(*at) || strchr("_-.$", *at)))
            *at = '?';
}

/* Keeps only the letters and digits, in lower case, so that maxTokens equals max_tokens. */
static void fold(const char *name, char folded[SERVER_NAME_BYTES])
{
    int length = 0;
    for (; *name && length < SERVER_NAME_BYTES - 1; name++)
        if (isalnum((unsigned char)*name))
            folded[length++] = (char)tolower((unsigned char)*name);
    folded[length] = '\0';
}

bool server_is_slip(const char *key, const char *name, bool allows_edits)
{
    char typed[SERVER_NAME_BYTES], folded[SERVER_NAME_BYTES];
    fold(key, typed);
    fold(name, folded);
    return allows_edits ? moe_is_slip(typed, folded) : strcmp(typed, folded) == 0;
}

void server_refuse_slip(struct server_request *request, const char *key, const char *meant)
{
    server_refuse_field(request, key, "'%.80s' is unknown; did you mean '%s'?", key, meant);
}

static bool check_memory(struct server_request *request, int status)
{
    return status == 0 || server_fail_for_memory(request);
}

json_t *server_keep(struct server_request *request, json_t *value)
{
    request->kept = request->kept ? request->kept : json_array();
    return check_memory(request, json_array_append_new(request->kept, value)) ? value : NULL;
}

void server_append(struct server_request *request, json_t *list, json_t *value)
{
    check_memory(request, json_array_append_new(list, value));
}

void server_set(struct server_request *request, json_t *object, const char *key, json_t *value)
{
    check_memory(request, json_object_set_new(object, key, value));
}

static void refuse_type(struct server_request *request, const char *key, unsigned types)
{
    static const struct {
        unsigned type;
        const char *name;
    } names[] = {{.type = SERVER_STRING, .name = "a string"},
                 {.type = SERVER_NUMBER, .name = "a number"},
                 {.type = SERVER_BOOLEAN, .name = "true or false"},
                 {.type = SERVER_LIST, .name = "a list"},
                 {.type = SERVER_OBJECT, .name = "an object"}};
    char list[80] = "", *end = list;
    for (int i = 0; i < MOE_COUNT(names); i++)
        if (types & names[i].type)
            end += sprintf(end, "%s%s", end > list ? " or " : "", names[i].name);
    server_refuse_field(request, key, "'%s' must be given as %s", key, list);
}

json_t *server_take(struct server_request *request, json_t *object, const char *key, unsigned types)
{
    json_t *value = json_object_get(object, key);
    if (request->failure.status || !value || json_is_null(value))
        return NULL;
    if (moe_long_integer(value))
        value = server_keep(request, moe_json_round(json_incref(value), NULL));
    if (!value)
        return NULL;
    if (!(types & 1U << json_typeof(value))) {
        refuse_type(request, key, types);
        return NULL;
    }
    value = server_keep(request, json_incref(value));
    json_object_del(object, key);
    return value;
}

json_t *server_need(struct server_request *request, json_t *object, const char *key, unsigned types)
{
    json_t *value = server_take(request, object, key, types);
    if (value || request->failure.status)
        return value;
    const char *other;
    json_object_foreach (object, other, value)
        if (strcmp(other, key) != 0 && server_is_slip(other, key, true))
            server_refuse_slip(request, other, key);
    refuse_type(request, key, types);
    return NULL;
}

const char *server_need_word(struct server_request *request, json_t *object, const char *key)
{
    const json_t *value = server_need(request, object, key, SERVER_STRING);
    return value ? json_string_value(value) : "";
}

void server_take_flag(struct server_request *request, json_t *object, const char *key, bool *value)
{
    const json_t *given = server_take(request, object, key, SERVER_BOOLEAN);
    *value = given ? json_is_true(given) : *value;
}

void server_take_real(struct server_request *request, const char *key, double least, double most,
                      double *value)
{
    const json_t *given = server_take(request, request->body, key, SERVER_NUMBER);
    double number = json_number_value(given);
    if (given && number >= least && number <= most)
        *value = number;
    else if (given)
        server_refuse_field(request, key, "'%s' must be from %.10g to %.10g", key, least, most);
}

void server_take_integer(struct server_request *request, const char *key, int least, int most,
                         int *value)
{
    double number = *value;
    server_take_real(request, key, least, most, &number);
    if (number != floor(number))
        server_refuse_field(request, key, "'%s' must be a whole number", key);
    *value = (int)number;
}
