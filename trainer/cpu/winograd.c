/* 3x3 convolutions of stride 1, and both their gradients, by Winograd's F(4x4, 3x3): a
 * quarter of the direct method's multiplications. It needs AVX-512. Images may be bf16, but the
 * arithmetic is always fp32.
 *
 * Each 4x4 tile of the result comes from a 6x6 tile of the input. Tiles and filters are transformed
 * to 36 points, and at each point the convolution is one small matrix product. A thread takes a
 * block of tiles through all three stages while it is in the cache. */
#include "cpu/image.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <omp.h>

#define WIDE __attribute__((target("avx512f,avx512bw,avx512vl")))
#define WIDE_INLINE WIDE IMAGE_INLINE
/* Unrolled, so that arrays of vectors can live in registers. */
#define FOR_EACH(i, count) _Pragma("GCC unroll 36") for (int i = 0; i < (count); i++)

typedef __m512 vector;

enum { LANES = 16, TAPS = 3, TILE = 4, SPAN = 6, POINTS = SPAN * SPAN };
enum {
    BLOCK = 32,            /* tiles */
    SUMS = 16,             /* vectors that a product keeps in registers */
    MIN_INPUTS = 12,       /* channels */
    MAX_FILTERS = 1 << 15, /* input by output channels; more would not stay in the cache */
};

/* The points are 0, ±P, ±Q and infinity. These round a few times less than the usual 1 and 2. */
#define P 0.625f
#define Q 1.5f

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

/* ---- Transforms of one row or column --------------------------------------------------------- */

typedef enum {
    INPUT_TO_POINTS,
    POINTS_TO_TILE,
    TILE_TO_POINTS,
    TAPS_TO_POINTS,
    POINTS_TO_TAPS
} map;

#define AT_ZERO (1 / (P * P * Q * Q))
#define AT_P (1 / (2 * P * P * (P * P - Q * Q)))
#define AT_Q (1 / (2 * Q * Q * (Q * Q - P * P)))

WIDE_INLINE vector add_times(vector sum, float factor, vector x)
{
    return _mm512_fmadd_ps(_mm512_set1_ps(factor), x, sum);
}

WIDE_INLINE void input_to_points(vector *out, const vector *in)
{
    vector even_p = add_times(in[4], -Q * Q, in[2]), odd_p = add_times(in[3], -Q * Q, in[1]);
    vector even_q = add_times(in[4], -P * P, in[2]), odd_q = add_times(in[3], -P * P, in[1]);
    out[0] = add_times(even_p, -P * P, add_times(in[2], -Q * Q, in[0]));
    out[1] = add_times(even_p, P, odd_p);
    out[2] = add_times(even_p, -P, odd_p);
    out[3] = add_times(even_q, Q, odd_q);
    out[4] = add_times(even_q, -Q, odd_q);
    out[5] = add_times(add_times(in[5], -Q * Q, in[3]), -P * P, odd_p);
}

/* The values at the points of a polynomial with `count` coefficients. */
WIDE_INLINE void evaluate(vector *out, const vector *in, int count)
{
    vector even_p = add_times(in[0], P * P, in[2]), even_q = add_times(in[0], Q * Q, in[2]);
    vector odd_p = count == TILE ? add_times(in[1], P * P, in[3]) : in[1];
    vector odd_q = count == TILE ? add_times(in[1], Q * Q, in[3]) : in[1];
    out[0] = in[0];
    out[1] = add_times(even_p, P, odd_p);
    out[2] = add_times(even_p, -P, odd_p);
    out[3] = add_times(even_q, Q, odd_q);
    out[4] = add_times(even_q, -Q, odd_q);
    out[5] = in[count - 1];
}

/* The transpose of `evaluate`. */
WIDE_INLINE void collect(vector *out, const vector *in, int count)
{
    vector even_p = in[1] + in[2], odd_p = in[1] - in[2];
    vector even_q = in[3] + in[4], odd_q = in[3] - in[4];
    out[0] = in[0] + even_p + even_q;
    out[1] = add_times(odd_p * P, Q, odd_q);
    out[2] = add_times(even_p * (P * P), Q * Q, even_q);
    out[3] = add_times(odd_p * (P * P * P), Q * Q * Q, odd_q);
    out[count - 1] += in[5];
}

/* Lagrange's denominators, which go with the filters. */
WIDE_INLINE void weigh(vector *line)
{
    static const float factors[SPAN] = {AT_ZERO, AT_P, AT_P, AT_Q, AT_Q, 1};
    FOR_EACH (i, SPAN)
        line[i] *= factors[i];
}

WIDE_INLINE void transform_line(vector *out, vector *in, map which)
{
    if (which == POINTS_TO_TAPS)
        weigh(in);
    if (which == INPUT_TO_POINTS)
        input_to_points(out, in);
    else if (which == POINTS_TO_TILE || which == POINTS_TO_TAPS)
        collect(out, in, which == POINTS_TO_TILE ? TILE : TAPS);
    else
        evaluate(out, in, which == TILE_TO_POINTS ? TILE : TAPS);
    if (which == TAPS_TO_POINTS)
        weigh(out);
}

/* A square of vectors in memory. */
typedef struct {
    vector *at;
    int64_t down, across;
} square;

/* Transforms the columns of a square, then its rows. */
WIDE_INLINE void transform(square to, square from, map which)
{
    const int before = which == TILE_TO_POINTS ? TILE : which == TAPS_TO_POINTS ? TAPS : SPAN;
    const int after = which == POINTS_TO_TILE ? TILE : which == POINTS_TO_TAPS ? TAPS : SPAN;
    vector half[SPAN][SPAN], in[SPAN], out[SPAN];
    FOR_EACH (x, before) {
        FOR_EACH (y, before)
            in[y] = from.at[y * from.down + x * from.across];
        transform_line(out, in, which);
        FOR_EACH (y, after)
            half[y][x] = out[y];
    }
    FOR_EACH (y, after) {
        transform_line(out, half[y], which);
        FOR_EACH (x, after)
            to.at[y * to.down + x * to.across] = out[x];
    }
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

WIDE_INLINE void multiply_by(matrices out, matrices a, matrices b, int panels, bool transposed)
{
    for (int64_t point = 0; point < POINTS; point++) {
        const float *left = (const float *)(a.at + point * a.point);
        for (int64_t panel = 0; panel < (b.point - 1) / b.rows; panel += panels) {
            for (int64_t row = 0; row < out.rows; row += SUMS / panels) {
                int64_t start =
                    transposed ? row / LANES * LANES * BLOCK + row % LANES : row * LANES;
                multiply_part(out.at + point * out.point + panel * out.rows + row, out.rows,
                              left + start, b.at + point * b.point + panel * b.rows, b.rows, panels,
                              transposed);
            }
        }
    }
}

WIDE_INLINE void multiply(matrices out, matrices a, matrices b, bool transposed)
{
    int64_t panels = (b.point - 1) / b.rows;
    if (panels % 4 == 0)
        multiply_by(out, a, b, 4, transposed);
    else if (panels % 2 == 0)
        multiply_by(out, a, b, 2, transposed);
    else
        multiply_by(out, a, b, 1, transposed);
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
        multiply(s.outputs, s.inputs, s.filters, false);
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
        multiply(s.filters, s.inputs, s.outputs, true);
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
