#include "codelets/kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/names.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx2(void)
{
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

/* clang 14's __builtin_cpu_supports does not know this one. */
static bool has_avxvnni(void)
{
    unsigned eax, ebx, ecx, edx;
    return has_avx2() && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
}

static bool has_avx512bw(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512_vnni(void)
{
    return has_avx512bw() && __builtin_cpu_supports("avx512vnni");
}
#elif defined __aarch64__
#include <sys/auxv.h>

static bool has_neon_dot_products(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

/* Slowest first. Each set that the processor has fills the table over those before it. */
static const struct {
    const char *name;
    bool (*supported)(void);
    void (*fill)(struct moe_kernels *kernels);
} sets[] = {
    {.name = "scalar", .fill = moe_kernels_scalar},
#ifdef __x86_64__
    {.name = "avx2", .supported = has_avx2, .fill = moe_kernels_avx2},
    {.name = "avxvnni", .supported = has_avxvnni, .fill = moe_kernels_avxvnni},
    {.name = "avx512bw", .supported = has_avx512bw, .fill = moe_kernels_avx512bw},
    {.name = "avx512", .supported = has_avx512_vnni, .fill = moe_kernels_avx512},
#elif defined __aarch64__
    {.name = "neon", .supported = has_neon_dot_products, .fill = moe_kernels_neon},
#endif
};

bool moe_kernels_select(struct moe_kernels *kernels, const char *name, struct moe_error *error)
{
    if (!name)
        name = getenv("MOE_SCHED_ISA");
    char list[64] = "";
    for (int i = 0; i < MOE_COUNT(sets); i++) {
        if (sets[i].supported && !sets[i].supported())
            continue;
        sets[i].fill(kernels);
        kernels->name = sets[i].name;
        if (name && strcmp(name, sets[i].name) == 0)
            return true;
        moe_list_add(list, sizeof list, sets[i].name);
    }
    return !name || !*name ||
           moe_fail_usage(error, "MOE_SCHED_ISA is '%s', but the kernel sets that run here are %s",
                          name, list);
}
