/* What becomes of the fields that no protocol has read. fields.json has the known names.
 *
 * Its `places` are the kinds of object in a request. A place lists names under:
 *
 *     supported     those that are read. A near miss of one is refused
 *     labels        those that cannot change a result, and are passed over in silence
 *     unsupported   those that would change it, each with its neutral values. Others are refused
 *     instead       a refusal's advice, by the name's entry in `purposes`, or else by the name
 *     aliases       groups of names for one thing, whose values must agree. A dot leads inwards
 *
 * A place also has the names of the one that it `extends`. Any other name is passed over, and
 * added to the reader's `ignored`. */
#pragma once

#include "server/reader.h"

/* Judges the members that are left in `object`, which may be NULL. */
void server_check_rest(struct server_reader *reader, json_t *object, const char *place);

/* Refuses aliases that differ. Call it before any of them is taken from `object`. */
void server_check_aliases(struct server_reader *reader, const json_t *object, const char *place);

/* Adds a name to the reader's `ignored`. */
void server_pass_over(struct server_reader *reader, const char *name);

/* The text that one of the file's other tables has for a `type`, or NULL. Their keys are patterns,
 * as in a shell. */
const char *server_look_up(const char *table, const char *type);
