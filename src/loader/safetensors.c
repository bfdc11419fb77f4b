#include "loader/safetensors.h"

#include <jansson.h>
#include <string.h>

#include "base/arith.h"

enum { MAX_HEADER_BYTES = 4 << 20, MAX_RANK = 3, ALIGNMENT = 8 };

static const struct moe_format *format_named(const char *name, struct moe_error *error)
{
    const struct moe_format *known[] = {&moe_formats[MOE_F32], &moe_formats[MOE_F16],
                                        &moe_formats[MOE_BF16], &moe_raw_bytes};
    for (int i = 0; i < MOE_COUNT(known); i++)
        if (strcmp(name, known[i]->name) == 0)
            return known[i];
    moe_error_set(error, false,
                  "type %.20s is not supported; the supported types are F32, F16, BF16, U8", name);
    return NULL;
}

static bool read_tensor(json_t *entry, struct moe_mapping data, struct moe_tensor *tensor,
                        struct moe_error *error)
{
    const char *type;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(entry, "{ss so s[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(shape))
        return moe_fail(error, "it needs a dtype, a list for a shape, and two data_offsets");
    size_t rank = json_array_size(shape);
    if (rank > MAX_RANK)
        return moe_fail(error, "it has %zu dimensions; the most is %d", rank, MAX_RANK);
    uint64_t extents[MAX_RANK];
    for (size_t i = 0; i < rank; i++)
        extents[i] = json_integer_value(json_array_get(shape, rank - 1 - i));
    if (!(tensor->format = format_named(type, error)) ||
        !moe_tensor_set_shape(tensor, extents, rank, error))
        return false;
    if (begin < 0 || end < begin || (size_t)(end - begin) != tensor->bytes)
        return moe_fail(error, "its shape needs %zu bytes, but its offsets are %lld and %lld",
                        tensor->bytes, begin, end);
    if ((size_t)end > data.size)
        return moe_fail(error, "cut short in the tensor data: expected %lld bytes, found %zu", end,
                        data.size);
    tensor->data = data.data + begin;
    return true;
}

static bool read_header(struct moe_file *file, json_t *header, struct moe_mapping data,
                        struct moe_error *error)
{
    if (!moe_file_reserve(file, json_object_size(header), error))
        return false;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        struct moe_tensor tensor = {.name =
                                        moe_arena_text(&file->arena, name, strlen(name), error)};
        if (!tensor.name || !read_tensor(entry, data, &tensor, error))
            return moe_fail_in(error, "tensor '%.200s'", name);
        if (!moe_file_add(file, tensor, error))
            return false;
    }
    return true;
}

bool moe_safetensors_read(struct moe_file *file, struct moe_error *error)
{
    const struct moe_mapping *mapping = &file->mapping;
    uint64_t length;
    if (mapping->size <= sizeof length || mapping->data[sizeof length] != '{')
        return moe_mapping_refuse(mapping, "safetensors", error);
    memcpy(&length, mapping->data, sizeof length);
    if (length > MAX_HEADER_BYTES)
        return moe_fail(error, "the header has %zu bytes; the most is %d", (size_t)length,
                        MAX_HEADER_BYTES);
    size_t start = sizeof length + length;
    if (start > mapping->size)
        return moe_fail(error, "cut short in the header: expected %zu bytes, found %zu", start,
                        mapping->size);
    json_error_t fault;
    json_t *header = json_loadb((const char *)mapping->data + sizeof length, length,
                                JSON_REJECT_DUPLICATES, &fault);
    if (!header)
        return moe_fail(error, "the header is damaged at byte %d: %s", fault.position, fault.text);
    bool ok = read_header(
        file, header,
        (struct moe_mapping){.data = mapping->data + start, .size = mapping->size - start}, error);
    json_decref(header);
    return ok;
}

bool moe_safetensors_write_header(FILE *out, const struct moe_tensor *tensor,
                                  struct moe_error *error)
{
    const int extents[MAX_RANK] = {tensor->columns, tensor->rows, tensor->count};
    json_t *shape = json_array();
    for (int i = MAX_RANK - 1; i >= 0; i--)
        if (i < tensor->rank)
            json_array_append_new(shape, json_integer(extents[i]));
    json_t *header = json_pack("{s{ss so s[iI]}}", tensor->name, "dtype", tensor->format->name,
                               "shape", shape, "data_offsets", 0, (json_int_t)tensor->bytes);
    if (!header)
        return moe_fail(error, "out of memory");
    size_t bytes = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t length = moe_round_up(bytes, ALIGNMENT);
    fwrite(&length, sizeof length, 1, out);
    json_dumpf(header, out, JSON_COMPACT);
    fprintf(out, "%*s", (int)(length - bytes), "");
    json_decref(header);
    return true;
}
