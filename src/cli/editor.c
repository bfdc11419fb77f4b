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

/* The caller frees it. NULL if there is none. */
static char *read_line(struct cli_editor *editor, size_t *length)
{
    char *line = NULL;
    if (!editor->terminal) {
        ssize_t count = getline(&line, &(size_t){0}, stdin);
        *length = count;
        if (count > 0)
            return line;
        free(line);
        return NULL;
    }
    int count;
    const char *typed = el_gets(editor->terminal, &count);
    if (!typed || count <= 0) {
        fputc('\n', stderr);
        return NULL;
    }
    if (count > 1)
        history(editor->history, &(HistEvent){0}, H_ENTER, typed);
    *length = strlen(typed);
    return strdup(typed);
}

static bool drop_last(const char *line, size_t *length, char character)
{
    bool found = *length > 0 && line[*length - 1] == character;
    *length -= found;
    return found;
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
    for (bool goes_on = true; goes_on;) {
        size_t length;
        char *line = read_line(editor, &length);
        if (!line)
            break;
        drop_last(line, &length, '\n');
        drop_last(line, &length, '\r');
        if ((goes_on = drop_last(line, &length, '\\')))
            line[length++] = '\n';
        fwrite(line, 1, length, out);
        free(line);
        any = true;
    }
    bool ok = !ferror(stdin) || moe_interrupted() ||
              cli_fail(error, "cannot read standard input: %s", strerror(errno));
    ok = (fclose(out) == 0 || cli_fail(error, "out of memory")) && ok;
    if (!ok || !any || moe_interrupted()) {
        free(message->data);
        *message = (struct cli_text){0};
    }
    return ok;
}

void cli_editor_close(struct cli_editor *editor)
{
    if (editor->terminal)
        el_end(editor->terminal);
    if (editor->history)
        history_end(editor->history);
}
