/* int8_stretch.h's running dot product, for an instruction set that has a dot product of bytes. A
 * file that includes this has first defined add_dots(sum, levels, inputs), which adds to each lane
 * the four products of its levels and its inputs. */
#pragma once

struct dot {
    words sum;
};

SPECIALIZED void add_products(const struct moe_layout *layout, words levels, words inputs, int i,
                              int length, struct dot *dot)
{
    (void)layout;
    (void)length;
    dot->sum = add_dots(i ? dot->sum : (words){0}, levels, inputs);
}
