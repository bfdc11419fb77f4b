/* What the subcommands share. Each returns false with its error set, and main reports it. */
#pragma once

#include <jansson.h>

#include "base/arith.h"
#include "base/bytes.h"
#include "base/files.h"
#include "base/timing.h"

/* `argv[0]` is the subcommand's name. */
typedef bool cli_command_fn(int argc, char **argv, struct moe_error *error);
cli_command_fn cli_run, cli_chat, cli_bench, cli_tokenize, cli_perplexity, cli_info, cli_graph,
    cli_synth, cli_apply, cli_replay, cli_pull, cli_serve, cli_batch;

/* ---- console.c: standard output and standard error ---- */

/* Sends the library's warnings and progress to standard error, and has controls escaped if standard
 * output is a terminal. */
bool cli_console_init(struct moe_error *error);

/* Standard error, for text that a model wrote. Controls are escaped if it is a terminal. */
extern FILE *cli_stderr;

/* A line on standard error, clear of any progress line, and with its controls escaped. */
MOE_PRINTF(1) void cli_note(const char *format, ...);

/* A noun's ending, as in "%d round%s". */
static inline const char *cli_plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* Shows a warning, unless the same one was shown recently. Safe on any thread. */
void cli_warn(const char *message);

/* Shows a task's progress on a terminal. A fraction of 1 clears the line. */
void cli_progress(const char *task, double fraction);

/* From now on, the library's progress counts as part `index` of `count` of a larger task. */
void cli_progress_part(const char *task, size_t index, size_t count);

/* Silences a rank other than the first. If `warns`, the rank still prints the library's warnings.
 */
void cli_console_follow(int rank, bool warns);
int cli_rank(void);
struct moe_cluster *cli_cluster(void);

/* Ends the process, and with it any other ranks. `reason` may be NULL. */
_Noreturn void cli_exit(int status, const struct moe_error *reason);

bool cli_flush(struct moe_error *error);

/* Prints `json`, or if that is NULL the table. */
bool cli_print_table(const struct moe_bytes *table, json_t *json, struct moe_error *error);

/* ---- escape.c: controls as text ---- */

enum { CLI_ESCAPE_GROWTH = 6 }; /* the most bytes that one byte becomes */

/* Escapes line breaks too. Returns the end of the text in `out`, where a NUL is. */
char *cli_escape_line(const char *line, char *out);

/* Takes over a stream, and returns the one to write to: the same, unless it is a terminal. NULL
 * passes, and stands for memory that ran out. */
FILE *cli_escape_on_terminal(FILE *file);

/* ---- log.c ---- */

/* From now on, lines that standard error cannot take are dropped and counted. */
bool cli_log_detach(struct moe_error *error);
void cli_log_write(const char *line, size_t length);

/* Waits a moment for lines that are still on their way. */
void cli_log_flush(void);

/* ---- signals.c ---- */

/* Call it once the rank is known. */
void cli_catch_signals(void);

/* From now on, a first request to stop interrupts no work, but only ends cli_await_stop. */
void cli_allow_grace(void);

/* Acts as a first signal. Safe on any thread. */
void cli_request_stop(void);

/* Returns whether a stop has been requested, after waiting up to `seconds` for that. */
bool cli_await_stop(int seconds);

/* ---- json.c ---- */

/* Prints and frees a value; NULL stands for memory that ran out. */
bool cli_print_json(json_t *value, struct moe_error *error);
json_t *cli_json_tokens(const struct moe_tokens *tokens);

/* ---- bench.c ---- */

/* False in the build with an emulated GPU, whose timings would mean nothing. */
bool cli_has_clock(void);

/* ---- input.c ---- */

#define CLI_UTF8_MARK "\xef\xbb\xbf" /* the byte-order mark */

enum { CLI_MAX_TEXT = 32 << 20, CLI_DIGEST_LETTERS = 24 };

/* The text of `-p TEXT` or `-f FILE`, whichever is not NULL; `-` is standard input. A file's
 * byte-order mark is dropped, and UTF-16 and UTF-32 become UTF-8. */
bool cli_read_text(const char *literal, const char *path, struct moe_bytes *text,
                   struct moe_error *error);

/* As cli_read_text, for a file of up to `most` bytes, but with no warning of what is not UTF-8. */
bool cli_read_file(const char *path, size_t most, struct moe_bytes *text, struct moe_error *error);

/* Returns whether the text began with these bytes. */
bool cli_drop_prefix(struct moe_bytes *text, const char *prefix, size_t length);

/* Writes the letters of a digest that tells one input from another, and a NUL. */
void cli_digest(const void *data, size_t length, char *letters);

/* The path, or "standard input" for `-`. */
const char *cli_input_name(const char *path);

/* Warns of text in an old code page, which would otherwise be misread without a sign. */
void cli_check_utf8(const struct moe_bytes *text, const char *name);

/* ---- output.c ---- */

/* As moe_output_open, but a file that exists keeps its mode and any link to it. A device or a pipe
 * is written directly. */
bool cli_output_open(struct moe_output *output, const char *name, struct moe_error *error);

/* Refuses an output that would replace an input. Either may be NULL. */
bool cli_output_spares(const char *name, const char *input, struct moe_error *error);

/* ---- npy.c: a float32 matrix in NumPy's format, written a row at a time ---- */

struct cli_npy {
    struct moe_output output;
    size_t rows, columns;
};

/* Writes at the start of `file`, and leaves it at the first row. */
bool cli_npy_write_header(FILE *file, size_t rows, size_t columns);

bool cli_npy_open(struct cli_npy *npy, const char *name, size_t columns, struct moe_error *error);
bool cli_npy_add(struct cli_npy *npy, const float *row, struct moe_error *error);
bool cli_npy_close(struct cli_npy *npy, bool ok, struct moe_error *error);
