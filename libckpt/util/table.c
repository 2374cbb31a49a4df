/* Open addressing with linear probing, at most three quarters full. A slot is only an entry's
 * number under the upper bits of its hash, so that the part that is read at random stays in cache.
 * Keys come from files, so the hash has a secret: otherwise a file could make all of them collide.
 */
#include "util/table.h"

#include <string.h>
#include <sys/auxv.h>

#include "util/bytes.h"

enum { FEWEST_ENTRIES = 12, MOST_ENTRIES = 1 << 30 };

struct ckpt_table_entry {
    const void *key;
    void *value;
    uint32_t size, hash;
};

static uint64_t secret[2];

__attribute__((constructor)) static void choose_secret(void)
{
    /* The kernel gives each process 16 random bytes. */
    const uint8_t *random =
        (const uint8_t *)getauxval(AT_RANDOM); // NOLINT(performance-no-int-to-ptr)
    secret[0] = ckpt_load_le(random, 8) >> 4 | 1;
    secret[1] = ckpt_load_le(random + 8, 8) | 1;
}

/* Multiplies by the first secret modulo the prime 2^61 - 1, to a result below 2^62. */
static uint64_t advance(uint64_t sum)
{
    __extension__ unsigned __int128 product = (unsigned __int128)sum * secret[0];
    return ((uint64_t)product & (((uint64_t)1 << 61) - 1)) + (uint64_t)(product >> 61);
}

/* The key, seven bytes at a time, is a polynomial; two of them agree at hardly any point. */
static uint32_t hash_of(const void *key, size_t size)
{
    const uint8_t *at = key, *end = at + size;
    uint64_t sum = size, last = 0;
    for (; end - at >= 8; at += 7)
        sum = advance(sum) + (ckpt_load_le(at, 8) << 8 >> 8);
    while (at < end)
        last = last << 8 | *at++;
    sum = advance(advance(sum) + last);
    return (uint32_t)((sum ^ sum >> 31) * secret[1] >> 32);
}

/* The key's entry; or NULL, with `vacant` set to the slot that it would take. */
static struct ckpt_table_entry *probe(uint32_t **vacant, const ckpt_table *table, const void *key,
                                      size_t size, uint32_t hash)
{
    for (uint32_t at = hash;; at++) {
        *vacant = &table->slots[at & table->mask];
        uint32_t slot = **vacant;
        if (!slot)
            return NULL;
        struct ckpt_table_entry *entry = &table->entries[(slot & table->mask) - 1];
        if ((slot ^ hash) <= table->mask && entry->size == size &&
            memcmp(entry->key, key, size) == 0)
            return entry;
    }
}

static struct ckpt_table_entry *add(ckpt_table *table, uint32_t *vacant,
                                    struct ckpt_table_entry entry)
{
    table->entries[table->count++] = entry;
    *vacant = (entry.hash & ~table->mask) | (uint32_t)table->count;
    return &table->entries[table->count - 1];
}

bool ckpt_table_reserve(ckpt_table *table, size_t count)
{
    if (count <= table->capacity)
        return true;
    if (count > MOST_ENTRIES) {
        table->arena->failed = table->arena->over_limit = true;
        return false;
    }
    ckpt_table larger = {.arena = table->arena,
                         .capacity = table->capacity ? 2 * table->capacity : FEWEST_ENTRIES};
    larger.capacity = count > larger.capacity ? count : larger.capacity;
    while (larger.capacity > (larger.mask + (size_t)1) / 4 * 3)
        larger.mask = 2 * larger.mask + 1;
    larger.slots = ckpt_arena_alloc(table->arena, larger.mask + (size_t)1, sizeof *larger.slots);
    larger.entries = ckpt_arena_alloc(table->arena, larger.capacity, sizeof *larger.entries);
    if (!larger.slots || !larger.entries)
        return false;
    for (size_t i = 0; i < table->count; i++) {
        uint32_t at = table->entries[i].hash;
        while (larger.slots[at & larger.mask])
            at++;
        add(&larger, &larger.slots[at & larger.mask], table->entries[i]);
    }
    ckpt_table_clear(table);
    *table = larger;
    return true;
}

void ckpt_table_clear(ckpt_table *table)
{
    if (table->slots) {
        ckpt_arena_abandon(table->slots, (table->mask + (size_t)1) * sizeof *table->slots);
        ckpt_arena_abandon(table->entries, table->capacity * sizeof *table->entries);
    }
    *table = (ckpt_table){.arena = table->arena};
}

void **ckpt_table_at(ckpt_table *table, const void *key, size_t size)
{
    uint32_t hash = hash_of(key, size), *vacant = NULL;
    struct ckpt_table_entry *entry = table->slots ? probe(&vacant, table, key, size, hash) : NULL;
    if (entry)
        return &entry->value;
    if (!vacant || table->count == table->capacity)
        return ckpt_table_reserve(table, table->count + 1) ? ckpt_table_at(table, key, size) : NULL;
    return &add(table, vacant, (struct ckpt_table_entry){key, NULL, (uint32_t)size, hash})->value;
}

void *ckpt_table_find(const ckpt_table *table, const void *key, size_t size)
{
    uint32_t *vacant;
    const struct ckpt_table_entry *entry =
        table->count ? probe(&vacant, table, key, size, hash_of(key, size)) : NULL;
    return entry ? entry->value : NULL;
}

void ckpt_table_put(ckpt_table *table, const char *name, const void *value)
{
    void **slot = name ? ckpt_table_at(table, name, strlen(name)) : NULL;
    if (slot)
        *slot = (void *)value;
}
