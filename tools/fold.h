/* Folds names that differ only in numbered segments, such as blocks.0.weight and blocks.1.weight,
 * into one: blocks.{0..1}.weight. */
#ifndef TOOLS_FOLD_H
#define TOOLS_FOLD_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *name;   /* safe text; folding replaces that of each group's first */
    uint64_t signature; /* only items with equal signatures fold */
    size_t count;       /* set by folding: the size of the group that it leads, or 0 */
} fold_item;

void fold(fold_item *items, size_t count);
/* The width of a column for the names that lead a group. A very long name sticks out of it. */
size_t fold_width(const fold_item *items, size_t count);
/* Prints "  x12" after a group of several. */
void print_group_size(const fold_item *item);
/* Mixes text into a signature. Start from 0. */
uint64_t signature_add(uint64_t signature, const void *data, size_t size);

#endif
