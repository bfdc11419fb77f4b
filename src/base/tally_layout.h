/* What a GPU counts of a layer's routing: each expert's tokens, and then these totals. */
#pragma once

enum { MOE_TALLY_USED, MOE_TALLY_BATCHES, MOE_TALLY_TOTALS };
