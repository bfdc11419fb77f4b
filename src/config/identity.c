/* All that can change a bit of a rank's state, for the keys of the prefix cache on disk. */
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "config/config.h"

static uint64_t mix(uint64_t hash, const void *data, size_t bytes)
{
    return XXH3_64bits_withSeed(data, bytes, hash);
}

static uint64_t mix_text(uint64_t hash, const char *text)
{
    return text ? mix(hash, text, strlen(text) + 1) : hash;
}

static bool holds_this_code(const struct dl_phdr_info *object)
{
    uintptr_t here = (uintptr_t)holds_this_code - object->dlpi_addr;
    for (const ElfW(Phdr) *it = object->dlpi_phdr; it < object->dlpi_phdr + object->dlpi_phnum;
         it++)
        if (it->p_type == PT_LOAD && here - it->p_vaddr < it->p_memsz)
            return true;
    return false;
}

/* Two builds of one version may differ, so it is the code and its constants that count. */
static int mix_code(struct dl_phdr_info *object, size_t size, void *hash)
{
    (void)size;
    if (!holds_this_code(object))
        return 0;
    for (const ElfW(Phdr) *it = object->dlpi_phdr; it < object->dlpi_phdr + object->dlpi_phnum;
         it++)
        if (it->p_type == PT_LOAD && (it->p_flags & (PF_R | PF_W)) == PF_R)
            // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives only a number
            *(uint64_t *)hash =
                mix(*(uint64_t *)hash, (void *)(object->dlpi_addr + it->p_vaddr), it->p_filesz);
    return 1;
}

/* To read all the weights would take too long. No program can set the time of a file's last change
 * of status, so that tells apart any two models that the samples do not. */
static bool mix_files(uint64_t *hash, const struct moe_file *file, struct moe_error *error)
{
    uint64_t samples;
    if (!moe_file_fingerprint(file, &samples, error))
        return false;
    *hash = mix(*hash, &samples, sizeof samples);
    for (; file; file = file->next_shard) {
        const int64_t facts[] = {(int64_t)file->mapping.size, (int64_t)file->mapping.inode,
                                 moe_nanoseconds_of(file->mapping.status_changed)};
        *hash = mix(*hash, facts, sizeof facts);
    }
    return true;
}

/* With an expert cache, runs differ by rounding anyway. So which layers are whole does not count,
 * and a GPU that has a little less free memory keeps its entries. */
static uint64_t mix_devices(uint64_t hash, const struct moe_config *config)
{
    const struct moe_placement *placement = &config->placement;
    for (int i = 0; i < config->network->count; i++) {
        const int where[] = {placement->devices[i].id, placement->devices[i].elsewhere,
                             placement->caches};
        hash = mix(hash, where, sizeof where);
    }
    for (int gpu = 0; gpu < placement->gpu_count; gpu++)
        hash = mix_text(hash, config->machine.gpus.items[gpu].name);
    return mix_text(hash, config->machine.kernels.name);
}

bool moe_config_identify(const struct moe_config *config, uint64_t *identity,
                         struct moe_error *error)
{
    *identity = mix(moe_network_hash(config->network), &config->settings.kv_types,
                    sizeof config->settings.kv_types);
    *identity = mix_devices(*identity, config);
    dl_iterate_phdr(mix_code, identity);
    return mix_files(identity, config->network->model, error);
}
