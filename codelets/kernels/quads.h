/* A vector as *quads* of four words. The fast shuffles of every set stay within a quad.
 *
 * A file that includes this has first included the set's header. */
#pragma once

enum { QUAD_WORDS = MOE_QUAD_BYTES / 4, QUADS = LANES / QUAD_WORDS };

/* out[t] = word t of 16 bytes of each of LANES rows */
SPECIALIZED void load_transposed(const uint8_t *row, size_t stride, words *out)
{
    words in[QUAD_WORDS];
    EACH (i, QUAD_WORDS) {
        const uint8_t *rows[QUADS];
        EACH (k, QUADS)
            rows[k] = row + (k * QUAD_WORDS + i) * stride;
        in[i] = load_quads(rows, 0);
    }
    transpose_quads(in, out);
}
