/* What becomes of the fields that no protocol has read. fields.json has the known names.
 *
 * The file's `scopes` are the kinds of object in a request. A scope lists names under:
 *
 *     supported     those that are read. A near miss of one is refused
 *     labels        those that cannot change a result, and are passed over in silence
 *     unsupported   those that would change it, each with its neutral values. Others are refused
 *     instead       a refusal's advice, by the name's entry in `purposes`, or else by the name
 *     aliases       groups of names for one thing, whose values must agree. A dot leads inwards
 *
 * A scope also has the names of the one that it `extends`. Any other name is passed over, and
 * added to the request's `ignored`. */
#pragma once

#include "server/reader.h"

/* Judges the members that are left in `object`, which may be NULL. */
void server_check_rest(struct server_request *request, json_t *object, const char *scope);

/* Refuses aliases that differ. Call this before any of them is taken from `object`. */
void server_check_aliases(struct server_request *request, const json_t *object, const char *scope);

/* Adds a name to the request's `ignored`. */
void server_pass_over(struct server_request *request, const char *name);

/* The text that one of the file's other tables has for a `type`, or NULL. Their keys are patterns,
 * as in a shell. */
const char *server_look_up(const char *table, const char *type);
