/* What bounds the CPU's speed, on some threads, as JSON: the read bandwidth of memory, for decode,
 * and the rate of int8 multiply-adds, for prefill. Each is the best of several ways and tries.
 * One thread fills the memory, so on several NUMA nodes run it under `numactl --interleave=all`.
 *
 *     cpu_limits THREADS */
#include <immintrin.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arith.h"
#include "base/timing.h"

enum { MOST_THREADS = 1024, TRIES = 3, AHEAD = 4096, ROUNDS = 1 << 23, SUMS = 12 };

static const size_t total_bytes = (size_t)2 << 30; /* far more than any cache */

struct share {
    const char *memory;
    size_t bytes;
    int streams;
    bool prefetch;
};

__attribute__((target("avx2"))) static void *read_share(void *argument)
{
    const struct share *share = argument;
    size_t length = share->bytes / share->streams;
    __m256i sum = _mm256_setzero_si256();
    for (size_t at = 0; at + MOE_CACHE_LINE <= length; at += MOE_CACHE_LINE)
        for (int stream = 0; stream < share->streams; stream++) {
            const char *line = share->memory + stream * length + at;
            if (share->prefetch)
                __builtin_prefetch(line + AHEAD, 0, 2);
            sum ^= _mm256_loadu_si256((const __m256i *)line);
        }
    __asm__ volatile("" : : "x"(sum));
    return NULL;
}

/* AVX2 takes three instructions to add 32 products of bytes to 32-bit sums. */
__attribute__((target("avx2"))) static void *multiply_avx2(void *unused)
{
    for (int round = 0; round < ROUNDS; round++)
        __asm__ volatile(".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11\n"
                         "vpmaddubsw %%ymm15, %%ymm14, %%ymm13\n"
                         "vpmaddwd %%ymm15, %%ymm13, %%ymm13\n"
                         "vpaddd %%ymm13, %%ymm\\sum, %%ymm\\sum\n"
                         ".endr" ::);
    return unused;
}

static void *multiply_vnni(void *unused)
{
    for (int round = 0; round < ROUNDS; round++)
        __asm__ volatile(".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11\n"
                         "vpdpbusd %%zmm15, %%zmm14, %%zmm\\sum\n"
                         ".endr" ::);
    return unused;
}

/* The least seconds that all threads take together. */
static double time_threads(void *(*work)(void *), struct share whole, int threads)
{
    static pthread_t started[MOST_THREADS];
    static struct share shares[MOST_THREADS];
    double best = INFINITY;
    for (int try = 0; try < TRIES; try++) {
        int64_t start = moe_nanoseconds();
        for (int i = 0; i < threads; i++) {
            shares[i] = whole;
            shares[i].bytes /= threads;
            shares[i].memory += i * shares[i].bytes;
            if (pthread_create(&started[i], NULL, work, &shares[i]) != 0)
                return NAN;
        }
        for (int i = 0; i < threads; i++)
            pthread_join(started[i], NULL);
        best = fmin(best, (double)(moe_nanoseconds() - start) / 1e9);
    }
    return best;
}

int main(int argc, char **argv)
{
    int threads = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
    char *memory =
        mmap(NULL, total_bytes + AHEAD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (threads < 1 || threads > MOST_THREADS || memory == MAP_FAILED ||
        !__builtin_cpu_supports("avx2")) {
        fputs("usage: cpu_limits THREADS, with AVX2 and 2 GiB of memory\n", stderr);
        return 2;
    }
    madvise(memory, total_bytes, MADV_HUGEPAGE);
    memset(memory, 1, total_bytes);
    struct share whole = {.memory = memory, .bytes = total_bytes};
    double reading = INFINITY, products = 32.0 * SUMS * ROUNDS * threads;
    for (whole.streams = 1; whole.streams <= 9; whole.streams *= 3)
        for (int prefetch = 0; prefetch < 2; prefetch++) {
            whole.prefetch = prefetch;
            reading = fmin(reading, time_threads(read_share, whole, threads));
        }
    printf("{\"bytes_per_second\": %.4g, \"avx2_multiply_adds_per_second\": %.4g",
           (double)total_bytes / reading, products / time_threads(multiply_avx2, whole, threads));
    if (__builtin_cpu_supports("avx512vnni"))
        printf(", \"vnni_multiply_adds_per_second\": %.4g",
               2 * products / time_threads(multiply_vnni, whole, threads));
    puts("}");
    return 0;
}
