/* The keys of the router op. */
#ifndef MOE_CODELETS_ROUTER_H
#define MOE_CODELETS_ROUTER_H

enum { WEIGHT };
enum { TOP_K, NORMALIZE };

#endif
