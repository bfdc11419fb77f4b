#include "cli/messages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/terminal.h"

/* A pipe's writer may be waiting for a reply, so it is read ahead only if it starts as UTF-16 or
 * UTF-32 does. */
static bool can_read_whole(void)
{
    struct stat status;
    if (fstat(STDIN_FILENO, &status) == 0 && S_ISREG(status.st_mode))
        return true;
    if (isatty(STDIN_FILENO))
        return false;
    int first = ungetc(getchar(), stdin);
    return first == 0 || first >= 0xfe;
}

bool cli_messages_open(struct cli_messages *messages, struct moe_error *error)
{
    if (cli_terminal_open())
        return true;
    messages->lines = stdin;
    if (!can_read_whole())
        return true;
    return cli_read_text("-", NULL, &messages->whole, error) &&
           ((messages->lines = fmemopen(messages->whole.data, messages->whole.length, "r")) ||
            cli_fail(error, "out of memory"));
}

/* Adds a line to `out`, and returns whether there was one. */
static bool read_line(FILE *lines, FILE *out)
{
    if (!lines) {
        const char *typed = cli_terminal_read();
        return typed && fputs(typed, out) >= 0;
    }
    long count = 0;
    for (int byte = 0; byte != '\n' && count <= CLI_MAX_TEXT && (byte = getc(lines)) != EOF;
         count++)
        fputc(byte, out);
    return count > 0;
}

static bool drop_last(struct cli_text *text, size_t start, char character)
{
    bool found = text->length > start && text->data[text->length - 1] == character;
    text->length -= found;
    return found;
}

/* Takes the line's ending off `out`, a stream that writes to `text`. The line begins at `start`.
 * Returns whether it ended with a backslash, so that the message goes on. */
static bool end_line(FILE *out, struct cli_text *text, size_t start)
{
    fflush(out);
    drop_last(text, start, '\n');
    drop_last(text, start, '\r');
    bool goes_on = drop_last(text, start, '\\');
    fseek(out, (long)text->length, SEEK_SET);
    if (goes_on)
        fputc('\n', out);
    return goes_on;
}

bool cli_messages_read(struct cli_messages *messages, struct cli_text *message,
                       struct moe_error *error)
{
    clearerr(stdin);
    FILE *out = open_memstream(&message->data, &message->length);
    if (!out)
        return cli_fail(error, "out of memory");
    bool any = false;
    for (long start = 0; start <= CLI_MAX_TEXT; start = ftell(out)) {
        bool read = !moe_interrupted() && read_line(messages->lines, out);
        any |= read;
        if (!read || !end_line(out, message, start))
            break;
    }
    bool ok = !ferror(stdin) || moe_interrupted() ||
              cli_fail(error, "cannot read standard input: %s", strerror(errno));
    ok = (fclose(out) == 0 || cli_fail(error, "out of memory")) && ok &&
         (message->length <= CLI_MAX_TEXT ||
          cli_fail(error, "a message may have at most %d bytes", CLI_MAX_TEXT));
    if (ok && any && !moe_interrupted()) {
        cli_drop_prefix(message, CLI_UTF8_MARK, strlen(CLI_UTF8_MARK));
        message->data[message->length] = '\0';
        if (messages->lines == stdin)
            cli_check_utf8(message, "a message");
        return true;
    }
    free(message->data);
    *message = (struct cli_text){0};
    return ok;
}

void cli_messages_close(struct cli_messages *messages)
{
    cli_terminal_close();
    if (messages->lines && messages->lines != stdin)
        fclose(messages->lines);
    free(messages->whole.data);
}
