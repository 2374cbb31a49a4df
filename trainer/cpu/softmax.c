/* Softmax and cross-entropy on the CPU, a row at a time. */
#include "cpu/rows.h"
#include "maths/loss.h"

CPU_VECTOR_KERNEL(cpu_softmax)
{
    const int64_t width = tensor_columns(job->inputs);
    float *staging = cpu_scratch(cpu);
    for (int64_t row = first; row < end; row++) {
        cpu_span from = cpu_row(cpu, job->inputs, row), to = cpu_row(cpu, job->outputs, row);
        const float *x = cpu_load(staging, &from), largest = row_max(x, width);
        float *y = cpu_place(staging + width, &to), sum = row_exponentials(y, x, largest, width);
        if (job->as.logarithm) {
            float excess = logf(sum);
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                y[i] = (x[i] - largest) - excess;
        } else {
            row_scale(y, y, 1 / sum, width);
        }
        cpu_store(&to, y);
    }
}

CPU_VECTOR_KERNEL(cpu_softmax_gradient)
{
    const int64_t width = tensor_columns(job->inputs);
    const bool logarithm = job->as.logarithm;
    float *staging = cpu_scratch(cpu);
    for (int64_t row = first; row < end; row++) {
        cpu_span from[] = {cpu_row(cpu, &job->inputs[0], row), cpu_row(cpu, &job->inputs[1], row)};
        cpu_span to = cpu_row(cpu, job->outputs, row);
        const float *g = cpu_load(staging, &from[0]), *y = cpu_load(staging + width, &from[1]);
        float *dx = cpu_place(staging, &to);
        float sum = logarithm ? row_sum(g, width) : row_dot(g, y, width);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            dx[i] = logarithm ? g[i] - exponential(y[i]) * sum : y[i] * (g[i] - sum);
        cpu_store(&to, dx);
    }
}

enum { LOGITS, LABELS, CLASS_WEIGHTS, LOG_SUMS, UPSTREAM };

static loss_target target_of(const device *cpu, const kernel *job, int64_t row)
{
    const int32_t *labels = cpu_address(cpu, &job->inputs[LABELS]);
    return loss_target_of(labels[row], tensor_columns(job->inputs), job->as.labels.ignored_index,
                          job->as.labels.smoothing, cpu_address(cpu, &job->inputs[CLASS_WEIGHTS]));
}

/* A vocabulary's row overflows the first cache, so it is taken in chunks. Asks for the next. */
MATHS_FUNCTION cpu_span chunk_of(const device *cpu, const tensor *of, int64_t row, int64_t first)
{
    const int64_t classes = tensor_columns(of);
    cpu_span span = cpu_span_of(cpu, of, row * classes + first, smaller(CHUNK, classes - first));
    cpu_prefetch(&span, CHUNK * element_size(of->type));
    return span;
}

/* Adds a chunk to the `sum` of e^(logit - `largest`). */
CPU_VECTOR_LOOP static void add_exponentials(float *sum, float *largest, float *staging,
                                             const cpu_span *chunk)
{
    const float *x = cpu_load(staging, chunk), most = row_max(x, chunk->count);
    if (most > *largest) {
        *sum *= exponential(*largest - most);
        *largest = most;
    }
    /* Later chunks may have the only logits that are not masked. */
    *sum += row_exponentials(staging, x, *largest == -INFINITY ? 0 : *largest, chunk->count);
}

CPU_VECTOR_KERNEL(cpu_softmax_loss)
{
    const float *weights = cpu_address(cpu, &job->inputs[CLASS_WEIGHTS]);
    float *losses = cpu_address(cpu, &job->outputs[0]), *staging = cpu_scratch(cpu);
    float *log_sums = cpu_address(cpu, &job->outputs[1]);
    float *row_weights = cpu_address(cpu, &job->outputs[2]);
    const int64_t classes = tensor_columns(job->inputs);
    for (int64_t row = first; row < end; row++) {
        const loss_target wanted = target_of(cpu, job, row);
        float sum = 0, largest = -INFINITY;
        for (int64_t start = 0; start < classes; start += CHUNK) {
            const cpu_span chunk = chunk_of(cpu, job->inputs, row, start);
            add_exponentials(&sum, &largest, staging, &chunk);
        }
        const float excess = logf(sum);
        cpu_span from = cpu_span_of(cpu, job->inputs, row * classes + wanted.label, 1);
        float loss = wanted.sharp * ((largest - *cpu_load(staging, &from)) + excess), others = 0;
        if (wanted.spread != 0) {
            from = cpu_row(cpu, job->inputs, row);
            const float *x = cpu_load(staging, &from);
            FOLD(others, FOLD_SUM, classes, (weights ? weights[i] : 1) * (largest - x[i] + excess));
        }
        losses[row] = wanted.ignored ? 0 : loss + wanted.spread * others;
        log_sums[row] = largest + excess;
        row_weights[row] = wanted.weight;
    }
}

CPU_VECTOR_KERNEL(cpu_softmax_loss_gradient)
{
    const float *weights = cpu_address(cpu, &job->inputs[CLASS_WEIGHTS]);
    const float *log_sums = cpu_address(cpu, &job->inputs[LOG_SUMS]);
    const float *upstream = cpu_address(cpu, &job->inputs[UPSTREAM]);
    const bool each_row = shape_count(&job->inputs[UPSTREAM].shape) > 1;
    const int64_t classes = tensor_columns(job->inputs);
    const float all_weights = weights ? row_sum(weights, classes) : (float)classes;
    float *staging = cpu_scratch(cpu);
    for (int64_t row = first; row < end; row++) {
        const loss_target wanted = target_of(cpu, job, row);
        const float log_sum = log_sums[row], g = wanted.ignored ? 0 : upstream[each_row * row];
        const float pull = g * (wanted.sharp + wanted.spread * all_weights);
        for (int64_t start = 0; start < classes; start += CHUNK) {
            const cpu_span from = chunk_of(cpu, job->inputs, row, start);
            const cpu_span to = chunk_of(cpu, job->outputs, row, start);
            const float *x = cpu_load(staging, &from);
            float *slopes = cpu_place(staging, &to);
#pragma omp simd
            for (int64_t i = 0; i < to.count; i++)
                slopes[i] = pull * exponential(x[i] - log_sum);
            for (int64_t i = 0; wanted.spread != 0 && i < to.count; i++)
                slopes[i] -= g * wanted.spread * (weights ? weights[start + i] : 1);
            if (wanted.label >= start && wanted.label < start + to.count)
                slopes[wanted.label - start] -= g * wanted.sharp;
            cpu_store(&to, slopes);
        }
    }
}
