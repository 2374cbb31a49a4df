/* A bump allocator. Its blocks come zeroed: small ones from calloc, and the rest as mappings. */
#include "util/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/bytes.h"

#ifndef __has_feature
#define __has_feature(feature) 0 // NOLINT(bugprone-reserved-identifier): how Clang tells of ASan
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GAP = 16 }; /* left poisoned after each piece, so that overruns are seen */
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
enum { GAP = 0 };
#endif

enum {
    FIRST_BLOCK = 32 << 10,
    SMALLEST_MAPPING = 128 << 10, /* below this, system calls and faults cost more than clearing */
    LARGEST_ASIDE_SPAN = 128 << 10,
    LARGEST_BLOCK = 16 << 20,
    HUGE_PAGE = 2 << 20,
    FIRST_ELEMENTS = 4,
};

struct ckpt_arena_block {
    struct ckpt_arena_block *previous;
    size_t size;
};

static void *refuse(ckpt_arena *arena)
{
    arena->failed = true;
    return NULL;
}

/* Small documents stay small; large ones get huge pages, since faults would dominate their time. */
static size_t next_block_size(const ckpt_arena *arena)
{
    if (arena->reserved < HUGE_PAGE)
        return arena->reserved ? arena->reserved : FIRST_BLOCK;
    return LARGEST_BLOCK;
}

static void *map(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    if (size >= HUGE_PAGE)
        madvise(pages, size, MADV_HUGEPAGE);
    return pages;
}

static uint8_t *add_block(ckpt_arena *arena, size_t usable)
{
    size_t size = sizeof(struct ckpt_arena_block) + usable;
    if (arena->limit && arena->reserved + size > arena->limit) {
        arena->over_limit = true;
        return refuse(arena);
    }
    struct ckpt_arena_block *block = size < SMALLEST_MAPPING ? calloc(1, size) : map(size);
    if (!block)
        return refuse(arena);
    *block = (struct ckpt_arena_block){arena->blocks, size};
    arena->blocks = block;
    arena->reserved += size;
    return (uint8_t *)(block + 1);
}

/* Takes a piece that the span has no room for: a large one on its own, else from a new span. */
static uint8_t *take_anew(ckpt_arena *arena, ckpt_arena_span *span, size_t taken)
{
    size_t block_size = next_block_size(arena);
    bool aside = span == &arena->aside;
    size_t size = aside ? ckpt_min(block_size / 8, LARGEST_ASIDE_SPAN)
                        : block_size - sizeof(struct ckpt_arena_block);
    size &= ~(size_t)7;
    if (taken > size / 4)
        size = taken;
    uint8_t *piece = aside ? ckpt_arena_alloc(arena, size, 1) : add_block(arena, size);
    if (piece)
        ASAN_POISON_MEMORY_REGION(piece, size);
    if (piece && size > taken)
        *span = (ckpt_arena_span){piece + taken, size - taken};
    return piece;
}

static inline void *take(ckpt_arena *arena, ckpt_arena_span *span, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return refuse(arena);
    size_t taken = (bytes + GAP + 7) & ~(size_t)7;
    uint8_t *piece = span->next;
    if (taken < span->room)
        *span = (ckpt_arena_span){piece + taken, span->room - taken};
    else
        piece = take_anew(arena, span, taken);
    if (piece)
        ASAN_UNPOISON_MEMORY_REGION(piece, bytes);
    return piece;
}

void *ckpt_arena_alloc(ckpt_arena *arena, size_t count, size_t size)
{
    return take(arena, &arena->usual, count, size);
}

void *ckpt_arena_alloc_aside(ckpt_arena *arena, size_t count, size_t size)
{
    return take(arena, &arena->aside, count, size);
}

char *ckpt_arena_copy(ckpt_arena *arena, const void *data, size_t size)
{
    char *copy = ckpt_arena_alloc(arena, size + 1, 1);
    return copy && size ? memcpy(copy, data, size) : copy;
}

char *ckpt_arena_print(ckpt_arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = ckpt_arena_alloc(arena, size, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void *ckpt_arena_grow(ckpt_arena *arena, void *array, size_t count, size_t size)
{
    bool full = count == 0 || (count >= FIRST_ELEMENTS && (count & (count - 1)) == 0);
    if (!full)
        return array;
    void *larger = ckpt_arena_alloc(arena, count ? 2 * count : FIRST_ELEMENTS, size);
    return larger && count ? memcpy(larger, array, count * size) : larger;
}

void ckpt_arena_abandon(void *piece, size_t size)
{
    ASAN_POISON_MEMORY_REGION(piece, size);
    if (size < HUGE_PAGE)
        return;
    const size_t page = (size_t)getpagesize(), before = -(uintptr_t)piece % page;
    madvise((uint8_t *)piece + before, (size - before) / page * page, MADV_DONTNEED);
}

void *ckpt_arena_regrow(ckpt_arena *arena, void *array, size_t count, size_t size)
{
    void *larger = ckpt_arena_grow(arena, array, count, size);
    if (larger && larger != array)
        ckpt_arena_abandon(array, count * size);
    return larger;
}

bool ckpt_arena_owns(const ckpt_arena *arena, const void *piece)
{
    const struct ckpt_arena_block *block = arena->blocks;
    while (block && (uintptr_t)piece - (uintptr_t)block >= block->size)
        block = block->previous;
    return block != NULL;
}

void ckpt_arena_free(ckpt_arena *arena)
{
    for (struct ckpt_arena_block *block = arena->blocks, *previous; block; block = previous) {
        previous = block->previous;
        ASAN_UNPOISON_MEMORY_REGION(block, block->size);
        if (block->size < SMALLEST_MAPPING)
            free(block);
        else
            munmap(block, block->size);
    }
    *arena = (ckpt_arena){0};
}
