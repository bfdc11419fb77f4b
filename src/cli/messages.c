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
            moe_fail(error, "out of memory"));
}

/* Adds a line to `message`, and returns whether there was one. */
static bool read_line(FILE *lines, struct moe_bytes *message)
{
    if (!lines) {
        const char *typed = cli_terminal_read();
        moe_bytes_add(message, moe_span_of(typed));
        return typed != NULL;
    }
    long count = 0;
    for (int byte = 0; byte != '\n' && count <= CLI_MAX_TEXT && (byte = getc(lines)) != EOF;
         count++)
        moe_bytes_add(message, (struct moe_span){.text = &(char){(char)byte}, .length = 1});
    return count > 0;
}

static bool drop_last(struct moe_bytes *text, size_t start, char character)
{
    bool found = text->length > start && text->data[text->length - 1] == character;
    text->length -= found;
    return found;
}

bool cli_messages_read(struct cli_messages *messages, struct moe_bytes *message,
                       struct moe_error *error)
{
    clearerr(stdin);
    *message = (struct moe_bytes){0};
    bool any = false;
    for (size_t start = 0; start <= CLI_MAX_TEXT; start = message->length) {
        if (moe_interrupted() || !read_line(messages->lines, message))
            break;
        any = true;
        drop_last(message, start, '\n');
        drop_last(message, start, '\r');
        if (!drop_last(message, start, '\\'))
            break;
        moe_put(message, "\n");
    }
    bool ok = (!ferror(stdin) || moe_interrupted() ||
               moe_fail(error, "cannot read standard input: %s", strerror(errno))) &&
              (!message->failed || moe_fail(error, "out of memory")) &&
              (message->length <= CLI_MAX_TEXT ||
               moe_fail(error, "a message may have at most %d bytes", CLI_MAX_TEXT));
    if (ok && any && !moe_interrupted()) {
        cli_drop_prefix(message, CLI_UTF8_MARK, strlen(CLI_UTF8_MARK));
        message->data[message->length] = '\0';
        if (messages->lines == stdin)
            cli_check_utf8(message, "a message");
        return true;
    }
    free(message->data);
    *message = (struct moe_bytes){0};
    return ok;
}

void cli_messages_close(struct cli_messages *messages)
{
    cli_terminal_close();
    if (messages->lines && messages->lines != stdin)
        fclose(messages->lines);
    free(messages->whole.data);
}
