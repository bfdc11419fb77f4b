#include "cli/editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HISTORY_LINES = 1000 };

static char *prompt(EditLine *terminal)
{
    static char text[] = "> ";
    (void)terminal;
    return text;
}

static void open_terminal(struct cli_editor *editor)
{
    HistEvent event;
    setlocale(LC_CTYPE, "");
    if (!(editor->history = history_init()) ||
        !(editor->terminal = el_init("moe-sched", stdin, stderr, stderr)))
        return;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(editor->terminal, EL_HIST, history, editor->history);
    el_set(editor->terminal, EL_PROMPT, prompt);
    el_set(editor->terminal, EL_EDITOR, "emacs");
    el_set(editor->terminal, EL_SIGNAL, 1); /* it puts the terminal right, and passes them on */
    el_source(editor->terminal, NULL);
}

/* These add a line to `out`, and return whether there was one. */
static bool read_piped(FILE *out)
{
    long count = 0;
    for (int byte = 0; byte != '\n' && count <= CLI_MAX_TEXT && (byte = getchar()) != EOF; count++)
        fputc(byte, out);
    return count > 0;
}

static bool read_typed(struct cli_editor *editor, FILE *out)
{
    int count;
    const char *typed = el_gets(editor->terminal, &count);
    if (!typed || count <= 0) {
        fputc('\n', stderr);
        return false;
    }
    if (count > 1)
        history(editor->history, &(HistEvent){0}, H_ENTER, typed);
    fputs(typed, out);
    return true;
}

static bool drop_last(struct cli_text *text, size_t start, char character)
{
    bool found = text->length > start && text->data[text->length - 1] == character;
    text->length -= found;
    return found;
}

/* Takes the line's ending off a stream that writes to `text`. Returns whether the message goes on.
 */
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

static void drop_byte_order_mark(struct cli_text *text)
{
    static const char mark[] = "\xef\xbb\xbf";
    if (strncmp(text->data, mark, strlen(mark)) == 0) {
        text->length -= strlen(mark);
        memmove(text->data, text->data + strlen(mark), text->length + 1);
    }
}

bool cli_editor_read(struct cli_editor *editor, struct cli_text *message, struct moe_error *error)
{
    if (!editor->history && isatty(STDIN_FILENO) && isatty(STDERR_FILENO))
        open_terminal(editor);
    clearerr(stdin);
    FILE *out = open_memstream(&message->data, &message->length);
    if (!out)
        return cli_fail(error, "out of memory");
    bool any = false;
    for (long start = 0; start <= CLI_MAX_TEXT; start = ftell(out)) {
        bool read = editor->terminal ? read_typed(editor, out) : read_piped(out);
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
        message->data[message->length] = '\0';
        drop_byte_order_mark(message);
        return true;
    }
    free(message->data);
    *message = (struct cli_text){0};
    return ok;
}

void cli_editor_close(struct cli_editor *editor)
{
    if (editor->terminal)
        el_end(editor->terminal);
    if (editor->history)
        history_end(editor->history);
}
