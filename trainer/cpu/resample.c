/* Average pooling, interpolation and their gradients. For each axis, a table made beforehand says
 * which run of positions each output sums, and with what weights. A gradient has the transposed
 * tables and the same loop, so no two threads write to one element. */
#include "cpu/image.h"

#include <stdlib.h>

typedef struct {
    int first, end;
    float *weights;
} taps;

typedef struct {
    taps *of[IMAGE_AXES]; /* for each output position */
    float *weights[IMAGE_AXES];
} tables;

/* `all` starts zeroed. Returns the number of weights. */
static size_t find_runs(taps *all, const resample_axis *axis, bool transposed)
{
    size_t count = 0;
    for (int result = 0; result < axis->results; result++) {
        resample_span span = resample_inputs(axis, result);
        count += (size_t)(span.end - span.first);
        if (!transposed)
            all[result] = (taps){span.first, span.end};
        for (int input = span.first; transposed && input < span.end; input++)
            all[input] = (taps){all[input].end ? all[input].first : result, result + 1};
    }
    return count;
}

static bool make_table(taps **all, float **weights, const resample_axis *axis, bool transposed)
{
    int outputs = transposed ? axis->inputs : axis->results;
    *all = calloc((size_t)outputs, sizeof **all);
    if (!*all)
        return false;
    float *next = *weights = calloc(find_runs(*all, axis, transposed) + 1, sizeof **weights);
    for (int output = 0; next && output < outputs; output++) {
        taps *each = &(*all)[output];
        each->weights = next;
        for (int i = each->first; i < each->end; i++)
            *next++ = resample_weight(axis, transposed ? i : output, transposed ? output : i);
    }
    return *weights != NULL;
}

static dnnl_status_t prepare(void **state, const device *cpu, const kernel *job)
{
    (void)cpu;
    tables *made = *state = calloc(1, sizeof *made);
    for (int axis = 0; axis < IMAGE_AXES; axis++)
        if (!made || !make_table(&made->of[axis], &made->weights[axis],
                                 &job->as.image.resample[axis], job->kind != KERNEL_RESAMPLE))
            return dnnl_out_of_memory;
    return dnnl_success;
}

static void release(void *state)
{
    tables *made = state;
    for (int axis = 0; made && axis < IMAGE_AXES; axis++) {
        free(made->of[axis]);
        free(made->weights[axis]);
    }
    free(made);
}

IMAGE_INLINE void sum_strip(float *sums, cpu_image in, int64_t sample, taps rows, taps columns,
                            int64_t first, int64_t count)
{
    for (int y = rows.first; y < rows.end; y++) {
        for (int x = columns.first; x < columns.end; x++) {
            float weight = rows.weights[y - rows.first] * columns.weights[x - columns.first];
            int64_t at = pixel_at(&in, sample, y, x) + first;
#pragma omp simd
            for (int64_t c = 0; c < count; c++)
                sums[c] += weight * load_element(in.elements, at + c, in.half);
        }
    }
}

CPU_VECTOR_LOOP static void run_row(const tables *made, const cpu_image *in, const cpu_image *out,
                                    int64_t sample, int64_t y)
{
    for (int64_t x = 0; x < out->width; x++) {
        for (int64_t first = 0; first < in->channels; first += CHANNEL_STRIP) {
            int64_t count = smaller(CHANNEL_STRIP, in->channels - first);
            float sums[CHANNEL_STRIP] = {0};
            sum_strip(sums, *in, sample, made->of[0][y], made->of[1][x], first, count);
            store_strip(out, pixel_at(out, sample, y, x) + first, sums, count);
        }
    }
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    const cpu_image in = cpu_image_of(cpu, job->inputs), out = cpu_image_of(cpu, job->outputs);
    int64_t elements = shape_count(&job->inputs[0].shape) + shape_count(&job->outputs[0].shape);
#pragma omp parallel for schedule(static) if (worth_threads(elements))
    for (int64_t row = 0; row < out.batch * out.height; row++)
        run_row(state, &in, &out, row / out.height, row % out.height);
    return dnnl_success;
}

const cpu_task cpu_resample = {.prepare = prepare, .run = run, .release = release};
