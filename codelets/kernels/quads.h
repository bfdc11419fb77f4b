/* A vector as *quads* of four words. The fast shuffles of every set stay within a quad.
 *
 * A file that includes this has first included the set's header. */
#pragma once

enum { QUAD_WORDS = MOE_QUAD_BYTES / 4, QUADS = LANES / QUAD_WORDS };

/* out[t] = word t of the 16 bytes from `at` on, in each of LANES rows */
SPECIALIZED void load_transposed(const uint8_t *row, size_t stride, int at, words *out)
{
    words in[QUAD_WORDS];
    EACH (i, QUAD_WORDS) {
        const uint8_t *rows[QUADS];
        EACH (k, QUADS)
            rows[k] = row + (k * QUAD_WORDS + i) * stride;
        in[i] = load_quads(rows, at);
    }
    transpose_quads(in, out);
}
