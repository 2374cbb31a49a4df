/* Open addressing with linear probing, at most three quarters full. */
#include "core/table.h"

#include <isa-l/crc.h>
#include <string.h>

struct ckpt_table_slot {
    const void *key;
    void *value;
    uint32_t size, hash;
};

static uint32_t hash_of(const void *key, size_t size)
{
    return crc32_iscsi((unsigned char *)key, (int)(size & INT32_MAX), 0);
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
