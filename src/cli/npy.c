#include "cli/cli.h"

/* The header has a fixed size, so that it can be written again once the rows are counted.
 *
 *     bytes 0-5     \x93NUMPY
 *           6-7     the version, 1.0
 *           8-9     the text's length, little-endian
 *           10-127  the text: a Python dict, padded with spaces, and a newline
 */
bool cli_npy_write_header(FILE *file, size_t rows, size_t columns)
{
    enum { TEXT_BYTES = 118 };
    static const char magic[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, TEXT_BYTES, 0};
    char text[TEXT_BYTES];
    snprintf(text, sizeof text, "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu)}",
             rows, columns);
    return fseek(file, 0, SEEK_SET) == 0 && fwrite(magic, sizeof magic, 1, file) == 1 &&
           fprintf(file, "%-*s\n", TEXT_BYTES - 1, text) == TEXT_BYTES;
}

static bool write_header(struct cli_npy *npy, struct moe_error *error)
{
    return cli_npy_write_header(npy->output.file, npy->rows, npy->columns) ||
           moe_output_fail(&npy->output, error);
}

bool cli_npy_open(struct cli_npy *npy, const char *name, size_t columns, struct moe_error *error)
{
    *npy = (struct cli_npy){.columns = columns};
    return cli_output_open(&npy->output, name, error) && write_header(npy, error);
}

bool cli_npy_add(struct cli_npy *npy, const float *row, struct moe_error *error)
{
    npy->rows++;
    return fwrite(row, sizeof *row, npy->columns, npy->output.file) == npy->columns ||
           moe_output_fail(&npy->output, error);
}

bool cli_npy_close(struct cli_npy *npy, bool ok, struct moe_error *error)
{
    return moe_output_close(&npy->output, ok && (!npy->output.file || write_header(npy, error)),
                            error);
}
