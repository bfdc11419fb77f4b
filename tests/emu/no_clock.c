/* Linked into moe-sched-emu, so that it never gives a timing. */
#include "cli/cli.h"

bool cli_has_clock(void)
{
    return false;
}
