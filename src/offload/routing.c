#include "offload/routing.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define HEADING "phase,position,layer,expert"
#define BATCH_HEADING ",weight,batch" /* follows it, in a trace of several sequences */

enum { POSITION, LAYER, EXPERT, NUMBERS, LONGEST_LINE = 200 };

struct route {
    enum moe_phase phase;
    long numbers[NUMBERS], batch;
};

struct reading {
    struct moe_recording *recording;
    bool names_batches;
    struct route last;
    int choices; /* lines of the visit in hand */
};

static bool skip(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

static bool parse(const char *line, bool names_batch, struct route *route)
{
    route->phase = skip(&line, "decode") ? MOE_DECODE : MOE_PREFILL;
    if (route->phase == MOE_PREFILL && !skip(&line, "prefill"))
        return false;
    for (int i = 0; i < NUMBERS; i++) {
        char *end;
        if (!skip(&line, ",") || !isdigit((unsigned char)*line))
            return false;
        route->numbers[i] = strtol(line, &end, 10);
        line = end;
    }
    if (!names_batch)
        return !*line || *line == ',';
    const char *comma = *line == ',' ? strchr(line + 1, ',') : NULL; /* after the weight */
    route->batch = comma ? strtol(comma + 1, NULL, 10) : 0;
    return comma && isdigit((unsigned char)comma[1]);
}

static struct moe_routed_visit *last_visit(const struct moe_recording *recording)
{
    return recording->visits.count ? &recording->visits.items[recording->visits.count - 1] : NULL;
}

/* A *visit* is one batch in one layer, and its lines lie together. If the file has no column for
 * the batch, each position in decode is a batch of its own. */
static bool add_route(struct reading *work, struct route route)
{
    struct moe_recording *recording = work->recording;
    struct moe_routed_visit next = {.phase = route.phase,
                                    .layer = (int)route.numbers[LAYER],
                                    .first_use = recording->uses.count,
                                    .end_use = recording->uses.count};
    struct moe_routed_visit *visit = last_visit(recording);
    bool moves = route.numbers[POSITION] != work->last.numbers[POSITION];
    bool next_batch =
        work->names_batches ? route.batch != work->last.batch : moves && route.phase == MOE_DECODE;
    if (!visit || visit->phase != next.phase || visit->layer != next.layer || next_batch) {
        visit = moe_append(&recording->visits, next) ? last_visit(recording) : NULL;
        work->choices = 0;
    }
    if (!visit)
        return false;
    if (work->names_batches) /* two sequences may be at one position */
        moves = work->choices++ % recording->layers[next.layer].top_k == 0;
    visit->rows += moves || visit->rows == 0;
    work->last = route;
    int expert = recording->layers[next.layer].first_expert + (int)route.numbers[EXPERT];
    for (size_t i = visit->first_use; i < visit->end_use; i++)
        if (recording->uses.items[i].expert == expert) {
            recording->uses.items[i].tokens++;
            return true;
        }
    visit->end_use++;
    return moe_append(&recording->uses, (struct moe_expert_use){.expert = expert, .tokens = 1});
}

static bool read_line(struct reading *work, const char *line, struct moe_error *error)
{
    const struct moe_recording *recording = work->recording;
    struct route route = {0};
    if (!parse(line, work->names_batches, &route))
        return moe_fail(error, "expected prefill or decode, a position, a layer and an expert%s",
                        work->names_batches ? ", then a weight and a batch" : "");
    long layer = route.numbers[LAYER], expert = route.numbers[EXPERT];
    if (layer >= recording->layer_count || expert >= recording->layers[layer].experts)
        return moe_fail(error, "the model has no expert %ld in layer %ld; is it the one that ran?",
                        expert, layer);
    return add_route(work, route) || moe_fail(error, "out of memory");
}

/* A spreadsheet may quote fields, and may separate them with semicolons or tabs and then write
 * decimal commas. */
static void make_plain(char *line, char separator)
{
    char *out = line;
    for (bool quoted = false; *line && *line != '\r' && *line != '\n'; line++) {
        if (*line == '"')
            quoted = !quoted;
        else if (*line == separator && !quoted)
            *out++ = ',';
        else if (*line != ' ')
            *out++ = (char)(*line == ',' ? '.' : *line);
    }
    *out = '\0';
}

static bool read_lines(struct moe_recording *recording, FILE *file, size_t *number,
                       struct moe_error *error)
{
    struct reading work = {.recording = recording};
    char separator = ',';
    for (char line[LONGEST_LINE]; ++*number, fgets(line, sizeof line, file);) {
        const char *text = line;
        if (*number == 1)
            separator = line[strcspn(line, ",;\t")];
        make_plain(line, separator);
        skip(&text, BYTE_ORDER_MARK);
        if (*number == 1 && !skip(&text, HEADING))
            return moe_fail(error, "a trace's routing.csv is UTF-8, and begins with '" HEADING "'");
        if (*number == 1)
            work.names_batches = skip(&text, BATCH_HEADING);
        else if (text[strspn(text, ",")] && !read_line(&work, text, error))
            return false;
    }
    if (ferror(file))
        return moe_fail(error, "%s", strerror(errno));
    return recording->uses.count > 0 || moe_fail(error, "it holds no routing");
}

bool moe_recording_read(struct moe_recording *recording, const char *path, struct moe_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return moe_fail(error, "cannot open %s: %s", path, strerror(errno));
    size_t number = 0;
    bool ok = read_lines(recording, file, &number, error);
    fclose(file);
    return ok || moe_fail_in(error, "%s:%zu", path, number);
}
