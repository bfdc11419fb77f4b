/* The file of a batch's results: a line for each request, in the order in which they end. */
#pragma once

#include "cli/cli.h"

#define CLI_RESULT_PREFIX "batch_req_"

struct cli_results {
    const char *path;
    FILE *file;
    /* Digests of what decides the answers. Each `request_id` ends with _MODEL_OPTIONS, or in an
     * older file with _MODEL alone. */
    char model[CLI_DIGEST_LETTERS + 1], options[CLI_DIGEST_LETTERS + 1];
};

/* `finished` has the id of each request as a key, with false. The results that the file holds are
 * kept, and their ids become true. The file's failures are dropped, to be tried again, and so is a
 * last line that was cut. A file that holds anything else is left as it was, and this fails. Set
 * `path` and `options` first. */
bool cli_results_open(struct cli_results *results, json_t *finished, const char *model_path,
                      struct moe_error *error);

/* Takes over the result, whose first member must be its id. */
bool cli_results_add(struct cli_results *results, json_t *result, struct moe_error *error);

bool cli_results_close(struct cli_results *results, bool ok, struct moe_error *error);
