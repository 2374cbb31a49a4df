/* Attention on the CPU. A thread takes one head at a time and goes through its queries in strips,
 * so it holds only their scores, and the backward pass computes those again. A strip skips the keys
 * after the last that any of its queries may see. oneDNN has no primitive for this.
 *
 * Where the result is bf16 and the processor multiplies that, so do the products, as PyTorch's. */
#include "backend/attention.h"
#include "cpu/simd/vector.h"

#include <float.h>

enum { STRIP = 32, BLOCK = 2 * STRIP /* queries that are added to the keys' gradients at once */ };

/* Queries and keys share one width, and the result's gradient and the values another. */
typedef struct {
    int64_t width, padded;
    panels across, down; /* the keys or values, to sum over the width, or over the keys */
    matrix sums;         /* their gradient */
    matrix scores;       /* of a block of rows against them */
} side;

/* One thread's work on one head. */
typedef struct {
    const device *cpu;
    const kernel *job;
    bool paired;
    int64_t number; /* of the head, counted through the batch */
    int64_t query_count, key_count;
    int64_t pitch; /* of a row with an entry for each key */
    side keys, values;
    word *rows, *weights; /* room for a block of queries, and for one of scores, as operands */
    float *result;
} head;

typedef struct {
    int64_t first, count; /* queries */
    int64_t row;          /* the first one's, within the block */
    int64_t visible;      /* keys */
} strip;

static int64_t words_for(const head *h, int64_t depth)
{
    return h->paired ? divide_up(depth, 2) : depth;
}

static void *take(float *scratch, int64_t *used, int64_t words)
{
    *used += round_up(words, CPU_LINE_WORDS);
    return scratch ? scratch + *used - round_up(words, CPU_LINE_WORDS) : NULL;
}

static panels panels_at(word *first, int64_t steps)
{
    return (panels){first, PANEL_WIDTH, PANEL_WIDTH, PANEL_WIDTH * steps};
}

static side lay_out_side(const head *h, int which, float *scratch, int64_t *used)
{
    const int64_t width = tensor_columns(&h->job->inputs[which]), padded = round_up(width, LANES);
    const int64_t across = words_for(h, width), down = words_for(h, h->key_count);
    const bool backward = h->job->kind == KERNEL_ATTENTION_GRADIENT;
    side made = {width, padded};
    if (backward || which == KEYS) {
        made.across =
            panels_at(take(scratch, used, across * round_up(h->key_count, PANEL_WIDTH)), across);
        made.scores = (matrix){take(scratch, used, BLOCK * h->pitch), h->pitch};
    }
    if (backward == (which == KEYS))
        made.down = panels_at(take(scratch, used, down * round_up(width, PANEL_WIDTH)), down);
    if (backward)
        made.sums = (matrix){take(scratch, used, h->key_count * padded), padded};
    return made;
}

/* Measures a kernel, divides `scratch` unless that is NULL, and returns the floats needed. */
static int64_t lay_out(head *h, const kernel *job, float *scratch)
{
    int64_t used = 0;
    h->job = job;
    h->paired =
        HAS_PAIRS && is_half(job->kind == KERNEL_ATTENTION ? job->outputs : &job->inputs[MIXED]);
    h->query_count = job->inputs[QUERIES].shape.sizes[2];
    h->key_count = job->inputs[KEYS].shape.sizes[2];
    /* A power of two would crowd one set of the cache. */
    h->pitch = round_up(h->key_count, CPU_LINE_WORDS) | CPU_LINE_WORDS;
    h->keys = lay_out_side(h, KEYS, scratch, &used);
    h->values = lay_out_side(h, VALUES, scratch, &used);
    const int64_t widest = round_up(larger(h->keys.width, h->values.width), PANEL_WIDTH);
    h->rows = take(scratch, &used, BLOCK * widest);
    h->result = take(scratch, &used, STRIP * widest);
    h->weights = take(scratch, &used, (h->paired ? STRIP : 1) * h->pitch);
    return used;
}

int64_t simd_attention_scratch(const kernel *job)
{
    head measured;
    return lay_out(&measured, job, NULL);
}

/* The head's rows of a tensor, from one on. */
static matrix rows_of(const head *h, const tensor *of, int64_t row)
{
    const int64_t heads = of->shape.sizes[1];
    const matrix all = {cpu_address(h->cpu, of), tensor_stride(of, 2), is_half(of)};
    return matrix_from(all, row,
                       h->number / heads * tensor_stride(of, 0) +
                           h->number % heads * tensor_stride(of, 1));
}

static float *log_sums_of(const head *h, const tensor *of)
{
    return (float *)cpu_address(h->cpu, of) + h->number * h->query_count;
}

static void pack_side(const head *h, const side *to, int which)
{
    const matrix from = rows_of(h, &h->job->inputs[which], 0);
    if (to->down.first)
        simd_pack_down(to->down, from, h->key_count, to->width, h->paired);
    if (to->across.first)
        simd_pack_across(to->across, from, to->width, h->key_count, h->paired);
    if (to->sums.first)
        memset(to->sums.first, 0, (size_t)(h->key_count * to->padded) * sizeof(float));
}

/* ---- Products -------------------------------------------------------------------------------- */

/* The product of a strip's rows, copied into `room` unless that is NULL, with `b`. */
static void multiply_strip(const head *h, matrix c, matrix a, word *room, const panels *b,
                           int64_t rows, int64_t columns, int64_t depth)
{
    const int64_t words = words_for(h, depth), pitch = round_up(words, LANES);
    for (int64_t row = 0; room && depth % 2 && row < rows; row++)
        room[row * pitch + words - 1] = 0;
    if (room)
        simd_convert((matrix){room, pitch << h->paired, h->paired}, a, rows, depth, 1);
    simd_multiply(&(tile_product){c,
                                  {0},
                                  room ? room : a.first,
                                  (room ? pitch : a.pitch) * WORD_SIZE,
                                  WORD_SIZE,
                                  *b,
                                  rows,
                                  columns,
                                  words,
                                  h->paired});
}

static void score(const head *h, const side *against, int which, const strip *s)
{
    multiply_strip(h, matrix_from(against->scores, s->row, 0),
                   rows_of(h, &h->job->inputs[which], s->first), h->rows, &against->across,
                   s->count, round_up(s->visible, LANES), against->width);
}

/* Sums a side's rows, weighted by the strip's rows of `weights`. */
static matrix mix(const head *h, matrix weights, const side *of, const strip *s)
{
    const matrix result = {h->result, of->padded};
    multiply_strip(h, result, matrix_from(weights, s->row, 0), h->paired ? h->weights : NULL,
                   &of->down, s->count, of->padded, s->visible);
    return result;
}

/* Adds the transpose of a block's `weights`, times its rows of an input, to a side's sums. The keys
 * that only the second strip sees are added by that one alone. */
static void add_to_keys(const head *h, const side *to, matrix weights, int which,
                        const strip both[2])
{
    const int64_t rows = both[0].count + both[1].count;
    const panels down = panels_at(h->rows, words_for(h, rows));
    simd_pack_down(down, rows_of(h, &h->job->inputs[which], both->first), rows, to->width,
                   h->paired);
    for (int64_t i = 0, key = 0; i < 2 && key < both[i].visible; key = both[i++].visible) {
        const int64_t depth = rows - both[i].row, keys = both[i].visible - key;
        const matrix sums = matrix_from(to->sums, key, 0),
                     a = matrix_from(weights, both[i].row, key);
        tile_product product = {sums, sums, a.first,    WORD_SIZE,           h->pitch * WORD_SIZE,
                                down, keys, to->padded, words_for(h, depth), h->paired};
        product.b.first += words_for(h, both[i].row) * down.pitch;
        if (h->paired) {
            simd_pack_down((panels){h->weights, h->pitch, h->pitch}, a, depth, keys, true);
            product.a = h->weights;
        }
        simd_multiply(&product);
    }
}

/* ---- Rows of scores -------------------------------------------------------------------------- */

static int64_t keys_seen_by(const head *h, int64_t query)
{
    return h->job->as.attention.causal ? smaller(query + 1, h->key_count) : h->key_count;
}

static bool hides_all(const float *mask, int64_t first, int64_t end)
{
    const vector some = load(mask, first, first_lanes(end - first), false);
    return across_lanes(choose(has_bits_of(some, broadcast(-INFINITY)), broadcast(1), broadcast(0)),
                        false) == (float)(end - first);
}

/* It sees at least the keys that `before` does. */
static strip strip_after(const head *h, const strip *before, int64_t row)
{
    strip s = {before->first + before->count, 0, row};
    s.count = smaller(STRIP, h->query_count - s.first);
    if (s.count == 0)
        return s;
    const int64_t most = keys_seen_by(h, s.first + s.count - 1);
    s.visible = h->job->inputs[MASK].type ? larger(row ? before->visible : 0, 1) : most;
    for (int64_t query = s.first + s.count - 1; query >= s.first && s.visible < most; query--) {
        const float *mask = rows_of(h, &h->job->inputs[MASK], query).first;
        int64_t end = most;
        while (end > s.visible && hides_all(mask, (end - 1) / LANES * LANES, end))
            end = (end - 1) / LANES * LANES;
        s.visible = larger(s.visible, end);
    }
    return s;
}

/* Scales and masks a query's scores, and gives the largest in each lane. */
INLINE vector mask_row(vector *scores, const head *h, int64_t query, int64_t visible)
{
    const tensor *given = &h->job->inputs[MASK];
    const float *mask = given->type ? rows_of(h, given, query).first : NULL;
    const int64_t seen = smaller(keys_seen_by(h, query), visible);
    const vector scale = broadcast(h->job->scale);
    vector largest = broadcast(-FLT_MAX);
    for (int64_t key = 0; key < visible; key += LANES) {
        vector some = scores[key / LANES] * scale;
        if (mask)
            some += load(mask, key, first_lanes(seen - key), false);
        if (key + LANES > seen)
            some = choose(is_above(broadcast((float)(seen - key)), lane_numbers()), some,
                          broadcast(-INFINITY));
        scores[key / LANES] = some;
        largest = keep_larger(some, largest);
    }
    return largest;
}

/* What dropout multiplies a query's chances by. */
typedef struct {
    float rate;
    uint64_t key, start;
} dropper;

static dropper dropper_for(const head *h, int64_t query)
{
    const random_settings *random = &h->job->as.attention.random;
    if (random->drop == 0)
        return (dropper){0};
    return (dropper){
        random->drop, cpu_stream(h->cpu, &h->job->inputs[RANDOM_KEY], random),
        random_position(random, (uint64_t)((h->number * h->query_count + query) * h->key_count))};
}

INLINE void exponentiate(float *scores, float less, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        scores[i] = exponential(scores[i] - less);
}

INLINE void draw(float *factors, const float *chances, dropper by, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        factors[i] = chances[i] * dropout_factor(by.key, by.start + (uint64_t)i, by.rate);
}

/* As in PyTorch, a query that may see no key gives zeros. */
static void forward_strip(const head *h, const strip *s)
{
    const int64_t vectors = divide_up(s->visible, LANES);
    float *log_sums = log_sums_of(h, &h->job->outputs[1]) + s->first, sums[STRIP];
    score(h, &h->keys, QUERIES, s);
    for (int64_t row = 0; row < s->count; row++) {
        vector *scores = matrix_from(h->keys.scores, row, 0).first;
        log_sums[row] = across_lanes(mask_row(scores, h, s->first + row, s->visible), true);
    }
    for (int64_t row = 0; row < s->count; row++) {
        vector *scores = matrix_from(h->keys.scores, row, 0).first, sum = broadcast(0);
        exponentiate((float *)scores, log_sums[row], vectors * LANES);
        for (int64_t i = 0; i < vectors; i++)
            sum += scores[i];
        sums[row] = across_lanes(sum, false);
        const dropper by = dropper_for(h, s->first + row);
        if (by.rate != 0)
            draw((float *)scores, (float *)scores, by, vectors * LANES);
    }
    const matrix mixed = mix(h, h->keys.scores, &h->values, s);
    for (int64_t row = 0; row < s->count; row++) {
        vector *line = matrix_from(mixed, row, 0).first;
        const float factor = sums[row] == 0 ? 0 : 1 / sums[row];
        for (int64_t i = 0; i < h->values.padded / LANES; i++)
            line[i] *= factor;
        log_sums[row] = sums[row] == 0 ? 0 : log_sums[row] + logf(sums[row]);
    }
    simd_convert(rows_of(h, h->job->outputs, s->first), mixed, s->count, h->values.width, 1);
}

/* Turns the keys' scores into chances after dropout, and the values' into the scores' gradient. */
static void backward_row(const head *h, const strip *s, int64_t row, vector *room)
{
    const int64_t query = s->first + row, vectors = divide_up(s->visible, LANES);
    const dropper by = dropper_for(h, query);
    vector *chances = matrix_from(h->keys.scores, s->row + row, 0).first, *kept = chances;
    vector *slopes = matrix_from(h->values.scores, s->row + row, 0).first, sum = broadcast(0);
    mask_row(chances, h, query, s->visible);
    exponentiate((float *)chances, log_sums_of(h, &h->job->inputs[LOG_SUMS])[query],
                 vectors * LANES);
    if (by.rate != 0)
        draw((float *)(kept = room), (float *)chances, by, vectors * LANES);
    /* The result times its gradient is the same sum, but would be rounded to bf16. */
    for (int64_t i = 0; i < vectors; i++)
        sum += slopes[i] *= kept[i];
    const float expected = across_lanes(sum, false);
    for (int64_t i = 0; i < vectors; i++) {
        slopes[i] -= chances[i] * expected;
        chances[i] = kept[i];
    }
}

static void backward_strip(const head *h, const strip *s)
{
    score(h, &h->keys, QUERIES, s);
    score(h, &h->values, UPSTREAM, s);
    for (int64_t row = 0; row < s->count; row++)
        backward_row(h, s, row, (vector *)h->weights);
    simd_convert(rows_of(h, &h->job->outputs[QUERIES], s->first),
                 mix(h, h->values.scores, &h->keys, s), s->count, h->keys.width, h->job->scale);
}

static void backward_head(const head *h)
{
    const tensor *out = h->job->outputs;
    for (strip both[2] = {0}; both[1].first + both[1].count < h->query_count;) {
        both[0] = strip_after(h, &both[1], 0);
        both[1] = strip_after(h, &both[0], STRIP);
        for (int i = 0; i < 2 && both[i].count; i++)
            backward_strip(h, &both[i]);
        add_to_keys(h, &h->values, h->keys.scores, UPSTREAM, both);
        add_to_keys(h, &h->keys, h->values.scores, QUERIES, both);
    }
    simd_convert(rows_of(h, &out[KEYS], 0), h->keys.sums, h->key_count, h->keys.width,
                 h->job->scale);
    simd_convert(rows_of(h, &out[VALUES], 0), h->values.sums, h->key_count, h->values.width, 1);
}

void simd_attention(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    head h = {.cpu = cpu};
    lay_out(&h, job, cpu_scratch(cpu));
    for (h.number = first; h.number < end; h.number++) {
        pack_side(&h, &h.keys, KEYS);
        pack_side(&h, &h.values, VALUES);
        if (job->kind == KERNEL_ATTENTION_GRADIENT)
            backward_head(&h);
        else
            for (strip s = {0}; (s = strip_after(&h, &s, 0)).count;)
                forward_strip(&h, &s);
    }
}
