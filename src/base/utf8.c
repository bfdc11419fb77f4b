#include "base/utf8.h"

int moe_utf8_length(const char *text, size_t length)
{
    const uint8_t *bytes = (const uint8_t *)text, lead = bytes[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return -1;
    int needed = 2 + (lead >= 0xe0) + (lead >= 0xf0);
    /* The second byte's range rules out overlong forms, surrogates and what is past U+10FFFF. */
    int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    for (int i = 1; i < needed; i++, low = 0x80, high = 0xbf) {
        if ((size_t)i == length)
            return 0;
        if (bytes[i] < low || bytes[i] > high)
            return -1;
    }
    return needed;
}
