/* 3x3 convolutions of stride 1, and both their gradients, by Winograd's F(4x4, 3x3): a
 * quarter of the direct method's multiplications. It needs AVX-512. Images may be bf16, but the
 * arithmetic is always fp32.
 *
 * Each 4x4 tile of the result comes from a 6x6 tile of the input. Tiles and filters are transformed
 * to 36 points, and at each point the convolution is one small matrix product. A thread takes a
 * block of tiles through all three stages while it is in the cache. */
#include "cpu/image.h"

#if defined(__x86_64__)
#include "cpu/winograd_transform.h"

#include <omp.h>

enum {
    BLOCK = 32,            /* tiles */
    SUMS = 16,             /* vectors that a product keeps in registers */
    MIN_INPUTS = 12,       /* channels */
    MAX_FILTERS = 1 << 15, /* input by output channels; more would not stay in the cache */
};
enum { CACHE_LINE = 64, MAX_RANGES = 4 };

/* A matrix for each point. Each lies in panels of LANES columns, so that a row of a panel is one
 * vector. Points are a vector further apart than they need be, or they would share cache sets. */
typedef struct {
    vector *at;
    int64_t rows, point;
} matrices;

typedef struct {
    kernel_kind kind;
    cpu_image input, output; /* of the filter's gradient: x, and g */
    int64_t top, left;       /* padding */
    int64_t across, per_sample, tiles, blocks;
    const void *addend, *result;
    const float *bias;
    float slope;
    /* The workspace, in vectors: the filters, then each thread's share. */
    int64_t filters_size, share_size, shares;
    vector *workspace;
} plan;

typedef struct {
    int64_t sample, y, x;
} corner;

static int64_t matrices_size(int64_t rows, int64_t columns)
{
    return POINTS * (divide_up(rows, LANES) * LANES * divide_up(columns, LANES) + 1);
}

static matrices take_matrices(vector **from, int64_t rows, int64_t columns)
{
    matrices taken = {*from, divide_up(rows, LANES) * LANES, matrices_size(rows, columns) / POINTS};
    *from += POINTS * taken.point;
    return taken;
}

static corner corner_of(const plan *p, int64_t tile)
{
    int64_t within = tile % p->per_sample;
    return (corner){tile / p->per_sample, within / p->across * TILE, within % p->across * TILE};
}

/* The lanes that hold channels, of the vector that starts at channel `first`. The rest are zeros.
 */
WIDE_INLINE __mmask16 lanes_from(const cpu_image *of, int64_t first)
{
    return (__mmask16)((1u << smaller(LANES, of->channels - first)) - 1);
}

WIDE_INLINE vector load(const void *elements, int64_t at, __mmask16 lanes, bool half)
{
    if (!half)
        return _mm512_maskz_loadu_ps(lanes, (const float *)elements + at);
    __m256i narrow = _mm256_maskz_loadu_epi16(lanes, (const uint16_t *)elements + at);
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(narrow), 16));
}

WIDE_INLINE void store(void *elements, int64_t at, __mmask16 lanes, bool half, vector value)
{
    if (!half) {
        _mm512_mask_storeu_ps((float *)elements + at, lanes, value);
        return;
    }
    /* bf16_from_float, on all lanes. */
    typedef uint32_t words __attribute__((vector_size(sizeof(vector))));
    words bits = (words)value, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    __m512i result = _mm512_mask_set1_epi32(
        (__m512i)rounded, _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q), bf16_from_float(NAN));
    _mm256_mask_storeu_epi16((uint16_t *)elements + at, lanes, _mm512_cvtepi32_epi16(result));
}

static square points_of(const matrices *all, int64_t row, int64_t panel)
{
    return (square){all->at + panel * all->rows + row, SPAN * all->point, all->point};
}

/* ---- The stages ------------------------------------------------------------------------------ */

/* Transforms the `side` by `side` pixels at a corner. Those outside the image are zeros. */
WIDE_INLINE void read_tile(matrices to, int64_t row, cpu_image from, corner at, map which,
                           bool half)
{
    const int side = which == INPUT_TO_POINTS ? SPAN : TILE;
    const bool inside =
        at.y >= 0 && at.x >= 0 && at.y + side <= from.height && at.x + side <= from.width;
    for (int64_t panel = 0; panel * LANES < from.channels; panel++) {
        const __mmask16 lanes = lanes_from(&from, panel * LANES);
        const int64_t first = pixel_at(&from, at.sample, at.y, at.x) + panel * LANES;
        vector pixels[POINTS];
        if (inside) {
            FOR_EACH (i, side * side)
                pixels[i] = load(from.elements, first + pixel_at(&from, 0, i / side, i % side),
                                 lanes, half);
            transform(points_of(&to, row, panel), (square){pixels, side, 1}, which);
            continue;
        }
        FOR_EACH (i, side * side) {
            bool real = (uint64_t)(at.y + i / side) < (uint64_t)from.height &&
                        (uint64_t)(at.x + i % side) < (uint64_t)from.width;
            int64_t pixel = first + pixel_at(&from, 0, i / side, i % side);
            pixels[i] = real ? load(from.elements, pixel, lanes, half) : _mm512_setzero_ps();
        }
        transform(points_of(&to, row, panel), (square){pixels, side, 1}, which);
    }
}

/* Transforms a block of the input's tiles, or of the output's. Rows past the last tile get zeros.
 */
WIDE static void read_block(const matrices *to, const plan *p, int64_t block, bool of_input)
{
    for (int64_t row = 0; row < BLOCK; row++) {
        corner at = corner_of(p, block * BLOCK + row);
        if (at.sample >= p->input.batch)
            at.y = -SPAN;
        corner padded = {at.sample, at.y - p->top, at.x - p->left};
        if (of_input && p->input.half)
            read_tile(*to, row, p->input, padded, INPUT_TO_POINTS, true);
        else if (of_input)
            read_tile(*to, row, p->input, padded, INPUT_TO_POINTS, false);
        else if (p->input.half)
            read_tile(*to, row, p->output, at, TILE_TO_POINTS, true);
        else
            read_tile(*to, row, p->output, at, TILE_TO_POINTS, false);
    }
}

WIDE_INLINE void write_pixel(const plan *p, int64_t at, __mmask16 lanes, vector value)
{
    const vector zero = _mm512_setzero_ps(), slope = _mm512_set1_ps(p->slope);
    const bool half = p->output.half;
    if (p->addend)
        value += load(p->addend, at, lanes, half);
    __mmask16 off = p->result
                        ? _mm512_cmp_ps_mask(load(p->result, at, lanes, half), zero, _CMP_LE_OQ)
                        : _mm512_cmp_ps_mask(value, zero, _CMP_LT_OQ);
    store(p->output.elements, at, lanes, half, _mm512_mask_mul_ps(value, off, value, slope));
}

WIDE static void write_block(const plan *shared, const matrices *from, int64_t block)
{
    const plan p = *shared; /* a copy cannot be changed by the stores, so it stays in registers */
    for (int64_t row = 0; row < smaller(BLOCK, p.tiles - block * BLOCK); row++) {
        corner at = corner_of(&p, block * BLOCK + row);
        int64_t height = smaller(TILE, p.output.height - at.y);
        int64_t width = smaller(TILE, p.output.width - at.x);
        for (int64_t c = 0; c < p.output.channels; c += LANES) {
            vector tile[TILE * TILE];
            __mmask16 lanes = lanes_from(&p.output, c);
            vector bias = p.bias ? load(p.bias, c, lanes, false) : _mm512_setzero_ps();
            transform((square){tile, TILE, 1}, points_of(from, row, c / LANES), POINTS_TO_TILE);
            for (int64_t y = 0; y < height; y++)
                for (int64_t x = 0; x < width; x++)
                    write_pixel(&p, pixel_at(&p.output, at.sample, at.y + y, at.x + x) + c, lanes,
                                tile[y * TILE + x] + bias);
        }
    }
}

/* SUMS / `panels` rows by `panels` panels of out = a b, or of out += aᵀ b. `a` has BLOCK rows. */
WIDE_INLINE void multiply_part(vector *out, int64_t out_rows, const float *a, const vector *b,
                               int64_t depth, int panels, bool transposed)
{
    vector sums[SUMS];
    FOR_EACH (i, SUMS)
        sums[i] = transposed ? out[i % panels * out_rows + i / panels] : _mm512_setzero_ps();
    for (int64_t first = 0; first < depth; first += LANES) {
        const float *from = a + first * (transposed ? LANES : BLOCK);
        for (int64_t d = 0; d < LANES; d++) {
            FOR_EACH (i, SUMS)
                sums[i] = add_times(
                    sums[i], from[transposed ? d * LANES + i / panels : i / panels * LANES + d],
                    b[i % panels * depth + first + d]);
        }
    }
    FOR_EACH (i, SUMS)
        out[i % panels * out_rows + i / panels] = sums[i];
}

/* Memory that the next stages will touch. Tiles walk it in an order that the processor does not
 * foresee, so the products, which need no memory themselves, fetch it bit by bit. */
typedef struct {
    struct {
        const char *at;
        int64_t size;
    } ranges[MAX_RANGES];
    int count;
} forecast;

/* Adds the rows that a block of tiles covers in `elements`, which may be NULL. */
static void foresee(forecast *all, const plan *p, const cpu_image *like, const void *elements,
                    int64_t block)
{
    /* A block that is a small part of a wide row would fetch much more than it uses. */
    if (!elements || block >= p->blocks || p->across > BLOCK)
        return;
    corner first = corner_of(p, block * BLOCK);
    corner last = corner_of(p, smaller((block + 1) * BLOCK, p->tiles) - 1);
    int64_t bytes = like->half ? 2 : 4;
    int64_t start = pixel_at(like, first.sample, smaller(first.y, like->height), 0) * bytes;
    int64_t end = pixel_at(like, last.sample, smaller(last.y + TILE + 1, like->height), 0) * bytes;
    all->ranges[all->count].at = (const char *)elements + start;
    all->ranges[all->count++].size = end - start;
}

WIDE_INLINE void multiply_by(matrices out, matrices a, matrices b, const forecast *next, int panels,
                             bool transposed)
{
    const int64_t width = (b.point - 1) / b.rows, parts = POINTS * width * out.rows / SUMS;
    int64_t part = 0, steps[MAX_RANGES] = {0};
    for (int i = 0; i < next->count; i++)
        steps[i] = divide_up(next->ranges[i].size, parts * CACHE_LINE) * CACHE_LINE;
    for (int64_t point = 0; point < POINTS; point++) {
        const float *left = (const float *)(a.at + point * a.point);
        for (int64_t panel = 0; panel < width; panel += panels) {
            for (int64_t row = 0; row < out.rows; row += SUMS / panels, part++) {
                for (int i = 0; i < next->count; i++) {
                    int64_t end = smaller((part + 1) * steps[i], next->ranges[i].size);
                    for (int64_t at = part * steps[i]; at < end; at += CACHE_LINE)
                        _mm_prefetch(next->ranges[i].at + at, _MM_HINT_T1);
                }
                int64_t start =
                    transposed ? row / LANES * LANES * BLOCK + row % LANES : row * LANES;
                multiply_part(out.at + point * out.point + panel * out.rows + row, out.rows,
                              left + start, b.at + point * b.point + panel * b.rows, b.rows, panels,
                              transposed);
            }
        }
    }
}

WIDE_INLINE void multiply(matrices out, matrices a, matrices b, const forecast *next,
                          bool transposed)
{
    int64_t width = (b.point - 1) / b.rows;
    if (width % 4 == 0)
        multiply_by(out, a, b, next, 4, transposed);
    else if (width % 2 == 0)
        multiply_by(out, a, b, next, 2, transposed);
    else
        multiply_by(out, a, b, next, 1, transposed);
}

/* Where the weight joins an input channel to an output channel. The input's gradient uses each
 * filter in the other direction, and turned half a circle. */
static int64_t weight_at(const plan *p, int64_t input, int64_t output, int tap)
{
    if (p->kind == KERNEL_TRANSPOSED_CONVOLUTION)
        return (input * p->output.channels + output + 1) * TAPS * TAPS - 1 - tap;
    return (output * p->input.channels + input) * TAPS * TAPS + tap;
}

/* ---- A thread's work ------------------------------------------------------------------------- */

typedef struct {
    matrices filters, inputs, outputs;
} share;

/* For the filter's gradient, each thread sums into filters of its own. */
static share share_of(const plan *p, int64_t index)
{
    vector *shared = p->workspace, *own = shared + p->filters_size + index * p->share_size;
    share s;
    s.inputs = take_matrices(&own, BLOCK, p->input.channels);
    s.outputs = take_matrices(&own, BLOCK, p->output.channels);
    s.filters =
        take_matrices(p->filters_size ? &shared : &own, p->input.channels, p->output.channels);
    return s;
}

WIDE static void read_filters(const plan *p, const float *weight, int64_t input)
{
    const share s = share_of(p, 0);
    for (int64_t c = 0; c < p->output.channels; c += LANES) {
        vector taps[TAPS * TAPS] = {0};
        for (int tap = 0; input < p->input.channels && tap < TAPS * TAPS; tap++)
            for (int lane = 0; lane < smaller(LANES, p->output.channels - c); lane++)
                taps[tap][lane] = weight[weight_at(p, input, c + lane, tap)];
        transform(points_of(&s.filters, input, c / LANES), (square){taps, TAPS, 1}, TAPS_TO_POINTS);
    }
}

WIDE static void write_filters(float *gradient, const plan *p, int64_t input)
{
    for (int64_t c = 0; c < p->output.channels; c += LANES) {
        vector taps[TAPS * TAPS], sums[TAPS * TAPS] = {0};
        for (int64_t i = 0; i < p->shares; i++) {
            const share s = share_of(p, i);
            transform((square){taps, TAPS, 1}, points_of(&s.filters, input, c / LANES),
                      POINTS_TO_TAPS);
            for (int tap = 0; tap < TAPS * TAPS; tap++)
                sums[tap] += taps[tap];
        }
        for (int tap = 0; tap < TAPS * TAPS; tap++)
            for (int lane = 0; lane < smaller(LANES, p->output.channels - c); lane++)
                gradient[weight_at(p, input, c + lane, tap)] = sums[tap][lane];
    }
}

WIDE static void convolve_share(const plan *p, int64_t index)
{
    const share s = share_of(p, index);
    for (int64_t i = p->blocks * index / p->shares; i < p->blocks * (index + 1) / p->shares; i++) {
        read_block(&s.inputs, p, i, true);
        forecast next = {0};
        foresee(&next, p, &p->output, p->output.elements, i);
        foresee(&next, p, &p->output, p->addend, i);
        foresee(&next, p, &p->output, p->result, i);
        foresee(&next, p, &p->input, p->input.elements, i + 1);
        multiply(s.outputs, s.inputs, s.filters, &next, false);
        write_block(p, &s.outputs, i);
    }
}

WIDE static void correlate_share(const plan *p, int64_t index)
{
    const share s = share_of(p, index);
    memset(s.filters.at, 0, POINTS * s.filters.point * sizeof(vector));
    for (int64_t i = p->blocks * index / p->shares; i < p->blocks * (index + 1) / p->shares; i++) {
        read_block(&s.inputs, p, i, true);
        read_block(&s.outputs, p, i, false);
        forecast next = {0};
        foresee(&next, p, &p->input, p->input.elements, i + 1);
        foresee(&next, p, &p->output, p->output.elements, i + 1);
        multiply(s.filters, s.inputs, s.outputs, &next, true);
    }
}

/* The bias' gradient, for one panel of channels. */
WIDE static void sum_pixels(float *sums, const cpu_image *of, int64_t first)
{
    vector total = _mm512_setzero_ps();
    for (int64_t row = 0; row < of->batch * of->height; row++) {
        vector sum = _mm512_setzero_ps();
        for (int64_t x = 0; x < of->width; x++)
            sum += load(of->elements, pixel_at(of, 0, row, x) + first, lanes_from(of, first),
                        of->half);
        total += sum;
    }
    store(sums, first, lanes_from(of, first), false, total);
}

/* ---- The kernel ------------------------------------------------------------------------------ */

static plan plan_of(const kernel *job)
{
    const bool of_filter = job->kind == KERNEL_FILTER_GRADIENT;
    const bool of_input = job->kind == KERNEL_TRANSPOSED_CONVOLUTION;
    const window_axis *window = job->as.image.window;
    plan p = {
        .kind = job->kind,
        .input = image_shaped_as(&job->inputs[of_filter ? GRADIENT_SOURCE : IMAGE_INPUT]),
        .output = image_shaped_as(of_filter ? job->inputs : job->outputs),
        .top = of_input ? TAPS - 1 - window[0].padding : window[0].padding,
        .left = of_input ? TAPS - 1 - window[1].padding : window[1].padding,
        .slope = image_slope(&job->as.image),
    };
    p.across = divide_up(p.output.width, TILE);
    p.per_sample = p.across * divide_up(p.output.height, TILE);
    p.tiles = p.per_sample * p.output.batch;
    p.blocks = divide_up(p.tiles, BLOCK);
    p.share_size = matrices_size(BLOCK, p.input.channels) + matrices_size(BLOCK, p.output.channels);
    *(of_filter ? &p.share_size : &p.filters_size) +=
        matrices_size(p.input.channels, p.output.channels);
    return p;
}

static bool has_isa(dnnl_cpu_isa_t wanted)
{
    return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

static bool supports(const kernel *job)
{
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        window_axis w = job->as.image.window[axis];
        if (w.size != TAPS || w.stride != 1 || w.dilation != 1 || w.padding >= TAPS)
            return false;
    }
    plan p = plan_of(job);
    int64_t pixels = p.output.batch * p.output.height * p.output.width;
    /* Matrix units multiply bf16 directly much faster than this can. */
    if (!has_isa(dnnl_cpu_isa_avx512_core) ||
        (p.input.half && has_isa(dnnl_cpu_isa_avx512_core_amx)))
        return false;
    /* Vectors, tiles and blocks that are mostly empty would waste what the method saves. */
    return job->as.image.groups == 1 && p.input.channels >= MIN_INPUTS &&
           p.input.channels * p.output.channels <= MAX_FILTERS &&
           2 * pixels >= p.blocks * BLOCK * TILE * TILE;
}

static dnnl_status_t workspace_size(size_t *out, const device *cpu, const kernel *job)
{
    (void)cpu;
    plan p = plan_of(job);
    *out =
        (p.filters_size + smaller(omp_get_max_threads(), p.blocks) * p.share_size) * sizeof(vector);
    return dnnl_success;
}

static void run_filter_gradient(plan *p, const device *cpu, const kernel *job)
{
    float *of_weight = cpu_address(cpu, job->outputs),
          *of_bias = cpu_address(cpu, &job->outputs[1]);
    p->input.elements = cpu_address(cpu, &job->inputs[GRADIENT_SOURCE]);
    p->output.elements = cpu_address(cpu, job->inputs);
#pragma omp parallel
    {
#pragma omp for schedule(static)
        for (int64_t i = 0; i < p->shares; i++)
            correlate_share(p, i);
#pragma omp for schedule(static) nowait
        for (int64_t c = 0; c < p->input.channels; c++)
            write_filters(of_weight, p, c);
#pragma omp for schedule(static) nowait
        for (int64_t c = 0; c < (of_bias ? p->output.channels : 0); c += LANES)
            sum_pixels(of_bias, &p->output, c);
    }
}

static void run_convolution(plan *p, const device *cpu, const kernel *job)
{
    const float *weight = cpu_address(cpu, &job->inputs[IMAGE_WEIGHT]);
    p->input.elements = cpu_address(cpu, job->inputs);
    p->output.elements = cpu_address(cpu, job->outputs);
    p->addend = cpu_address(cpu, &job->inputs[IMAGE_ADDEND]);
    p->bias = cpu_address(cpu, &job->inputs[IMAGE_BIAS]);
    p->result = cpu_address(cpu, &job->inputs[GRADIENT_RESULT]);
#pragma omp parallel
    {
#pragma omp for schedule(static)
        for (int64_t c = 0; c < divide_up(p->input.channels, LANES) * LANES; c++)
            read_filters(p, weight, c);
#pragma omp for schedule(static) nowait
        for (int64_t i = 0; i < p->shares; i++)
            convolve_share(p, i);
    }
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    plan p = plan_of(job);
    p.workspace = cpu_address(cpu, &job->workspace);
    p.shares =
        ((int64_t)(tensor_size(&job->workspace) / sizeof(vector)) - p.filters_size) / p.share_size;
    (job->kind == KERNEL_FILTER_GRADIENT ? run_filter_gradient : run_convolution)(&p, cpu, job);
    return dnnl_success;
}

const cpu_task cpu_winograd = {.supports = supports, .workspace_size = workspace_size, .run = run};

#else
const cpu_task cpu_winograd = {0};
#endif
