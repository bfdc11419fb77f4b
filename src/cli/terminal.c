/* libedit's own signal handlers would run on any thread, StarPU's too, and pass a signal on to the
 * whole process group. So these handlers only leave a note, which the wait for a key reads. */
#include "cli/terminal.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/cli.h"

enum { HISTORY_LINES = 1000, WAIT_MILLISECONDS = 200 };

static EditLine *terminal;
static History *earlier;
static atomic_bool resized, resumed;

static void note_signal(int signal_number)
{
    atomic_store(signal_number == SIGWINCH ? &resized : &resumed, true);
}

/* Asks the terminal to put marks around what is pasted, or to stop. */
static void mark_pastes(bool on)
{
    const char *type = getenv("TERM");
    if (type && strcmp(type, "dumb") != 0)
        fputs(on ? "\033[?2004h" : "\033[?2004l", stderr);
}

static bool in_background(void)
{
    pid_t owner = tcgetpgrp(STDIN_FILENO);
    return owner > 0 && owner != getpgrp();
}

static void follow_signals(void)
{
    if (atomic_exchange(&resized, false))
        el_resize(terminal);
    if (atomic_exchange(&resumed, false)) { /* the shell has set its own modes meanwhile */
        el_set(terminal, EL_PREP_TERM, 0);
        el_set(terminal, EL_PREP_TERM, 1);
        mark_pastes(true);
        el_set(terminal, EL_REFRESH);
    }
}

/* In the background the terminal is another's, and to touch it would stop the process. */
static bool await_input(void)
{
    while (!moe_interrupted()) {
        bool ours = !in_background();
        if (ours)
            follow_signals();
        int ready =
            poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, ours, WAIT_MILLISECONDS);
        if (ready > 0 ? !in_background() : ready < 0 && errno != EINTR)
            return true;
    }
    if (in_background())
        el_set(terminal, EL_EDITMODE, 0);
    return false;
}

static int read_key(EditLine *unused, wchar_t *key)
{
    (void)unused;
    static char byte;
    static bool held; /* `byte` broke off the last character, and starts the next */
    mbstate_t state = {0};
    for (int count = 1; held || (await_input() && read(STDIN_FILENO, &byte, 1) == 1); count++) {
        size_t length = mbrtowc(key, &byte, 1, &state);
        held = length == (size_t)-1 && count > 1;
        if (length == (size_t)-1)
            *key = L'\ufffd';
        if (length != (size_t)-2)
            return 1;
    }
    *key = 0;
    return 0;
}

/* Inserts all up to the closing mark as text, whatever keys it holds. */
static unsigned char paste(EditLine *line, wint_t unused)
{
    (void)unused;
    static const wchar_t mark[] = L"\033[201~";
    size_t matched = 0;
    for (wchar_t key, last = 0; mark[matched] && read_key(line, &key); last = key) {
        if (key == mark[matched]) {
            matched++;
            continue;
        }
        for (size_t i = 0; i < matched; i++)
            el_winsertstr(line, (wchar_t[]){mark[i], 0});
        matched = key == mark[0];
        if (!matched && !(key == '\n' && last == '\r'))
            el_winsertstr(line, (wchar_t[]){key == '\r' ? '\n' : key, 0});
    }
    return CC_REFRESH;
}

static char *prompt(EditLine *unused)
{
    static char text[] = "> ";
    (void)unused;
    return text;
}

static void bind_keys(void)
{
    static const char *const keys[][2] = {
        {"^I", "ed-insert"},          {"\\e[3~", "ed-delete-next-char"},
        {"\\e[1;5D", "ed-prev-word"}, {"\\e[1;5C", "em-next-word"},
        {"\\e[200~", "paste"},
    };
    el_set(terminal, EL_EDITOR, "emacs");
    el_wset(terminal, EL_ADDFN, L"paste", L"Insert what is pasted", paste);
    for (int i = 0; i < MOE_COUNT(keys); i++)
        el_set(terminal, EL_BIND, keys[i][0], keys[i][1], NULL);
    el_source(terminal, NULL);
}

bool cli_terminal_open(void)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
        return false;
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8"); /* which is what a model reads and writes */
    if (!(earlier = history_init()) || !(terminal = el_init("moe-sched", stdin, stderr, stderr)))
        return false;
    history(earlier, &(HistEvent){0}, H_SETSIZE, HISTORY_LINES);
    el_set(terminal, EL_HIST, history, earlier);
    el_set(terminal, EL_PROMPT, prompt);
    el_wset(terminal, EL_GETCFN, read_key);
    bind_keys();
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigaction(SIGWINCH, &action, NULL);
    sigaction(SIGCONT, &action, NULL);
    return true;
}

const char *cli_terminal_read(void)
{
    int count;
    atomic_store(&resumed, false);
    el_set(terminal, EL_PREP_TERM, 1); /* or keys just after the prompt would be echoed twice */
    mark_pastes(true);
    const char *line = el_gets(terminal, &count);
    if (!in_background())
        mark_pastes(false);
    if (!line || count <= 0) {
        fputc('\n', stderr);
        return NULL;
    }
    if (count > 1)
        history(earlier, &(HistEvent){0}, H_ENTER, line);
    return line;
}

void cli_terminal_close(void)
{
    if (terminal)
        el_end(terminal);
    if (earlier)
        history_end(earlier);
    terminal = NULL;
    earlier = NULL;
}
