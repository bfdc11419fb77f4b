/* A GGUF file, in which all numbers are little-endian:
 *
 *     header         "GGUF", u32 version, u64 tensors, u64 keys
 *     metadata       for each key: string name, u32 type, value
 *     tensor table   for each: string name, u32 rank, u64 extents[rank], u32 type, u64 offset
 *     padding        up to a multiple of general.alignment
 *     tensor data    from whose start the offsets count
 *
 * A string is a u64 length and then its bytes. An array is a u32 type, a u64 count and then its
 * elements. A tensor's first extent is its columns. */
#include "loader/gguf.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tensors are used where they are mapped, which needs a little-endian processor"
#endif

enum {
    MAX_HEADER_BYTES = 256 << 20, /* all that comes before the tensors' data */
    MAX_NAME = 65535,
    MAX_NESTING = 8,
    SMALLEST_VALUE = 8 + 4 + 1, /* bytes in the file */
    SMALLEST_TENSOR = 8 + 4 + 4 + 8,
};

/* For a string and an array, the size of its header. */
static const size_t type_bytes[MOE_GGUF_TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

struct cursor {
    struct moe_file *file;
    size_t at;
    const char *region;
    struct moe_error *error;
};

static bool has_room(const struct cursor *cursor, size_t bytes)
{
    size_t size = cursor->file->mapping.size;
    if (bytes > size - cursor->at)
        return moe_fail(cursor->error,
                        "cut short or damaged in the %s: expected at least %zu bytes, found %zu",
                        cursor->region, moe_size_add(cursor->at, bytes), size);
    return cursor->at + bytes <= MAX_HEADER_BYTES ||
           moe_fail(cursor->error, "the %s runs to byte %zu; the most is %d", cursor->region,
                    cursor->at + bytes, MAX_HEADER_BYTES);
}

static const uint8_t *take(struct cursor *cursor, size_t bytes)
{
    if (!has_room(cursor, bytes))
        return NULL;
    cursor->at += bytes;
    return cursor->file->mapping.data + cursor->at - bytes;
}

static bool read_unsigned(struct cursor *cursor, size_t bytes, uint64_t *number)
{
    const uint8_t *data = take(cursor, bytes);
    *number = 0;
    if (data)
        memcpy(number, data, bytes);
    return data != NULL;
}

static const char *read_name(struct cursor *cursor)
{
    uint64_t length;
    const uint8_t *text = read_unsigned(cursor, 8, &length) ? take(cursor, length) : NULL;
    if (!text)
        return NULL;
    if (length > MAX_NAME || memchr(text, '\0', length)) {
        moe_error_set(cursor->error, false,
                      "damaged in the %s: the name at byte %zu is not text of at most %d bytes",
                      cursor->region, cursor->at - length, MAX_NAME);
        return NULL;
    }
    return moe_arena_text(&cursor->file->arena, (const char *)text, length, cursor->error);
}

static bool read_type(struct cursor *cursor, enum moe_gguf_type *type)
{
    uint64_t number;
    if (!read_unsigned(cursor, 4, &number))
        return false;
    if (number >= MOE_GGUF_TYPE_COUNT)
        return moe_fail(cursor->error, "unknown value type %" PRIu64, number);
    *type = (enum moe_gguf_type)number;
    return true;
}

/* The elements lie within `depth` arrays. A string is skipped as an array of bytes. */
static bool skip_elements(struct cursor *cursor, enum moe_gguf_type type, uint64_t count, int depth)
{
    size_t least = moe_size_mul(count, type_bytes[type]);
    if (type != MOE_GGUF_STRING && type != MOE_GGUF_ARRAY)
        return take(cursor, least) != NULL;
    if (type == MOE_GGUF_ARRAY && count > 0 && depth >= MAX_NESTING)
        return moe_fail(cursor->error, "arrays are nested more than %d deep", MAX_NESTING);
    if (!has_room(cursor, least))
        return false;
    for (uint64_t i = 0; i < count; i++) {
        enum moe_gguf_type inner = MOE_GGUF_U8;
        uint64_t length;
        if ((type == MOE_GGUF_ARRAY && !read_type(cursor, &inner)) ||
            !read_unsigned(cursor, 8, &length) || !skip_elements(cursor, inner, length, depth + 1))
            return false;
    }
    return true;
}

static bool read_value(struct cursor *cursor, struct moe_gguf_value *value)
{
    uint64_t count = 1;
    if (!read_type(cursor, &value->type))
        return false;
    value->is_array = value->type == MOE_GGUF_ARRAY;
    if (value->is_array && !(read_type(cursor, &value->type) && read_unsigned(cursor, 8, &count)))
        return false;
    value->count = count;
    value->data = cursor->file->mapping.data + cursor->at;
    if (!skip_elements(cursor, value->type, count, 1))
        return false;
    if (value->type != MOE_GGUF_STRING || value->is_array)
        return true;
    const uint8_t *at = value->data;
    struct moe_span string = moe_gguf_next_string(&at);
    value->text = moe_arena_text(&cursor->file->arena, string.text, string.length, cursor->error);
    return value->text != NULL;
}

static bool read_metadata(struct cursor *cursor, size_t count)
{
    struct moe_file *file = cursor->file;
    cursor->region = "metadata";
    file->values = moe_new(&file->arena, struct moe_gguf_value, count, cursor->error);
    if (!file->values || !moe_table_init(&file->value_index, count, &file->arena, cursor->error))
        return false;
    for (; file->value_count < count; file->value_count++) {
        struct moe_gguf_value *value = &file->values[file->value_count];
        value->key = read_name(cursor);
        if (!value->key)
            return false;
        if (!read_value(cursor, value))
            return moe_fail_in(cursor->error, "key '%.200s'", value->key);
        if (!moe_table_add(&file->value_index, value->key, strlen(value->key),
                           (int32_t)file->value_count))
            return moe_fail(cursor->error, "key '%.200s' appears twice", value->key);
    }
    return true;
}

static bool read_tensor(struct cursor *cursor, struct moe_tensor *tensor, uint64_t *offset)
{
    uint64_t rank, type, extents[MOE_MAX_RANK];
    if (!read_unsigned(cursor, 4, &rank))
        return false;
    if (rank > MOE_MAX_RANK) /* refused before any extent is read */
        return moe_tensor_set_shape(tensor, NULL, rank, cursor->error);
    for (uint64_t i = 0; i < rank; i++)
        if (!read_unsigned(cursor, 8, &extents[i]))
            return false;
    return read_unsigned(cursor, 4, &type) && read_unsigned(cursor, 8, offset) &&
           (tensor->format = moe_format_of_gguf((uint32_t)type, cursor->error)) &&
           moe_tensor_set_shape(tensor, extents, rank, cursor->error);
}

struct location {
    uint64_t offset; /* from the start of the tensor data */
    struct moe_tensor *tensor;
};

static int by_offset(const void *left, const void *right)
{
    const struct location *a = left, *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Points the tensors at their data, which must be aligned, apart, and all there. */
static bool locate_tensors(struct cursor *cursor, struct location *locations)
{
    struct moe_file *file = cursor->file;
    const struct moe_gguf_value *stated = moe_file_value(file, "general.alignment");
    double number = stated ? moe_gguf_number(stated, 0) : MOE_GGUF_ALIGNMENT;
    if (!(number >= 8 && number <= MOE_MAX_DIMENSION && fmod(number, 8) == 0))
        return moe_fail(cursor->error, "general.alignment is %g, not a multiple of 8", number);
    size_t alignment = (size_t)number, start = moe_round_up(cursor->at, alignment), end = 0;

    qsort(locations, file->tensor_count, sizeof *locations, by_offset);
    for (size_t i = 0; i < file->tensor_count; i++) {
        const char *name = locations[i].tensor->name;
        if (locations[i].offset % alignment)
            return moe_fail(cursor->error, "tensor '%.200s' is not aligned to %zu bytes", name,
                            alignment);
        if (locations[i].offset < end)
            return moe_fail(cursor->error, "tensors '%.200s' and '%.200s' overlap",
                            locations[i - 1].tensor->name, name);
        end = moe_size_add(locations[i].offset, locations[i].tensor->bytes);
    }
    if (end && moe_size_add(start, end) > file->mapping.size)
        return moe_fail(cursor->error,
                        "cut short in the tensor data: expected %zu bytes, found %zu",
                        moe_size_add(start, end), file->mapping.size);
    for (size_t i = 0; i < file->tensor_count; i++)
        locations[i].tensor->data = file->mapping.data + start + locations[i].offset;
    return true;
}

static bool read_tensors(struct cursor *cursor, size_t count)
{
    struct moe_file *file = cursor->file;
    cursor->region = "tensor table";
    struct location *locations = moe_new(&file->arena, struct location, count, cursor->error);
    if (!locations || !moe_file_reserve(file, count, cursor->error))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct moe_tensor tensor = {.name = read_name(cursor)};
        if (!tensor.name)
            return false;
        if (!read_tensor(cursor, &tensor, &locations[i].offset))
            return moe_fail_in(cursor->error, "tensor '%.200s'", tensor.name);
        if (!moe_file_add(file, tensor, cursor->error))
            return false;
        locations[i].tensor = &file->tensors[i];
    }
    return locate_tensors(cursor, locations);
}

static bool read_file(struct moe_file *file, enum moe_gguf_part part, struct moe_error *error)
{
    if (memcmp(file->mapping.data, "GGUF", file->mapping.size < 4 ? file->mapping.size : 4) != 0)
        return moe_mapping_refuse(&file->mapping, "GGUF", error);
    struct cursor cursor = {.file = file, .region = "header", .error = error};
    uint64_t version, tensors, values;
    if (!take(&cursor, 4) || !read_unsigned(&cursor, 4, &version))
        return false;
    if (version == 2 << 24 || version == 3 << 24)
        return moe_fail(error, "this GGUF file is big-endian; only little-endian is supported");
    if (version != 2 && version != 3)
        return moe_fail(error, "GGUF version %" PRIu64 " is not supported; 2 and 3 are", version);
    if (!read_unsigned(&cursor, 8, &tensors) || !read_unsigned(&cursor, 8, &values))
        return false;
    if (tensors > MOE_MAX_ENTRIES || values > MOE_MAX_ENTRIES)
        return moe_fail(error,
                        "the header counts %" PRIu64 " tensors and %" PRIu64
                        " keys; the most of each is %d",
                        tensors, values, MOE_MAX_ENTRIES);
    return has_room(&cursor, tensors * SMALLEST_TENSOR + values * SMALLEST_VALUE) &&
           read_metadata(&cursor, values) &&
           read_tensors(&cursor, part == MOE_GGUF_WHOLE ? tensors : 0);
}

bool moe_gguf_read(struct moe_file *file, struct moe_error *error)
{
    return read_file(file, MOE_GGUF_WHOLE, error);
}

bool moe_gguf_read_metadata(struct moe_file *file, struct moe_error *error)
{
    return read_file(file, MOE_GGUF_METADATA, error);
}

const char *moe_file_text(const struct moe_file *file, const char *key)
{
    const struct moe_gguf_value *value = moe_file_value(file, key);
    return value ? value->text : NULL;
}

double moe_gguf_number(const struct moe_gguf_value *value, size_t index)
{
    if (!value || index >= value->count || value->type == MOE_GGUF_STRING ||
        value->type == MOE_GGUF_ARRAY)
        return NAN;
    union {
        uint64_t u64;
        int64_t i64;
        int32_t i32;
        int16_t i16;
        int8_t i8;
        float f32;
        double f64;
    } element = {0};
    size_t bytes = type_bytes[value->type];
    memcpy(&element, value->data + index * bytes, bytes);
    switch (value->type) {
    case MOE_GGUF_I8:
        return element.i8;
    case MOE_GGUF_I16:
        return element.i16;
    case MOE_GGUF_I32:
        return element.i32;
    case MOE_GGUF_I64:
        return (double)element.i64;
    case MOE_GGUF_F32:
        return element.f32;
    case MOE_GGUF_F64:
        return element.f64;
    default:
        return (double)element.u64;
    }
}

struct moe_span moe_gguf_next_string(const uint8_t **at)
{
    uint64_t length;
    memcpy(&length, *at, sizeof length);
    struct moe_span string = {.text = (const char *)*at + sizeof length, .length = length};
    *at += sizeof length + length;
    return string;
}
