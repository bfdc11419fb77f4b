#include "cli/batch_results.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/writer.h"

/* Digests 256 pieces from all over the model's file. The pieces tell it from another model, without
 * reading gigabytes. */
static bool digest_model(struct cli_results *results, const char *path, struct moe_error *error)
{
    enum { PIECES = 256, PIECE_BYTES = 256 };
    char pieces[PIECES][PIECE_BYTES] = {0};
    struct stat status;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = file >= 0 && fstat(file, &status) == 0;
    for (int i = 0; ok && i < PIECES; i++)
        ok = pread(file, pieces[i], PIECE_BYTES, status.st_size / PIECES * i) >= 0;
    ok = ok || moe_fail(error, "cannot read %s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    cli_digest(pieces, sizeof pieces, results->model);
    return ok;
}

static bool fail_to_write(const struct cli_results *results, struct moe_error *error)
{
    return moe_fail(error, "cannot write %s: %s", results->path, strerror(errno));
}

static bool is_cut_result(const char *line, size_t length)
{
    static const char start[] = "{\"id\":\"" CLI_RESULT_PREFIX;
    return line[length - 1] != '\n' &&
           strncmp(line, start, length < strlen(start) ? length : strlen(start)) == 0;
}

/* Sets `keeps` if the result is a success, and marks its request as finished. Returns why the
 * result cannot belong to this batch, or NULL. */
static const char *judge(const json_t *result, json_t *finished, const struct cli_results *results,
                         bool *keeps)
{
    const char *id = json_string_value(json_object_get(result, "id"));
    const json_t *response = json_object_get(result, "response");
    const char *request_id = json_string_value(json_object_get(response, "request_id"));
    if (!id || !response || !moe_begins(id, CLI_RESULT_PREFIX))
        return "is no result of a batch";
    if (!(*keeps = json_integer_value(json_object_get(response, "status_code")) == 200))
        return NULL;
    const char *model = request_id ? strstr(request_id, results->model) : NULL;
    if (!model)
        return "is the result of another model";
    const char *options = model + CLI_DIGEST_LETTERS;
    if (*options && strcmp(options + 1, results->options) != 0)
        return "was made with other options for sampling, -n, the template, the graph, --set or "
               "the KV cache's type; give the same ones";
    if (!json_object_get(finished, id))
        return "is the result of a request that the input no longer has";
    json_object_set(finished, id, json_true());
    return NULL;
}

static bool copy_finished(const struct cli_results *results, FILE *out, json_t *finished,
                          struct moe_error *error)
{
    char *line = NULL;
    const char *fault = NULL;
    size_t capacity = 0, number = 0;
    bool ok = true;
    for (ssize_t length; ok && !fault && (length = getline(&line, &capacity, results->file)) > 0;) {
        json_t *result = moe_json_parse((struct moe_span){.text = line, .length = length}, 0, NULL);
        bool keeps = false, is_blank = strspn(line, " \t\r\n") == (size_t)length;
        number++;
        if (result || !(is_blank || is_cut_result(line, length)))
            fault = judge(result, finished, results, &keeps);
        if (keeps && !fault)
            ok = fprintf(out, "%s%s", line, line[length - 1] == '\n' ? "" : "\n") > 0 ||
                 fail_to_write(results, error);
        json_decref(result);
    }
    if (ok && ferror(results->file))
        ok = moe_fail(error, "cannot read %s: %s", results->path, strerror(errno));
    free(line);
    if (fault)
        return moe_fail(error, "%s, line %zu, %s; name another output, or remove that line",
                        results->path, number, fault);
    return ok;
}

static bool open_locked(struct cli_results *results, struct moe_error *error)
{
    FILE *file = fopen(results->path, "a+e");
    if (!file)
        return fail_to_write(results, error);
    if (results->file)
        fclose(results->file);
    results->file = file;
    return flock(fileno(file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           moe_fail(error, "another batch is writing %s", results->path);
}

bool cli_results_open(struct cli_results *results, json_t *finished, const char *model_path,
                      struct moe_error *error)
{
    struct stat status;
    if (!digest_model(results, model_path, error))
        return false;
    if (strcmp(results->path, "-") == 0)
        return (results->file = cli_escape_on_terminal(fdopen(dup(STDOUT_FILENO), "w"))) ||
               fail_to_write(results, error);
    bool exists = stat(results->path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode))
        return (results->file = cli_escape_on_terminal(fopen(results->path, "we"))) ||
               fail_to_write(results, error);
    if (!open_locked(results, error))
        return false;
    if (!exists || status.st_size == 0)
        return true;
    struct moe_output copy;
    bool ok = cli_output_open(&copy, results->path, error) &&
              copy_finished(results, copy.file, finished, error);
    return moe_output_close(&copy, ok, error) && open_locked(results, error);
}

bool cli_results_add(struct cli_results *results, json_t *result, struct moe_error *error)
{
    struct server_writer writer = {.next = result};
    struct moe_bytes piece = {0};
    for (bool more = true; more; piece.length = 0) {
        more = server_writer_step(&writer, &piece);
        fwrite(moe_bytes_span(&piece).text, 1, piece.length, results->file);
    }
    server_writer_close(&writer);
    free(piece.data);
    if (piece.failed)
        return moe_fail(error, "out of memory");
    return (fputc('\n', results->file) != EOF && fflush(results->file) == 0 &&
            !ferror(results->file)) ||
           fail_to_write(results, error);
}

bool cli_results_close(struct cli_results *results, bool ok, struct moe_error *error)
{
    bool closed = !results->file || fclose(results->file) == 0;
    return ok && (closed || fail_to_write(results, error));
}
