/* Ties a data set's arrays to a model's inputs, and moves batches to the device. */
#include "run/feed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64, PREFETCH_ROWS = 4 };

/* Values travel as bytes, a quarter of their final size, and the device widens them. */
static tensor bind_input(program *code, const data_array *array, int64_t rows)
{
    int input = graph_find(code->graph, array->name);
    bool indices = code->graph->nodes[input].holds_indices;
    shape batch = array->shape;
    batch.sizes[0] = rows;
    tensor sent = program_tensor(code, indices ? ELEMENT_INDEX : ELEMENT_BYTE, batch);
    program_expose(code, &sent);
    kernel widen = {
        .kind = KERNEL_WIDEN, .inputs = {sent}, .scale = array->scale, .shift = array->shift};
    code->nodes[input].value = indices ? sent : program_compute(code, widen, batch);
    return sent;
}

static ckpt_status add_variant(feed *source, machine *on, const weights *model, int64_t rows,
                               ckpt_error *err)
{
    feed_variant *variant = &source->variants[source->variant_count++];
    variant->rows = rows;
    variant->inputs = calloc(source->data.array_count, sizeof *variant->inputs);
    if (!variant->inputs)
        return fail_memory(err);
    TRY(machine_add_program(&variant->program, on, model->graph, err));
    weights_bind(model, variant->program);
    for (size_t i = 0; i < source->data.array_count; i++)
        variant->inputs[i] = bind_input(variant->program, &source->data.arrays[i], rows);
    return program_forward(variant->program, err);
}

/* Kernels trust their indices, so all are checked here, before any step. */
static ckpt_status check_indices(const data_array *array, const program *code, ckpt_error *err)
{
    int64_t limit = code->nodes[graph_find(code->graph, array->name)].index_limit;
    for (int64_t i = 0, count = limit ? shape_count(&array->shape) : 0; i < count; i++)
        if (array->bytes[i] >= limit)
            return ckpt_fail(err, CKPT_MISMATCH,
                             "%s: sample %" PRId64 " has label %d but the model has %" PRId64
                             " classes; widen its last layer or mend the labels",
                             array->path, i / (int64_t)array_row_size(array), array->bytes[i],
                             limit);
    return CKPT_OK;
}

ckpt_status feed_open(feed *out, machine *on, const weights *model, const char *config,
                      ckpt_error *err)
{
    const dataset *data = &out->data;
    TRY(dataset_load(&out->data, err));
    int64_t rows = data->samples < data->batch_size ? data->samples : data->batch_size;
    int64_t rest = data->samples % rows;
    if (add_variant(out, on, model, rows, err) != CKPT_OK ||
        (rest && add_variant(out, on, model, rest, err) != CKPT_OK))
        return fail_within(err, "%s", config);
    size_t largest = 1;
    for (size_t i = 0; i < data->array_count; i++) {
        TRY(check_indices(&data->arrays[i], out->variants[0].program, err));
        size_t size = tensor_size(&out->variants[0].inputs[i]);
        largest = size > largest ? size : largest;
    }
    out->samples = calloc((size_t)rows, sizeof *out->samples);
    out->staging = malloc(largest);
    return out->samples && out->staging ? CKPT_OK : fail_memory(err);
}

void feed_close(feed *source)
{
    for (size_t i = 0; i < source->variant_count; i++)
        free(source->variants[i].inputs);
    free(source->samples);
    free(source->staging);
    dataset_free(&source->data);
}

static void gather(feed *source, const data_array *array, element type, int64_t rows)
{
    size_t size = array_row_size(array);
    for (int64_t i = 0; i < rows; i++) {
        /* Shuffled rows are far apart, and each would otherwise wait for main memory. */
        for (size_t at = 0; i + PREFETCH_ROWS < rows && at < size; at += CACHE_LINE)
            __builtin_prefetch(array->bytes + source->samples[i + PREFETCH_ROWS] * size + at);
        const uint8_t *row = array->bytes + source->samples[i] * size;
        if (type == ELEMENT_BYTE)
            memcpy((uint8_t *)source->staging + i * size, row, size);
        else
            for (size_t at = 0; at < size; at++)
                ((int32_t *)source->staging)[i * size + at] = row[at];
    }
}

ckpt_status feed_run(batch_result *out, feed *source, machine *on, int64_t batch, ckpt_error *err)
{
    out->rows = dataset_select(source->samples, &source->data, batch);
    const feed_variant *variant = &source->variants[out->rows != source->variants[0].rows];
    const program *code = out->program = variant->program;
    for (size_t i = 0; i < source->data.array_count; i++) {
        gather(source, &source->data.arrays[i], variant->inputs[i].type, out->rows);
        TRY(machine_write(on, code, &variant->inputs[i], source->staging, err));
    }
    TRY(machine_run(on, code, err));
    return machine_read(&out->loss, on, code, &code->nodes[code->graph->loss].value, err);
}
