/* The routines that are written in vectors. This folder is compiled once for each instruction set,
 * and each time gives one table. They all run on the calling thread alone. */
#ifndef TRAINER_CPU_SIMD_SIMD_H
#define TRAINER_CPU_SIMD_SIMD_H

#include "cpu/image.h"

/* Products work on 32-bit words. A word is a float or, where they are `paired`, two bf16 numbers
 * that follow each other along the depth, which is the dimension that is summed. */
typedef uint32_t word;
enum { WORD_SIZE = sizeof(word) };

enum { TILE_HEIGHT = 6 }; /* the rows of a result that are summed at once */
enum { SHORT_TILE = 4 };  /* one or two of these finish what whole tiles do not divide */

static inline bool wants_short_tile(int64_t rows_left)
{
    return rows_left <= SHORT_TILE || (rows_left > TILE_HEIGHT && rows_left <= 2 * SHORT_TILE);
}

/* Rows of floats or bf16 numbers. */
typedef struct {
    void *first;
    int64_t pitch; /* elements from one row to the next */
    bool half;
} matrix;

static inline matrix matrix_from(matrix of, int64_t row, int64_t column)
{
    of.first = (char *)of.first + (row * of.pitch + column) * (of.half ? 2 : 4);
    return of;
}

typedef struct {
    int64_t row, column, rows, columns;
} matrix_piece;

/* Moves a piece of a matrix that does not lie in memory as one, to or from `near`. */
typedef void piece_mover(const void *context, matrix near, matrix_piece piece);

/* Words with a row for each step of depth, cut into panels of `width` columns. */
typedef struct {
    word *first; /* on a vector's boundary, as is every row */
    int64_t width, pitch, panel_pitch;
} panels;

/* Rows of memory that will be packed next. A product needs little memory itself, so it fetches
 * them as it goes, `lines` of the cache for every FETCH_STEPS steps of a tile's depth. */
typedef struct {
    const char *row;
    int64_t pitch, size, done; /* in bytes */
    int64_t rows, lines;
} lookahead;

enum { FETCH_STEPS = 32, LOOKAHEADS = 2 };

/* c = a b + addend. `depth` is in words. Those of `a` need not be aligned. */
typedef struct {
    matrix c, addend; /* the addend is optional and fp32; it may be c, or repeat one row */
    const void *a;
    int64_t a_pitch, a_step; /* bytes to the next row, and to the next step of depth */
    panels b;                /* as wide as the table says */
    int64_t rows, columns, depth;
    bool paired, rectifies;
    lookahead *ahead; /* LOOKAHEADS of them, or NULL */
} tile_product;

/* `depth` is in elements here. Packing fills the last word and the last vector up with zeros. */
typedef void packer(panels to, matrix from, int64_t depth, int64_t columns, bool paired);

typedef struct winograd_plan winograd_plan;
typedef struct patch_plan patch_plan;
typedef struct norm norm;
typedef enum { SUM_VALUES, MAP_VALUES, SUM_GRADIENTS, MAP_GRADIENTS } norm_pass;

typedef struct {
    int lanes;       /* floats in a vector */
    int panel_width; /* of a product's b */
    bool pairs;      /* whether it multiplies paired words */
    void (*multiply)(const tile_product *product);
    packer *pack_down;   /* from a matrix with a row for each step of depth */
    packer *pack_across; /* from its transpose */
    /* Copies a matrix, times `factor`, into either type. */
    void (*convert)(matrix to, matrix from, int64_t rows, int64_t columns, float factor);
    /* The same for one run of numbers, which may be too short to pay for that call. */
    void (*widen)(float *to, const uint16_t *from, int64_t count);
    void (*narrow)(uint16_t *to, const float *from, int64_t count);
    cpu_loop *attention, *max_pool; /* and their gradients */
    int64_t (*attention_scratch)(const kernel *job);
    piece_mover *gather_patches, *spread_results; /* their context is a patch_plan */
    void (*norm_chunk)(const norm *all, norm_pass kind, int64_t chunk);
    void (*depthwise_line)(float *sums, const device *cpu, const kernel *job, int64_t line);
    void (*winograd_share)(const winograd_plan *plan, int64_t share, float *scratch);
} simd_routines;

/* The widest that the processor has, and that ONEDNN_MAX_CPU_ISA allows. */
const simd_routines *simd_best(void);
/* Whether oneDNN multiplies bf16 in matrix units, which vectors cannot match. */
bool simd_has_matrix_units(void);

#endif
