/* Open addressing with linear probing, at most three quarters full. Keys come from files, so the
 * hash has a secret: otherwise a file could make all of them collide. */
#include "util/table.h"

#include <string.h>
#include <sys/auxv.h>

#include "util/bytes.h"

struct ckpt_table_slot {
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

static struct ckpt_table_slot *probe(const ckpt_table *table, const void *key, size_t size,
                                     uint32_t hash)
{
    for (size_t at = hash;; at++) {
        struct ckpt_table_slot *slot = &table->slots[at & (table->capacity - 1)];
        if (!slot->key ||
            (slot->hash == hash && slot->size == size && memcmp(slot->key, key, size) == 0))
            return slot;
    }
}

bool ckpt_table_reserve(ckpt_table *table, size_t count)
{
    if (count < table->capacity / 4 * 3)
        return true;
    ckpt_table larger = {table->arena, NULL, table->count, 16};
    while (count >= larger.capacity / 4 * 3)
        larger.capacity *= 2;
    if (!(larger.slots = ckpt_arena_alloc(table->arena, larger.capacity, sizeof *larger.slots)))
        return false;
    for (size_t i = 0; i < table->capacity; i++) {
        const struct ckpt_table_slot *slot = &table->slots[i];
        if (slot->key)
            *probe(&larger, slot->key, slot->size, slot->hash) = *slot;
    }
    *table = larger;
    return true;
}

void **ckpt_table_at(ckpt_table *table, const void *key, size_t size)
{
    if (!ckpt_table_reserve(table, table->count + 1))
        return NULL;
    uint32_t hash = hash_of(key, size);
    struct ckpt_table_slot *slot = probe(table, key, size, hash);
    if (!slot->key) {
        *slot = (struct ckpt_table_slot){key, NULL, (uint32_t)size, hash};
        table->count++;
    }
    return &slot->value;
}

void *ckpt_table_find(const ckpt_table *table, const void *key, size_t size)
{
    return table->count ? probe(table, key, size, hash_of(key, size))->value : NULL;
}

bool ckpt_table_add_keys(ckpt_table *table, const ckpt_value *container)
{
    size_t count = ckpt_value_count(container), size;
    if (!ckpt_table_reserve(table, table->count + count + 1))
        return false;
    for (size_t i = 0; i < count; i++) {
        ckpt_value *key = ckpt_value_key(container, i), *item = ckpt_value_item(container, i);
        const char *name = ckpt_value_text(key ? key : item, &size);
        void **slot = name ? ckpt_table_at(table, name, size) : NULL;
        if (slot)
            *slot = item;
    }
    return true;
}
