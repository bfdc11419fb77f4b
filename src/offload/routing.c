#include "offload/routing.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define HEADING "phase,position,layer,expert"

enum { POSITION, LAYER, EXPERT, NUMBERS, LONGEST_LINE = 200 };

struct route {
    enum moe_phase phase;
    long numbers[NUMBERS];
};

static bool skip(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

static bool parse(const char *line, struct route *route)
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
    return !*line || *line == ',';
}

static struct moe_routed_visit *last_visit(const struct moe_recording *recording)
{
    return recording->visits.count ? &recording->visits.items[recording->visits.count - 1] : NULL;
}

/* A batch's lines for a layer lie together, and in decode a batch is one position. */
static bool add_route(struct moe_recording *recording, struct route route, long last_position)
{
    struct moe_routed_visit next = {route.phase, (int)route.numbers[LAYER], 0,
                                    recording->uses.count, recording->uses.count};
    struct moe_routed_visit *visit = last_visit(recording);
    bool moves = route.numbers[POSITION] != last_position;
    if (!visit || visit->phase != next.phase || visit->layer != next.layer ||
        (moves && route.phase == MOE_DECODE))
        visit = moe_append(&recording->visits, next) ? last_visit(recording) : NULL;
    if (!visit)
        return false;
    visit->rows += moves || visit->rows == 0;
    int expert = recording->layers[next.layer].first_expert + (int)route.numbers[EXPERT];
    for (size_t i = visit->first_use; i < visit->end_use; i++)
        if (recording->uses.items[i].expert == expert) {
            recording->uses.items[i].tokens++;
            return true;
        }
    visit->end_use++;
    return moe_append(&recording->uses, (struct moe_expert_use){expert, 1});
}

static bool read_line(struct moe_recording *recording, const char *line, long *position,
                      struct moe_error *error)
{
    struct route route;
    if (!parse(line, &route))
        return moe_fail(error, "expected prefill or decode, a position, a layer and an expert");
    long layer = route.numbers[LAYER], expert = route.numbers[EXPERT];
    if (layer >= recording->layer_count || expert >= recording->layers[layer].experts)
        return moe_fail(error, "the model has no expert %ld in layer %ld; is it the one that ran?",
                        expert, layer);
    bool ok = add_route(recording, route, *position) || moe_fail(error, "out of memory");
    *position = route.numbers[POSITION];
    return ok;
}

static bool read_lines(struct moe_recording *recording, FILE *file, size_t *number,
                       struct moe_error *error)
{
    long position = -1;
    for (char line[LONGEST_LINE]; ++*number, fgets(line, sizeof line, file);) {
        const char *text = line;
        line[strcspn(line, "\r\n")] = '\0';
        skip(&text, BYTE_ORDER_MARK);
        if (*number == 1 && !skip(&text, HEADING))
            return moe_fail(error, "a trace's routing.csv begins with '" HEADING "'");
        if (*number > 1 && *text && !read_line(recording, text, &position, error))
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
