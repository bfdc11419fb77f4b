/* Shows control characters as text, so that a reply, a client or a file cannot drive a terminal or
 * forge a line of the log. Controls are spelled as in JSON, so JSON stays valid. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

/* The code point of a C0 or C1 control or of DEL, but not of a tab; otherwise -1. */
static int control_of(const unsigned char *character, int length)
{
    if (length == 2)
        return character[0] == 0xc2 && character[1] < 0xa0 ? character[1] : -1;
    return (*character < ' ' && *character != '\t') || *character == 0x7f ? *character : -1;
}

/* Spells the character that `text` starts with, or one byte of invalid UTF-8. Returns the number
 * of bytes that it took. */
static size_t spell(const char *text, size_t length, char spelling[CLI_ESCAPE_GROWTH + 1])
{
    int size = moe_utf8_length(text, length);
    if (size <= 0) {
        sprintf(spelling, "\\x%02x", (unsigned char)*text);
        return 1;
    }
    int control = control_of((const unsigned char *)text, size);
    if (control >= 0)
        sprintf(spelling, "\\u%04x", (unsigned char)control);
    else
        *(char *)mempcpy(spelling, text, size) = '\0';
    return size;
}

char *cli_escape_line(const char *line, char *out)
{
    *out = '\0';
    for (const char *end = line + strlen(line); line < end; out += strlen(out))
        line += spell(line, end - line, out);
    return out;
}

struct escaper {
    FILE *terminal;
    char held[4]; /* the start of a character, or a CR that may begin a line break */
    size_t count;
};

/* Writes what can be decided of the held bytes. */
static void pass_on(struct escaper *escaper)
{
    char *held = escaper->held;
    while (escaper->count > 0 && moe_utf8_length(held, escaper->count) != 0 &&
           !(escaper->count == 1 && *held == '\r')) {
        char spelling[CLI_ESCAPE_GROWTH + 1] = {*held};
        bool breaks_line = *held == '\n' || (*held == '\r' && held[1] == '\n');
        size_t taken = breaks_line ? 1 : spell(held, escaper->count, spelling);
        fputs(spelling, escaper->terminal);
        escaper->count -= taken;
        memmove(held, held + taken, escaper->count);
    }
}

static ssize_t write_escaped(void *cookie, const char *data, size_t length)
{
    struct escaper *escaper = cookie;
    for (size_t i = 0; i < length; i++) {
        escaper->held[escaper->count++] = data[i];
        pass_on(escaper);
    }
    return fflush(escaper->terminal) == 0 && !ferror(escaper->terminal) ? (ssize_t)length : 0;
}

static int close_escaped(void *cookie)
{
    return fclose(((struct escaper *)cookie)->terminal);
}

/* Open MPI gives a rank a terminal of its own, even where the output goes on to a file. */
FILE *cli_escape_on_terminal(FILE *file)
{
    if (!file || !isatty(fileno(file)) || getenv("OMPI_COMM_WORLD_SIZE"))
        return file;
    const cookie_io_functions_t functions = {.write = write_escaped, .close = close_escaped};
    static struct escaper escapers[3]; /* for standard output and error, and a command's results */
    static int count;
    assert(count < MOE_COUNT(escapers));
    struct escaper *escaper = &escapers[count++];
    FILE *escaped = fopencookie(escaper, "w", functions);
    if (!escaped)
        return NULL;
    escaper->terminal = file;
    setvbuf(escaped, NULL, _IONBF, 0);
    return escaped;
}
