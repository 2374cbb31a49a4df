/* Matrix products on our own tiles, where the processor has AVX2 or more.
 *
 * What sets them apart from oneDNN's is how threads share the work. Every kernel gives a thread the
 * same part of a tensor's rows, and memory that another core wrote is slow to reach. So a product
 * is cut along its rows, its columns or its depth, whichever leaves the least to fetch from others.
 * On one thread the two are level; on several, these are faster. They also round fp32 weights as
 * they pack them, which saves a bf16 copy of the model, and take the patches of a convolution. */
#include "cpu/product.h"

enum {
    LONGEST_DEPTH = 512,   /* words of a block; half of it where `a` is flipped */
    BLOCK_WORDS = 1 << 16, /* of b, which must stay in the second cache */
    ROWS_PER_LANE = 12, /* of `a` that are packed at once; narrow vectors come with small caches */
    SUMMED_ROWS = 1020, /* whose unfinished sums are kept, when the result is bf16 */
    DELIVERED_ROWS = 384,
    FETCHED_DEPTH = 64,   /* rows of b that are fetched, and then packed */
    LEAST_WORK = 1 << 18, /* multiplications that are worth a thread */
    FLIPPED_PANEL = 3,    /* vectors: whole tiles, and rows that spread over the cache's sets */
};

_Static_assert(ROWS_PER_LANE % FLIPPED_PANEL == 0, "a_size leaves room for whole panels only");

typedef struct {
    int64_t first[EXTENTS], count[EXTENTS];
} region;

/* Where bf16 cannot be multiplied in pairs, packing widens it. */
static bool is_paired(const product *p)
{
    return p->a.half && simd_best()->pairs;
}

static int64_t words_for(const product *p, int64_t depth)
{
    return is_paired(p) ? divide_up(depth, 2) : depth;
}

static int64_t packed_rows(void)
{
    return ROWS_PER_LANE * simd_best()->lanes;
}

/* Parts and blocks start at multiples of this. */
static int64_t grain_of(int extent)
{
    return extent == COLUMNS ? simd_best()->lanes : 2;
}

static int64_t longest_part(const product *p, int extent, int64_t parts)
{
    return round_up(divide_up(p->sizes[extent], parts), grain_of(extent));
}

/* The cost of reading a part of a matrix, of which a thread wrote one of `threads` runs of rows. */
static double fetch_cost(double bytes, int64_t row_parts, int64_t threads)
{
    return bytes * (CPU_NEAR_BYTE + CPU_FAR_BYTE * (1 - (double)row_parts / (double)threads));
}

/* Roughly, the cycles that a thread takes. */
static double cost_of(const product *p, const int64_t parts[EXTENTS])
{
    const int64_t threads = parts[ROWS] * parts[COLUMNS] * parts[DEPTH];
    const double rows = (double)longest_part(p, ROWS, parts[ROWS]);
    const double columns = (double)longest_part(p, COLUMNS, parts[COLUMNS]);
    const double words = (double)words_for(p, longest_part(p, DEPTH, parts[DEPTH]));
    const double results = rows * columns * (p->c.half ? 2 : 4);
    const double b_word = is_paired(p) && !p->b.half ? 8 : 4; /* bytes that it is packed from */
    return rows * columns * words / (2 * simd_best()->lanes) +
           fetch_cost(4 * rows * words, parts[p->a_flipped ? DEPTH : ROWS], threads) +
           fetch_cost(b_word * columns * words, parts[p->b_flipped ? COLUMNS : DEPTH], threads) +
           fetch_cost(results, parts[ROWS], threads) +
           (parts[DEPTH] > 1 ? 2 * CPU_NEAR_BYTE * results : 0);
}

/* Only a plain fp32 result can be summed from parts of the depth. */
static void choose_parts(product *p, int64_t threads)
{
    const bool may_cut_depth = !p->c.half && !p->has_bias && !p->rectifies && !p->deliver_c &&
                               !p->fetch_a && p->c.pitch == p->sizes[COLUMNS];
    const double work =
        (double)p->sizes[ROWS] * (double)p->sizes[COLUMNS] * (double)p->sizes[DEPTH];
    if (work < (double)(threads * LEAST_WORK))
        threads = (int64_t)(work / LEAST_WORK) + 1;
    double least = INFINITY;
    for (int64_t deep = 1; deep <= (may_cut_depth ? threads : 1); deep++) {
        if (deep > 1 && longest_part(p, DEPTH, deep) * (deep - 1) >= p->sizes[DEPTH])
            continue; /* an empty part would leave its sums unwritten */
        for (int64_t wide = 1; wide * deep <= threads; wide++) {
            const int64_t parts[] = {threads / deep / wide, wide, deep};
            const double cost = cost_of(p, parts);
            if (cost < least) {
                least = cost;
                memcpy(p->parts, parts, sizeof parts);
            }
        }
    }
}

/* Blocks of even size, so that the last is no sliver. */
static int64_t even_block(int64_t size, int64_t most, int64_t grain)
{
    return round_up(divide_up(size, divide_up(size, most)), grain);
}

static int64_t b_size(const product *p)
{
    return round_up(p->blocks[COLUMNS] * words_for(p, p->blocks[DEPTH]), CPU_LINE_WORDS);
}

/* For some of the depth. A pair that reached past an odd row's end would take in the next row. */
static bool must_pack_a(const product *p, int64_t depth)
{
    return p->a_flipped || p->fetch_a || (p->a.half && depth % 2);
}

/* Rows of b pass through here too, before `a` needs it. */
static int64_t a_size(const product *p)
{
    const int64_t pitch = round_up(words_for(p, p->blocks[DEPTH]), CPU_LINE_WORDS);
    return larger(must_pack_a(p, p->sizes[DEPTH]) ? packed_rows() * pitch : 0,
                  p->fetch_b ? FETCHED_DEPTH * p->blocks[COLUMNS] : 0);
}

static void choose_blocks(product *p)
{
    const int64_t width = simd_best()->panel_width;
    const int64_t depth = larger(longest_part(p, DEPTH, p->parts[DEPTH]), 1);
    p->blocks[DEPTH] =
        even_block(depth, LONGEST_DEPTH >> p->a_flipped << is_paired(p), 2 * CPU_LINE_WORDS);
    const int64_t fit = BLOCK_WORDS / words_for(p, p->blocks[DEPTH]);
    p->blocks[COLUMNS] =
        even_block(longest_part(p, COLUMNS, p->parts[COLUMNS]), fit / width * width, width);
    p->keeps_sums = p->deliver_c || (p->c.half && p->blocks[DEPTH] < depth);
    p->blocks[ROWS] = longest_part(p, ROWS, p->parts[ROWS]);
    if (p->keeps_sums)
        p->blocks[ROWS] =
            even_block(p->blocks[ROWS], p->deliver_c ? DELIVERED_ROWS : SUMMED_ROWS, TILE_HEIGHT);
    const int64_t sums = p->keeps_sums ? p->blocks[ROWS] * p->blocks[COLUMNS] : 0;
    p->share_size = round_up(b_size(p) + a_size(p) + sums, CPU_LINE_WORDS);
}

/* ---- A thread's work ------------------------------------------------------------------------- */

/* Narrows a tile product to some of its rows. */
static tile_product rows_of(tile_product all, int64_t first, int64_t most)
{
    all.rows = smaller(most, all.rows - first);
    all.c = matrix_from(all.c, first, 0);
    if (all.addend.first)
        all.addend = matrix_from(all.addend, first, 0);
    return all;
}

static void multiply_flipped(const product *p, tile_product tiles, matrix a, int64_t depth,
                             word *room)
{
    const int64_t width = FLIPPED_PANEL * simd_best()->lanes;
    simd_best()->pack_down((panels){room, width, width, width * tiles.depth}, a, depth, tiles.rows,
                           is_paired(p));
    tiles.a_pitch = WORD_SIZE;
    tiles.a_step = width * WORD_SIZE;
    for (int64_t row = 0; row < tiles.rows; row += width) {
        tile_product some = rows_of(tiles, row, width);
        some.a = room + row * tiles.depth;
        simd_best()->multiply(&some);
    }
}

static void multiply_copied(const product *p, tile_product tiles, matrix_piece piece, word *room)
{
    const int64_t pitch = round_up(tiles.depth, simd_best()->lanes);
    const matrix copy = {room, pitch << p->a.half, p->a.half};
    tiles.a = room;
    tiles.a_pitch = pitch * WORD_SIZE;
    for (int64_t row = 0; p->a.half && piece.columns % 2 && row < piece.rows; row++)
        room[row * pitch + tiles.depth - 1] = 0;
    if (p->fetch_a)
        p->fetch_a(p->context, copy, piece);
    else
        simd_best()->convert(copy, matrix_from(p->a, piece.row, piece.column), piece.rows,
                             piece.columns, 1);
    simd_best()->multiply(&tiles);
}

static void pack_b(const product *p, panels to, const region *block, word *room)
{
    const int64_t *at = block->first, depth = block->count[DEPTH], columns = block->count[COLUMNS];
    const matrix fetched = {room, p->blocks[COLUMNS], p->a.half};
    for (int64_t k = 0; p->fetch_b && k < depth; k += FETCHED_DEPTH) {
        const int64_t rows = smaller(FETCHED_DEPTH, depth - k);
        p->fetch_b(p->context, fetched, (matrix_piece){at[DEPTH] + k, at[COLUMNS], rows, columns});
        simd_best()->pack_down(to, fetched, rows, columns, is_paired(p));
        to.first += words_for(p, rows) * to.pitch;
    }
    if (p->b_flipped)
        simd_best()->pack_across(to, matrix_from(p->b, at[COLUMNS], at[DEPTH]), depth, columns,
                                 is_paired(p));
    else if (!p->fetch_b)
        simd_best()->pack_down(to, matrix_from(p->b, at[DEPTH], at[COLUMNS]), depth, columns,
                               is_paired(p));
}

/* To fetch a piece of an operand while `tiles` are multiplied. */
static lookahead lookahead_for(matrix of, bool flipped, matrix_piece piece,
                               const tile_product *tiles)
{
    if (flipped)
        piece = (matrix_piece){piece.column, piece.row, piece.columns, piece.rows};
    const int64_t size = of.half ? 2 : 4, line = CPU_LINE_WORDS * sizeof(word);
    const int64_t lines = piece.rows * divide_up(piece.columns * size, line);
    const int64_t turns = divide_up(tiles->rows, TILE_HEIGHT) *
                          divide_up(tiles->depth, FETCH_STEPS) *
                          divide_up(tiles->columns, tiles->b.width);
    return (lookahead){matrix_from(of, piece.row, piece.column).first,
                       of.pitch * size,
                       piece.columns * size,
                       0,
                       piece.rows,
                       divide_up(lines, larger(turns, 1))};
}

static matrix_piece rows_in(const region *block, int64_t first)
{
    return (matrix_piece){block->first[ROWS] + first, block->first[DEPTH],
                          smaller(packed_rows(), block->count[ROWS] - first), block->count[DEPTH]};
}

static matrix_piece piece_of(const region *block, int down, int across)
{
    return (matrix_piece){block->first[down], block->first[across], block->count[down],
                          block->count[across]};
}

/* `tiles` says where the block's result goes. `next` may be NULL. */
static void multiply_block(const product *p, tile_product tiles, const region *block,
                           const region *next, word *room)
{
    const int64_t *at = block->first, depth = block->count[DEPTH], width = simd_best()->panel_width;
    lookahead ahead[LOOKAHEADS] = {0};
    tiles.rows = block->count[ROWS];
    tiles.columns = block->count[COLUMNS];
    tiles.depth = words_for(p, depth);
    tiles.paired = is_paired(p);
    tiles.a_step = WORD_SIZE;
    tiles.b = (panels){room, width, width, width * tiles.depth};
    tiles.ahead = ahead;
    pack_b(p, tiles.b, block, room + b_size(p));
    room += b_size(p);
    if (next && !p->fetch_b)
        ahead[0] = lookahead_for(p->b, p->b_flipped, piece_of(next, DEPTH, COLUMNS), &tiles);
    if (!must_pack_a(p, depth)) {
        tiles.a = matrix_from(p->a, at[ROWS], at[DEPTH]).first;
        tiles.a_pitch = p->a.pitch * (p->a.half ? 2 : 4);
        simd_best()->multiply(&tiles);
        return;
    }
    for (int64_t row = 0; row < tiles.rows; row += packed_rows()) {
        const tile_product some = rows_of(tiles, row, packed_rows());
        const bool more = row + packed_rows() < tiles.rows;
        if (!p->fetch_a && (more || next))
            ahead[1] =
                lookahead_for(p->a, p->a_flipped,
                              more ? rows_in(block, row + packed_rows()) : rows_in(next, 0), &some);
        if (p->a_flipped)
            multiply_flipped(p, some, matrix_from(p->a, at[DEPTH], at[ROWS] + row), depth, room);
        else
            multiply_copied(p, some, rows_in(block, row), room);
    }
}

static void sum_block(const product *p, matrix c, const region *block, const region *next,
                      const region *part, word *room)
{
    const int64_t *at = block->first;
    const bool last = at[DEPTH] + block->count[DEPTH] == part->first[DEPTH] + part->count[DEPTH];
    const matrix bias = {p->bias ? p->bias + at[COLUMNS] : NULL};
    c = matrix_from(c, at[ROWS], at[COLUMNS]);
    const matrix sums =
        p->keeps_sums ? (matrix){room + b_size(p) + a_size(p), p->blocks[COLUMNS]} : c;
    const tile_product tiles = {last && !p->deliver_c ? c : sums,
                                at[DEPTH] == part->first[DEPTH] ? bias : sums,
                                .rectifies = last && p->rectifies};
    multiply_block(p, tiles, block, next, room);
    if (last && p->deliver_c)
        p->deliver_c(p->context, sums, piece_of(block, ROWS, COLUMNS));
}

/* Moves a block to `offset` along one extent of a part. False if nothing is left there. */
static bool place(region *block, const product *p, const region *part, int extent, int64_t offset)
{
    block->first[extent] = part->first[extent] + offset;
    block->count[extent] = smaller(p->blocks[extent], part->count[extent] - offset);
    return block->count[extent] > 0;
}

/* Goes over the smaller of `a` and the result again and again, and over the other once. */
static bool advance(region *block, const product *p, const region *part)
{
    const bool deep = !p->keeps_sums && part->count[DEPTH] > 4 * part->count[COLUMNS];
    const int order[] = {deep ? COLUMNS : DEPTH, deep ? DEPTH : COLUMNS, ROWS};
    for (const int *each = order; each < order + EXTENTS; each++) {
        if (place(block, p, part, *each,
                  block->first[*each] - part->first[*each] + p->blocks[*each]))
            return true;
        place(block, p, part, *each, 0);
    }
    return false;
}

/* Each part of the depth but the first has a result of its own in `partial`. */
static void multiply_share(const product *p, int64_t share, word *room, float *partial)
{
    region part, next;
    matrix c = p->c;
    for (int extent = 0; extent < EXTENTS; share /= p->parts[extent++]) {
        const int64_t longest = longest_part(p, extent, p->parts[extent]);
        const int64_t number = share % p->parts[extent];
        part.first[extent] = longest * number;
        part.count[extent] = smaller(longest, p->sizes[extent] - part.first[extent]);
        /* Even without depth, there is a result to write. */
        if (!place(&next, p, &part, extent, 0) && extent != DEPTH)
            return;
        if (extent == DEPTH && number > 0)
            c.first = partial + (number - 1) * p->sizes[ROWS] * p->sizes[COLUMNS];
    }
    for (bool more = true; more;) {
        const region block = next;
        more = advance(&next, p, &part);
        sum_block(p, c, &block, more ? &next : NULL, &part, room);
    }
}

/* ---- The whole ------------------------------------------------------------------------------- */

static int64_t shares_of(const product *p)
{
    return p->parts[ROWS] * p->parts[COLUMNS] * p->parts[DEPTH];
}

bool product_suits(const tensor *operand)
{
    if (is_half(operand))
        return simd_best()->pairs && !simd_has_matrix_units();
    return simd_best()->lanes >= 8;
}

int64_t product_plan(product *p, int threads)
{
    choose_parts(p, threads);
    choose_blocks(p);
    return (p->parts[DEPTH] - 1) * p->sizes[ROWS] * p->sizes[COLUMNS];
}

void product_run(const product *p, const device *cpu, float *workspace)
{
    const int64_t shares = shares_of(p);
#pragma omp parallel for schedule(static) num_threads(cpu->threads) if (shares > 1)
    for (int64_t share = 0; share < shares; share++)
        multiply_share(p, share, (word *)cpu_scratch(cpu), workspace);
    cpu_add_parts(p->c.first, workspace, p->parts[DEPTH] - 1, p->sizes[ROWS] * p->sizes[COLUMNS]);
}
