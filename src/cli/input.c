/* Reads a text from an option, a file or standard input, and turns it into UTF-8. */
#include "cli/cli.h"

#include <errno.h>
#include <iconv.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

static bool read_all(FILE *file, const char *name, size_t most, struct moe_bytes *text,
                     struct moe_error *error)
{
    enum { BLOCK_BYTES = 1 << 16 };
    while (!feof(file)) {
        if (!moe_bytes_reserve(text, BLOCK_BYTES))
            return moe_fail(error, "%s: out of memory", name);
        text->length += fread(text->data + text->length, 1, BLOCK_BYTES, file);
        if (ferror(file))
            return moe_fail(error, "%s: %s", name, strerror(errno));
        if (text->length > most)
            return moe_fail(error, "%s: a text may have at most %zu bytes", name, most);
    }
    return true;
}

#define UNMARKED "%s seems to be UTF-16 or UTF-32 with no byte-order mark; save it as UTF-8"

/* In mostly Latin UTF-16, every other byte is zero. */
static bool seems_unmarked(const struct moe_bytes *text)
{
    size_t zeros = 0;
    for (size_t i = 0; i < text->length; i++)
        zeros += text->data[i] == 0;
    return zeros > text->length / 4 && zeros < text->length;
}

static bool convert(struct moe_bytes *text, const char *encoding, const char *name,
                    struct moe_error *error)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return moe_fail(error, "%s: this system cannot read %s", name, encoding);
    size_t unread = text->length, capacity = 2 * unread + 1, room = capacity;
    char *converted = malloc(capacity), *in = text->data, *out = converted;
    bool ok = converted ? iconv(converter, &in, &unread, &out, &room) != (size_t)-1 ||
                              moe_fail(error, "%s: not valid %s near byte %zu", name, encoding,
                                       text->length - unread)
                        : moe_fail(error, "%s: out of memory", name);
    iconv_close(converter);
    free(text->data);
    *text = (struct moe_bytes){.data = converted, .length = capacity - room};
    return ok;
}

bool cli_drop_prefix(struct moe_bytes *text, const char *prefix, size_t length)
{
    if (text->length < length || memcmp(text->data, prefix, length) != 0)
        return false;
    text->length -= length;
    memmove(text->data, text->data + length, text->length);
    return true;
}

/* A byte-order mark decides the encoding. UTF-32LE's begins with UTF-16LE's, so it comes first. */
static bool decode(struct moe_bytes *text, const char *name, struct moe_error *error)
{
    static const struct {
        const char *bytes;
        size_t length;
        const char *encoding;
    } marks[] = {
        {.bytes = CLI_UTF8_MARK, .length = 3, .encoding = NULL},
        {.bytes = "\xff\xfe\0\0", .length = 4, .encoding = "UTF-32LE"},
        {.bytes = "\0\0\xfe\xff", .length = 4, .encoding = "UTF-32BE"},
        {.bytes = "\xff\xfe", .length = 2, .encoding = "UTF-16LE"},
        {.bytes = "\xfe\xff", .length = 2, .encoding = "UTF-16BE"},
    };
    for (int i = 0; i < MOE_COUNT(marks); i++)
        if (cli_drop_prefix(text, marks[i].bytes, marks[i].length))
            return !marks[i].encoding || convert(text, marks[i].encoding, name, error);
    return !seems_unmarked(text) || moe_fail(error, UNMARKED, name);
}

void cli_check_utf8(const struct moe_bytes *text, const char *name)
{
    if (seems_unmarked(text))
        cli_note("moe-sched: warning: " UNMARKED, name);
    size_t at = 0;
    for (int length; at < text->length; at += length)
        if ((length = moe_utf8_length(text->data + at, text->length - at)) <= 0) {
            cli_note(
                "moe-sched: warning: %s is not UTF-8 at byte %zu; its bytes are used as they are",
                name, at);
            return;
        }
}

bool cli_read_file(const char *path, size_t most, struct moe_bytes *text, struct moe_error *error)
{
    *text = (struct moe_bytes){0};
    bool standard = strcmp(path, "-") == 0;
    const char *name = cli_input_name(path);
    FILE *file = standard ? stdin : fopen(path, "rb");
    if (!file)
        return moe_fail(error, "%s: %s", name, strerror(errno));
    bool ok = read_all(file, name, most, text, error) && decode(text, name, error);
    if (!standard)
        fclose(file);
    return ok;
}

const char *cli_input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

bool cli_read_text(const char *literal, const char *path, struct moe_bytes *text,
                   struct moe_error *error)
{
    if (literal && strcmp(literal, "-") != 0) {
        *text = (struct moe_bytes){.data = strdup(literal), .length = strlen(literal)};
        return text->data || moe_fail(error, "out of memory");
    }
    path = literal ? literal : path;
    if (!cli_read_file(path, CLI_MAX_TEXT, text, error))
        return false;
    cli_check_utf8(text, cli_input_name(path));
    return true;
}

void cli_digest(const void *data, size_t length, char *letters)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256(data, length, digest);
    for (int i = 0; i < CLI_DIGEST_LETTERS / 2; i++)
        letters += sprintf(letters, "%02x", digest[i]);
}
