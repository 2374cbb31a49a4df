/* A hash table from byte strings to pointers, in an arena. Keys are borrowed. */
#ifndef CKPT_TABLE_H
#define CKPT_TABLE_H

#include "ckpt.h"
#include "util/arena.h"

/* Valid and empty with only `arena` set. */
typedef struct {
    ckpt_arena *arena;
    struct ckpt_table_entry *entries; /* in the order they were added */
    uint32_t *slots;
    size_t count, capacity; /* of entries */
    uint32_t mask;          /* one less than the number of slots */
} ckpt_table;

/* Makes room for `count` keys at once. */
bool ckpt_table_reserve(ckpt_table *table, size_t count);
/* Empties it, and lets the memory of a large one go. */
void ckpt_table_clear(ckpt_table *table);
/* Where the key's pointer is kept, NULL at first; valid until the next addition. NULL when out of
 * memory. */
void **ckpt_table_at(ckpt_table *table, const void *key, size_t size);
void *ckpt_table_find(const ckpt_table *table, const void *key, size_t size);
/* Does nothing if `name` is NULL. The arena remembers a lack of memory. */
void ckpt_table_put(ckpt_table *table, const char *name, const void *value);

#endif
