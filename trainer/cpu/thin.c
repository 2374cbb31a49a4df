/* The filter's gradient of a convolution with few input channels, such as a first layer. Gathering
 * its short patches would take half as long as multiplying them, so they are read in place, from a
 * band that holds the rows under one line of the result.
 *
 * The band lies as [column][row of the window][channel], which makes every patch one run. For the
 * next line it starts a few rows later, and the new rows take the place of those that the next
 * column is done with. Where bf16 is multiplied in pairs, a word holds the same pixel of two
 * samples. */
#include "cpu/product.h"

enum {
    MOST_CHANNELS = 4,
    MOST_SUMS = 1 << 15,  /* they are read and written for each line */
    SHORTEST_LINE = 16,   /* pixels */
    LEAST_WORK = 1 << 15, /* multiplications for a line */
    LONGEST_RUN = 128,    /* pixels that are multiplied at once, from the first cache */
};

typedef struct {
    cpu_image x, g; /* the input, and the gradient of the result */
    window_axis down, across;
    int64_t together; /* samples in a word */
    int64_t lines;    /* of g, with such samples counted once */
    int64_t columns;  /* of the band, padding included */
    int64_t patch;    /* elements */
    int64_t run, shares;
    bool has_bias;
    /* The parts of the scratch, in words: a row of x that starts after a margin of zeros, a run of
     * g, and the band. */
    int64_t margin, row_size, run_size, band_size;
} thin_plan;

static int64_t reach_of(window_axis w, int64_t places)
{
    return (places - 1) * w.stride + w.size;
}

static thin_plan plan_of(const kernel *job, int threads)
{
    thin_plan p = {.x = image_shaped_as(&job->inputs[GRADIENT_SOURCE]),
                   .g = image_shaped_as(job->inputs),
                   .down = job->as.image.window[0],
                   .across = job->as.image.window[1],
                   .has_bias = job->outputs[1].type != ELEMENT_NONE};
    const int64_t channels = p.x.channels;
    p.together = p.x.half && simd_best()->pairs ? 2 : 1;
    p.lines = divide_up(p.g.batch, p.together) * p.g.height;
    p.columns = reach_of(p.across, p.g.width);
    p.patch = channels * p.down.size * p.across.size;
    p.run = divide_up(p.g.width, larger(divide_up(p.g.width, LONGEST_RUN), 1));
    p.shares = worth_threads(shape_count(&job->inputs->shape)) ? smaller(threads, p.lines) : 1;
    p.margin = round_up(p.across.padding * channels, CPU_LINE_WORDS);
    p.row_size = p.margin + round_up(larger(p.x.width, p.columns) * channels, CPU_LINE_WORDS);
    p.run_size = p.run * p.g.channels;
    p.band_size = (p.columns * p.down.size + reach_of(p.down, p.g.height)) * channels;
    return p;
}

/* A share's sums have a row for each element of a patch, and one for the bias. */
static int64_t sums_size(const thin_plan *p)
{
    return (p->patch + 1) * p->g.channels;
}

/* An image from a pixel on, as a row for each sample. */
static matrix samples_from(const cpu_image *of, int64_t sample, int64_t y, int64_t x)
{
    const matrix all = {of->elements, pixel_at(of, 1, 0, 0), of->half};
    return matrix_from(all, sample, pixel_at(of, 0, y, x));
}

static void pack_words(word *to, const thin_plan *p, matrix from, int64_t sample, int64_t count)
{
    simd_best()->pack_down((panels){to, round_up(count, CPU_LINE_WORDS)}, from,
                           smaller(p->together, p->g.batch - sample), count, p->together > 1);
}

/* `row` counts the padding too. */
static void add_row(word *restrict band, word *restrict room, const thin_plan *p, int64_t sample,
                    int64_t row)
{
    const int64_t channels = p->x.channels, y = row - p->down.padding, columns = p->columns;
    const int64_t pitch = p->down.size * channels;
    word *const inside = room + p->margin;
    if (y >= 0 && y < p->x.height)
        pack_words(inside, p, samples_from(&p->x, sample, y, 0), sample, p->x.width * channels);
    else
        memset(inside, 0, p->x.width * channels * WORD_SIZE);
    const word *const padded = inside - p->across.padding * channels;
    for (int64_t c = 0; c < channels; c++)
        for (int64_t column = 0; column < columns; column++)
            band[column * pitch + row * channels + c] = padded[column * channels + c];
}

/* Fetches what follows a run of g, while that is multiplied. */
static void look_past(lookahead *ahead, const thin_plan *p, matrix run, int64_t pixels)
{
    const int64_t size = pixels * p->g.channels * (run.half ? 2 : 4);
    const int64_t turns = divide_up(p->patch, TILE_HEIGHT) * divide_up(pixels, FETCH_STEPS);
    for (int64_t i = 0; i < p->together; i++)
        ahead[i] =
            (lookahead){matrix_from(run, i, pixels * p->g.channels).first, .size = size, .rows = 1,
                        .lines = divide_up(size, turns * CPU_LINE_WORDS * WORD_SIZE)};
}

static void add_run(float *sums, const thin_plan *p, const word *patches, matrix run,
                    int64_t sample, int64_t pixels, word *room)
{
    const int64_t outputs = p->g.channels, width = simd_best()->panel_width;
    lookahead ahead[LOOKAHEADS] = {0};
    look_past(ahead, p, run, pixels);
    if (run.half)
        pack_words(room, p, run, sample, pixels * outputs);
    tile_product tiles = {
        .c = {sums, outputs},
        .addend = {sums, outputs},
        .a = patches,
        .a_pitch = WORD_SIZE,
        .a_step = p->x.channels * p->down.size * p->across.stride * WORD_SIZE,
        .b = {run.half ? room : run.first, width, outputs, width},
        .rows = p->patch,
        .columns = outputs,
        .depth = pixels,
        .paired = p->together > 1,
        .ahead = ahead,
    };
    simd_best()->multiply(&tiles);
    if (!p->has_bias)
        return;
    const word ones = tiles.paired ? 0x3F803F80 : 0x3F800000;
    tiles.c = tiles.addend = matrix_from(tiles.c, p->patch, 0);
    tiles.a = &ones;
    tiles.a_step = 0;
    tiles.rows = 1;
    simd_best()->multiply(&tiles);
}

static void sum_share(float *sums, const thin_plan *p, int64_t share, word *scratch)
{
    word *const run_room = scratch + p->row_size, *const band = run_room + p->run_size;
    memset(sums, 0, sums_size(p) * sizeof *sums);
    memset(scratch, 0, p->row_size * WORD_SIZE);
    const int64_t first = p->lines * share / p->shares, end = p->lines * (share + 1) / p->shares;
    for (int64_t line = first; line < end; line++) {
        const int64_t sample = line / p->g.height * p->together, y = line % p->g.height;
        const int64_t top = y * p->down.stride;
        const int64_t kept = line == first || y == 0 ? 0 : larger(p->down.size - p->down.stride, 0);
        for (int64_t row = top + kept; row < top + p->down.size; row++)
            add_row(band, scratch, p, sample, row);
        for (int64_t x = 0; x < p->g.width; x += p->run)
            add_run(sums, p, band + (x * p->across.stride * p->down.size + top) * p->x.channels,
                    samples_from(&p->g, sample, y, x), sample, smaller(p->run, p->g.width - x),
                    run_room);
    }
}

static void write_gradients(float *of_weight, float *of_bias, const thin_plan *p, const float *sums)
{
    for (int64_t x = 0; x < p->across.size; x++)
        for (int64_t y = 0; y < p->down.size; y++)
            for (int64_t c = 0; c < p->x.channels; c++)
                for (int64_t out = 0; out < p->g.channels; out++)
                    of_weight[out * p->patch + (c * p->down.size + y) * p->across.size + x] =
                        *sums++;
    if (of_bias)
        memcpy(of_bias, sums, p->g.channels * sizeof *sums);
}

/* Products want rows of whole vectors. */
static bool supports(const kernel *job)
{
    const thin_plan p = plan_of(job, 1);
    return product_suits(job->inputs) && job->as.image.groups == 1 && p.down.dilation == 1 &&
           p.across.dilation == 1 && p.x.channels <= MOST_CHANNELS &&
           p.g.channels % CPU_LINE_WORDS == 0 && sums_size(&p) <= MOST_SUMS &&
           p.g.width >= SHORTEST_LINE && p.g.width * p.patch * p.g.channels >= LEAST_WORK;
}

static dnnl_status_t workspace_size(size_t *out, const device *cpu, const kernel *job)
{
    const thin_plan p = plan_of(job, cpu->threads);
    *out = (size_t)(p.shares * sums_size(&p)) * sizeof(float);
    return dnnl_success;
}

static int64_t scratch(const device *cpu, const kernel *job)
{
    const thin_plan p = plan_of(job, cpu->threads);
    return p.row_size + p.run_size + p.band_size;
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    thin_plan p = plan_of(job, cpu->threads);
    float *const sums = cpu_address(cpu, &job->workspace);
    p.x.elements = cpu_address(cpu, &job->inputs[GRADIENT_SOURCE]);
    p.g.elements = cpu_address(cpu, job->inputs);
#pragma omp parallel for schedule(static) num_threads(cpu->threads) if (p.shares > 1)
    for (int64_t share = 0; share < p.shares; share++)
        sum_share(sums + share * sums_size(&p), &p, share, (word *)cpu_scratch(cpu));
    cpu_add_parts(sums, sums + sums_size(&p), p.shares - 1, sums_size(&p));
    write_gradients(cpu_address(cpu, job->outputs), cpu_address(cpu, &job->outputs[1]), &p, sums);
    return dnnl_success;
}

const cpu_task cpu_thin = {
    .supports = supports, .workspace_size = workspace_size, .run = run, .scratch = scratch};
