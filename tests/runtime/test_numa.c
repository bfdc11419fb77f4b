/* Teams of workers on synthetic topologies, and the weights that each is given. */
#include "codelets/matmul.h"
#include "runtime/cpu/numa.h"
#include "runtime/system/probe.h"
#include "tests/support/testing.h"

static int equal_nodes_of(const char *topology)
{
    struct moe_machine machine;
    struct moe_error error;
    setenv("HWLOC_SYNTHETIC", topology, 1);
    assert_ok(moe_probe_machine(&machine, 0, &error), error);
    return machine.has_equal_nodes ? machine.numa_nodes : 0;
}

TEST(nodes_are_equal_if_they_share_out_the_cores)
{
    assert_int_equal(equal_nodes_of("pack:2 numa:2 core:16 pu:2"), 4);
    assert_int_equal(equal_nodes_of("pack:1 core:16 pu:2"), 1);
    assert_int_equal(equal_nodes_of("pack:2 [numa] [numa] core:8 pu:1"), 0); /* two kinds of RAM */
}

enum { NUMA_NODES = 3, COLUMNS = 256, ROWS = 325, EXPERTS = 2 };

static float weights[EXPERTS * ROWS][COLUMNS];
static int homes[EXPERTS * ROWS], readers[EXPERTS * ROWS], numa_node_at_work;

static size_t row_at(const void *address)
{
    return ((const char *)address - (const char *)weights) / sizeof weights[0];
}

static void note_home(const void *data, size_t bytes, int numa_node, void *user)
{
    (void)user;
    for (size_t i = 0; i < bytes / sizeof weights[0]; i++)
        homes[row_at(data) + i] += 1 + numa_node;
}

static void note_reader(const struct moe_matmul_tile *tile)
{
    for (int i = 0; i < tile->outputs; i++)
        readers[row_at(tile->weights) + i] += 1 + numa_node_at_work;
    memset(tile->out, 0, tile->outputs * sizeof(float));
}

static void run_evenly(struct moe_team *team, const struct moe_loop *loop)
{
    for (int tile = 0; tile < loop->tiles; tile++) {
        numa_node_at_work = tile * team->numa_nodes / loop->tiles;
        loop->run(loop->context, tile);
    }
}

TEST(workers_start_on_the_rows_that_lie_on_their_node)
{
    static float in[COLUMNS], out[ROWS];
    struct moe_weight weight = {.matrix = {.name = "w",
                                           .format = &moe_formats[MOE_F32],
                                           .columns = COLUMNS,
                                           .rows = ROWS,
                                           .count = EXPERTS,
                                           .data = weights}};
    moe_each_numa_share(&weight.matrix, NUMA_NODES, note_home, NULL);
    struct moe_product products[EXPERTS];
    for (int i = 0; i < EXPERTS; i++)
        products[i] = (struct moe_product){.weight = &weight,
                                           .in = {.values = in, .width = COLUMNS},
                                           .rows = 1,
                                           .out = {.values = out},
                                           .expert = i};
    struct moe_team team = {.parallel_for = run_evenly,
                            .workers = 2 * NUMA_NODES,
                            .cache_bytes = 1 << 20,
                            .numa_nodes = NUMA_NODES};
    struct moe_kernels kernels = {.matmul_floats = note_reader};
    moe_multiply(&(struct moe_job){.kernels = &kernels, .team = &team}, products, EXPERTS);
    assert_memory_equal(readers, homes, sizeof homes);
    for (int row = 0; row < EXPERTS * ROWS; row++)
        assert_in_range(homes[row], 1, NUMA_NODES);
    assert_int_equal(homes[ROWS - 1], NUMA_NODES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nodes_are_equal_if_they_share_out_the_cores),
        cmocka_unit_test(workers_start_on_the_rows_that_lie_on_their_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
