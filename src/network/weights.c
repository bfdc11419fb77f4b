#include "network/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/names.h"

/* As moe_named_tensor, and notes that the tensor is read. */
static const struct moe_tensor *take(const struct moe_finder *finder, const char *name,
                                     const char *suffix)
{
    const struct moe_tensor *found =
        moe_named_tensor(finder->model, finder->prefix.text, name, suffix);
    if (found)
        finder->used[found - finder->model->tensors] = true;
    return found;
}

static bool report_missing(const struct moe_finder *finder, const struct moe_yaml *node)
{
    const struct moe_file *model = finder->model;
    const char *name = node->text, *prefix = moe_prefix_for(finder->prefix.text, &name);
    const char *suffix = model->value_count ? MOE_WEIGHT_SUFFIX : ""; /* only GGUF has the habit */
    struct moe_hint hint = {.typed = name};
    for (size_t i = 0; i < model->tensor_count; i++) {
        const char *other = model->tensors[i].name;
        int length = (int)strlen(other) - (int)strlen(prefix) - (int)strlen(suffix);
        if (length > 0 && strncmp(other, prefix, strlen(prefix)) == 0 &&
            strcmp(other + strlen(prefix) + length, suffix) == 0) {
            char stem[sizeof(struct moe_name)];
            snprintf(stem, sizeof stem, "%.*s", length, other + strlen(prefix));
            moe_hint_offer(&hint, stem);
        }
    }
    (void)moe_fail_at(finder->error, node, "%s has no tensor '%s%.100s%s'", model->path, prefix,
                      name, suffix);
    return moe_hint_append(&hint, finder->error);
}

/* Points `*tensor` at a copy of itself, to be changed. */
static struct moe_tensor *derive(const struct moe_finder *finder, const struct moe_tensor **tensor)
{
    struct moe_tensor *copy = moe_new(finder->arena, struct moe_tensor, 1, finder->error);
    if (copy)
        *copy = **tensor;
    *tensor = copy;
    return copy;
}

static const struct moe_tensor *take_expert(const struct moe_finder *finder, const char *pattern,
                                            int expert)
{
    return take(finder, moe_substitute(pattern, MOE_EXPERT_VARIABLE, expert).text, NULL);
}

/* One tensor for each expert, from 0 to the first that is missing. */
static bool stack(const struct moe_finder *finder, const char *pattern,
                  const struct moe_tensor **found)
{
    if (!(*found = take_expert(finder, pattern, 0)))
        return true;
    int count = 1;
    while (count < MOE_MAX_EXPERTS && take_expert(finder, pattern, count))
        count++;
    const void **matrices = moe_arena_array(finder->arena, count, sizeof(void *), finder->error);
    struct moe_tensor *all = matrices ? derive(finder, found) : NULL;
    if (!all)
        return false;
    for (int i = 0; i < count; i++) {
        const struct moe_tensor *one = take_expert(finder, pattern, i);
        if (one->format != all->format || one->columns != all->columns || one->rows != all->rows ||
            one->count != 1)
            return moe_fail(finder->error,
                            "%s: tensor '%s' is not one matrix of the type and shape of '%s'",
                            finder->model->path, one->name, all->name);
        matrices[i] = one->data;
    }
    all->matrices = matrices;
    all->count = count;
    all->bytes *= count;
    return true;
}

/* Checks a matrix's scales, or with `bytes` its zero points. As safetensors lists it, the shape
 * must be [experts, rows, blocks]. If `blocks` is 0, a row has one value: [experts, rows]. */
static bool expect_beside(const struct moe_finder *finder, const struct moe_tensor *tensor,
                          const struct moe_tensor *matrix, int rows, int blocks, bool bytes)
{
    bool fits =
        blocks ? tensor->columns == blocks && tensor->rows == rows && tensor->count == matrix->count
               : tensor->columns == rows && tensor->rows == matrix->count && tensor->count == 1;
    if (fits && (tensor->format == &moe_raw_bytes) == bytes && !tensor->format->int8)
        return true;
    moe_error_set(finder->error, false, "%s: tensor '%s' must be %s of shape [%d, %d",
                  finder->model->path, tensor->name, bytes ? "U8" : "floats", matrix->count, rows);
    if (blocks)
        moe_error_append(finder->error, ", %d", blocks);
    moe_error_append(finder->error, "], to suit '%s' at %d bits with a block_size of %d",
                     matrix->name, matrix->scaled->bits, blocks ? matrix->scaled->block : 0);
    return false;
}

static bool add_zero_points(const struct moe_finder *finder, const struct moe_tensor *zero_points,
                            const struct moe_tensor *matrix, int blocks, struct moe_scaled *scaled)
{
    int in_byte = 8 / scaled->bits, bytes = moe_ceil_div(blocks ? blocks : matrix->rows, in_byte);
    scaled->zero_points = zero_points->data;
    scaled->zero_point_stride = blocks ? bytes * in_byte : 1;
    scaled->zero_points_padded = blocks ? 0 : bytes * in_byte - matrix->rows;
    return expect_beside(finder, zero_points, matrix, blocks ? matrix->rows : bytes,
                         blocks ? bytes : 0, true);
}

/* Joins a tensor of packed integers to its scales and zero points: see struct moe_scaled. */
static bool scale(const struct moe_finder *finder, const struct moe_weight_source *source,
                  const struct moe_tensor **found)
{
    struct moe_scaled *scaled = moe_new(finder->arena, struct moe_scaled, 1, finder->error);
    struct moe_tensor *matrix = scaled ? derive(finder, found) : NULL;
    if (!matrix)
        return false;
    matrix->columns *= 8 / source->bits;
    if (matrix->format != &moe_raw_bytes || matrix->matrices ||
        matrix->columns > MOE_MOST_SCALED_COLUMNS)
        return moe_fail(finder->error,
                        "%s: tensor '%s' has scales, so it must be one tensor of U8, "
                        "with at most %d weights in a row",
                        finder->model->path, matrix->name, MOE_MOST_SCALED_COLUMNS);
    *scaled =
        (struct moe_scaled){.codes = matrix->data,
                            .scales = take(finder, source->scales->text, ""),
                            .bits = source->bits,
                            .block = source->block_size ? source->block_size : matrix->columns};
    matrix->format = &moe_formats[source->bits == 4 ? MOE_INT4 : MOE_INT8];
    matrix->scaled = scaled;
    if (!scaled->scales)
        return report_missing(finder, source->scales);
    int blocks = source->block_size ? moe_ceil_div(matrix->columns, source->block_size) : 0;
    const struct moe_tensor *zero_points =
        source->zero_points ? take(finder, source->zero_points->text, "") : NULL;
    return expect_beside(finder, scaled->scales, matrix, matrix->rows, blocks, false) &&
           (!zero_points || add_zero_points(finder, zero_points, matrix, blocks, scaled));
}

static struct moe_tensor float_matrix(const char *name, const float *values, int columns, int rows)
{
    return (struct moe_tensor){.name = name,
                               .format = &moe_formats[MOE_F32],
                               .columns = columns,
                               .rows = rows,
                               .count = 1,
                               .data = values,
                               .bytes = (size_t)columns * rows * sizeof(float),
                               .rank = rows > 1 ? 2 : 1};
}

/* Replaces one matrix by `columns` of its columns from `first` on, as f32, times `factor`. */
static bool copy_floats(const struct moe_finder *finder, const struct moe_tensor **found, int first,
                        int columns, float factor)
{
    const struct moe_tensor *source = *found;
    size_t count = (size_t)columns * source->rows;
    float *values = moe_new(finder->arena, float, count, finder->error);
    struct moe_tensor *copy = values ? derive(finder, found) : NULL;
    if (!copy)
        return false;
    for (size_t row = 0; row < (size_t)source->rows; row++)
        moe_tensor_read(source, row, first, columns, values + row * columns);
    for (size_t i = 0; i < count; i++)
        values[i] *= factor;
    *copy = float_matrix(source->name, values, columns, source->rows);
    return true;
}

/* Replaces each matrix by its transpose, in a format of floats. */
static bool transpose(const struct moe_finder *finder, const struct moe_tensor **found,
                      const struct moe_format *format)
{
    const struct moe_tensor *source = *found;
    size_t rows = source->rows, columns = source->columns;
    size_t matrix_bytes = moe_format_bytes(format, rows * columns);
    char *data = moe_arena_array(finder->arena, source->count, matrix_bytes, finder->error);
    float *values = moe_calloc(columns + rows * columns, sizeof *values, finder->error);
    struct moe_tensor *copy = data && values ? derive(finder, found) : NULL;
    for (size_t matrix = 0; copy && matrix < (size_t)source->count; matrix++) {
        float *transposed = values + columns;
        for (size_t row = 0; row < rows; row++) {
            moe_tensor_read(source, matrix * rows + row, 0, source->columns, values);
            for (size_t column = 0; column < columns; column++)
                transposed[column * rows + row] = values[column];
        }
        for (size_t row = 0; row < columns; row++)
            moe_format_encode(format, transposed + row * rows, source->rows,
                              data + matrix * matrix_bytes + moe_format_bytes(format, row * rows));
    }
    free(values);
    if (copy)
        *copy = (struct moe_tensor){.name = source->name,
                                    .format = format,
                                    .columns = source->rows,
                                    .rows = source->columns,
                                    .count = source->count,
                                    .data = data,
                                    .bytes = source->count * matrix_bytes,
                                    .rank = source->rank};
    return copy != NULL;
}

/* Copies a small matrix into the form that its op asks for, with any factor multiplied in. A stack,
 * or a matrix with no short side, is left to fail its shape check. */
static bool take_form(const struct moe_finder *finder, enum moe_weight_form form,
                      const struct moe_tensor *found[MOE_WEIGHT_TENSORS])
{
    const struct moe_tensor **matrix = &found[MOE_MATRIX];
    enum { SHORT_SIDE = 32 };
    size_t values = (size_t)(*matrix)->columns * (*matrix)->rows;
    if (form == MOE_AS_STORED || (*matrix)->count > 1 || values > MOE_MAX_DIMENSION ||
        moe_min((*matrix)->columns, (*matrix)->rows) > SHORT_SIDE)
        return true;
    float factor = found[MOE_FACTOR] ? *(const float *)found[MOE_FACTOR]->data : 1;
    found[MOE_FACTOR] = NULL;
    if (!copy_floats(finder, matrix, 0, (*matrix)->columns, factor))
        return false;
    if (form == MOE_TRANSPOSED)
        return transpose(finder, matrix, &moe_formats[MOE_F32]);
    struct moe_tensor *flat = derive(finder, matrix);
    if (flat)
        *flat = float_matrix(flat->name, flat->data, (int)values, 1);
    return flat != NULL;
}

static bool is_small(const struct moe_tensor *tensor)
{
    return tensor->count == 1 && tensor->rows <= MOE_MAX_EXPERTS;
}

/* Refuses raw bytes, which no op takes. Ops read a `small` weight, such as a bias, as floats, so a
 * quantized one is decoded. */
static bool make_usable(const struct moe_finder *finder, const struct moe_tensor **found,
                        bool small)
{
    const struct moe_tensor *source = *found;
    if (source && source->format == &moe_raw_bytes)
        return moe_fail(finder->error, "%s: tensor '%s' is U8, but must be floats here",
                        finder->model->path, source->name);
    return !source || !small || !source->format->int8 || !is_small(source) ||
           copy_floats(finder, found, 0, source->columns, 1);
}

/* Reads a tensor of one value, or of one for each of `count` matrices. */
static bool read_factors(const struct moe_finder *finder, const struct moe_tensor *source,
                         int count, float *factors)
{
    if (source->rows != 1 || source->count != 1 ||
        (source->columns != 1 && source->columns != count))
        return moe_fail(finder->error, "%s: tensor '%s' must hold one value%s", finder->model->path,
                        source->name, count > 1 ? ", or one for each expert" : "");
    for (int i = 0; i < count; i++) {
        moe_tensor_read(source, 0, i % source->columns, 1, &factors[i]);
        if (!isfinite(factors[i]))
            return moe_fail(finder->error, "%s: tensor '%s' holds a NaN or an infinity",
                            finder->model->path, source->name);
    }
    return true;
}

/* Finds N.scale, which only GGUF has. An expert with its own tensor may have its own scale. */
static bool find_factor(const struct moe_finder *finder, const char *name, bool small,
                        const struct moe_tensor *found[MOE_WEIGHT_TENSORS])
{
    const struct moe_tensor *matrix = found[MOE_MATRIX];
    int tensors = strstr(name, MOE_EXPERT_VARIABLE) ? matrix->count : 1;
    float *factors = moe_new(finder->arena, float, matrix->count, finder->error);
    if (!factors)
        return false;
    for (int i = 0; i < tensors; i++) {
        const struct moe_tensor *source =
            take(finder, moe_substitute(name, MOE_EXPERT_VARIABLE, i).text, ".scale");
        factors[i] = 1;
        if (source && !read_factors(finder, source, matrix->count / tensors, factors + i))
            return false;
        found[MOE_FACTOR] = source ? source : found[MOE_FACTOR];
    }
    if (!found[MOE_FACTOR])
        return true;
    /* Ops apply no factor to a small weight, so it is multiplied in here. A weight that is too
     * large for that fails its shape check. */
    if (small) {
        found[MOE_FACTOR] = NULL;
        return !is_small(matrix) ||
               copy_floats(finder, &found[MOE_MATRIX], 0, matrix->columns, factors[0]);
    }
    struct moe_tensor *all = derive(finder, &found[MOE_FACTOR]);
    if (all)
        *all = float_matrix(all->name, factors, matrix->count, 1);
    return all != NULL;
}

static bool cut_into_stack(const struct moe_finder *finder, int count,
                           const struct moe_tensor *found[MOE_WEIGHT_TENSORS])
{
    const struct moe_tensor *whole = found[MOE_MATRIX];
    if (whole->count > 1 || whole->rows % count || found[MOE_FACTOR])
        return moe_fail(finder->error,
                        "%s: tensor '%s' must be one matrix with no scale, of %d equal parts",
                        finder->model->path, whole->name, count);
    struct moe_tensor *stacked = derive(finder, &found[MOE_MATRIX]);
    if (!stacked)
        return false;
    stacked->rows /= count;
    stacked->count = count;
    return true;
}

/* Narrows a fused matrix and its bias to a share of their rows. The matrix is not copied, unless
 * the share is transposed. */
static bool take_share(const struct moe_finder *finder, struct moe_share share,
                       const struct moe_tensor *found[MOE_WEIGHT_TENSORS])
{
    if (share.stack && !cut_into_stack(finder, share.stack, found))
        return false;
    const struct moe_tensor *whole = found[MOE_MATRIX], *bias = found[MOE_BIAS];
    if (whole->rows % share.whole || whole->scaled)
        return moe_fail(finder->error, "%s: the %d rows of tensor '%s' are not %d equal parts",
                        finder->model->path, whole->rows, whole->name, share.whole);
    if (bias && (bias->columns != whole->rows || !is_small(bias)))
        return moe_fail(finder->error, "%s: tensor '%s' must have a value for each row of '%s'",
                        finder->model->path, bias->name, whole->name);
    int unit = whole->rows / share.whole;
    const void **matrices =
        moe_arena_array(finder->arena, whole->count, sizeof(void *), finder->error);
    struct moe_tensor *part = matrices ? derive(finder, &found[MOE_MATRIX]) : NULL;
    if (!part)
        return false;
    for (size_t i = 0; i < (size_t)whole->count; i++)
        matrices[i] = moe_tensor_row(whole, i * whole->rows + (size_t)share.first * unit);
    part->data = matrices[0];
    part->matrices = whole->count > 1 ? matrices : NULL;
    part->rows = share.count * unit;
    part->bytes = whole->bytes / share.whole * share.count;
    if (share.transposed)
        return transpose(finder, &found[MOE_MATRIX],
                         &moe_formats[part->format->id == MOE_F32 ? MOE_F32 : MOE_F16]);
    return !bias || copy_floats(finder, &found[MOE_BIAS], share.first * unit, part->rows, 1);
}

/* Leaves the matrix NULL if the file has none of that name. */
static bool find_named(const struct moe_finder *finder, const struct moe_weight_source *source,
                       const struct moe_weight_key *key, const char *name,
                       const struct moe_tensor *found[MOE_WEIGHT_TENSORS])
{
    const struct moe_tensor **matrix = &found[MOE_MATRIX], **bias = &found[MOE_BIAS];
    if (!strstr(name, MOE_EXPERT_VARIABLE))
        *matrix = take(finder, name, NULL);
    else if (!stack(finder, name, matrix))
        return false;
    if (!*matrix)
        return true;
    if (!key->no_bias)
        *bias = source->bias ? take(finder, source->bias->text, "") : take(finder, name, ".bias");
    return (!source->scales || scale(finder, source, matrix)) &&
           make_usable(finder, matrix, key->small) && make_usable(finder, bias, true) &&
           (source->scales || !finder->model->value_count ||
            find_factor(finder, name, key->small, found)) &&
           take_form(finder, key->form, found);
}

bool moe_find_weight(const struct moe_finder *finder, const struct moe_weight_source *source,
                     const struct moe_weight_key *key,
                     const struct moe_tensor *found[MOE_WEIGHT_TENSORS])
{
    found[MOE_MATRIX] = found[MOE_BIAS] = found[MOE_FACTOR] = NULL;
    for (int i = 0; source->names && !found[MOE_MATRIX]; i++) {
        const struct moe_yaml *node = moe_yaml_nth(source->names, i);
        if (!node)
            return report_missing(finder, moe_yaml_nth(source->names, 0));
        if (key->optional && strcmp(node->text, "none") == 0)
            return true;
        const char *part = strstr(node->text, MOE_PART_SUFFIX);
        if (part && (!key->share || part[strlen(MOE_PART_SUFFIX)]))
            return moe_fail_at(finder->error, node, "'%s' cannot be this part of a fused tensor",
                               key->key);
        struct moe_name name;
        snprintf(name.text, sizeof name.text, "%.*s",
                 part ? (int)(part - node->text) : (int)sizeof name.text, node->text);
        if (!find_named(finder, source, key, name.text, found) ||
            (part && found[MOE_MATRIX] && !take_share(finder, key->share(finder->stage), found)))
            return false;
    }
    return true;
}
