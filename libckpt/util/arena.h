/* Memory that is handed out in small pieces and freed all at once. */
#ifndef CKPT_ARENA_H
#define CKPT_ARENA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What is left of the memory that pieces are being cut from. */
typedef struct {
    uint8_t *next;
    size_t room;
} ckpt_arena_span;

/* Zero is a valid, empty arena. */
typedef struct {
    struct ckpt_arena_block *blocks;
    ckpt_arena_span usual, aside;
    uint64_t reserved; /* bytes taken from the system */
    uint64_t limit;    /* on `reserved`; 0 for none */
    bool failed;       /* some request was refused; stays set */
    bool over_limit;   /* ...because of the limit */
} ckpt_arena;

/* Zeroed memory, aligned for pointers and doubles, or NULL. */
void *ckpt_arena_alloc(ckpt_arena *arena, size_t count, size_t size);
/* The same from a second span, for what is read at other times than the pieces around it. Each
 * kind then lies closer together. */
void *ckpt_arena_alloc_aside(ckpt_arena *arena, size_t count, size_t size);
/* A copy with a NUL after it. */
char *ckpt_arena_copy(ckpt_arena *arena, const void *data, size_t size);
char *ckpt_arena_print(ckpt_arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Returns `array`, or a larger copy, with room for one element after the first `count`. The array
 * must have been grown by this call alone, one element at a time. */
void *ckpt_arena_grow(ckpt_arena *arena, void *array, size_t count, size_t size);
/* Says that a piece will never be touched again, so that a large one's pages can go. */
void ckpt_arena_abandon(void *piece, size_t size);
/* ckpt_arena_grow for an array that nothing else points into: it abandons the one it outgrows. */
void *ckpt_arena_regrow(ckpt_arena *arena, void *array, size_t count, size_t size);
bool ckpt_arena_owns(const ckpt_arena *arena, const void *piece);
void ckpt_arena_free(ckpt_arena *arena);

#endif
