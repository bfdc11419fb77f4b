#include "generate/masks.h"

#include "text/sampler/sampler.h"

static void wake(void *runtime)
{
    moe_runtime_notify(runtime);
}

void moe_masks_wake_runtime(struct moe_request_state *request, struct moe_runtime *runtime)
{
    struct moe_masker *masker = moe_sampler_masker(request->sampler);
    if (masker)
        moe_masker_listen(masker, wake, runtime);
}

static struct moe_masker *order(const struct moe_request_state *request)
{
    struct moe_masker *masker = request->finish ? NULL : moe_sampler_masker(request->sampler);
    if (masker)
        moe_masker_order(masker);
    return masker;
}

bool moe_mask_is_ready(struct moe_request_state *request)
{
    struct moe_masker *masker = order(request);
    request->awaits_mask = masker && !moe_masker_await(masker);
    return !request->awaits_mask;
}

/* All masks are ordered first, so that the waits overlap. */
bool moe_masks_gather(const struct moe_request_list *running)
{
    struct moe_request_state *request;
    TAILQ_FOREACH (request, running, link)
        order(request);
    bool awaits_any = false;
    TAILQ_FOREACH (request, running, link)
        awaits_any |= !moe_mask_is_ready(request);
    return awaits_any;
}
