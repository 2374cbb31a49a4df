/* Ties a data set's arrays to a model's inputs, and moves batches to the device. */
#include "run/feed.h"

#include "graph/op.h"
#include "import/import.h"

#include <assert.h>
#include <stdlib.h>

static bool is_read(const graph *model, int input)
{
    for (int i = input + 1; i < model->count; i++)
        for (int n = 0; n < model->nodes[i].input_count; n++)
            if (model->nodes[i].inputs[n] == input)
                return true;
    return false;
}

/* Bytes travel as they are, a quarter of their final size, if the device can widen them. */
static element element_for(const data_array *array, const graph *model)
{
    if (model->nodes[graph_find(model, array->name)].holds_indices)
        return ELEMENT_INDEX;
    return array->type == CELL_BYTE && array->scaling_count == 1 ? ELEMENT_BYTE : ELEMENT_FLOAT;
}

/* A loss tells probabilities from class numbers by their shapes, which only a forward pass knows.
 * Gives such a pass, or NULL if no array of floats is in doubt. */
static ckpt_status rehearse(program **out, const feed *source, const graph *model, ckpt_error *err)
{
    const data_array *first = source->data.arrays, *end = first + source->data.array_count;
    bool doubt = false;
    for (const data_array *array = first; array < end; array++)
        doubt |=
            array->used && array->type == CELL_FLOAT && element_for(array, model) == ELEMENT_INDEX;
    program *code = *out = doubt ? program_new(model) : NULL;
    if (!code)
        return doubt ? fail_memory(err) : CKPT_OK;
    code->rehearsal = true;
    for (int i = 0; i < model->count; i++)
        if (model->nodes[i].kind != NODE_OP && model->nodes[i].kind != NODE_INPUT)
            code->nodes[i].value = program_tensor(code, ELEMENT_FLOAT, model->nodes[i].shape);
    for (const data_array *array = first; array < end; array++) {
        if (!array->used)
            continue;
        element type = element_for(array, model) == ELEMENT_INDEX ? ELEMENT_INDEX : ELEMENT_FLOAT;
        code->nodes[graph_find(model, array->name)].value =
            program_tensor(code, type, shape_of_batch(&array->sample, source->rows[0]));
    }
    program_forward(code, &(ckpt_error){0}); /* the real pass reports any mistake */
    return CKPT_OK;
}

/* An exported graph takes other steps for one sample. */
static int64_t fewest_rows(const graph *model)
{
    for (int i = 0; i < model->count; i++)
        if (model->nodes[i].kind == NODE_OP && model->nodes[i].op->needs_batch)
            return 2;
    return model->imported ? 2 : 1;
}

/* A last batch that is not split may be the larger part. */
static int64_t largest_part(const feed *source)
{
    const int64_t first = batch_part(&source->layout, source->rows[0]).count;
    const int64_t last = batch_part(&source->layout, source->rows[1]).count;
    return first > last ? first : last;
}

ckpt_status feed_open(feed *source, const graph *model, ckpt_error *err)
{
    dataset *data = &source->data;
    source->model = model;
    for (int i = 0; i < model->count; i++)
        if (model->nodes[i].kind == NODE_INPUT && is_read(model, i))
            TRY(dataset_use(data, model->nodes[i].name, err));
    TRY(dataset_load(data, err));
    import_drop_short_batch(model, data);
    source->rows[0] = dataset_rows(data, 0);
    source->rows[1] = dataset_rows(data, dataset_batches(data) - 1);
    source->size_count = source->rows[0] == source->rows[1] ? 1 : 2;

    batch_layout *plan = &source->layout;
    *plan = (batch_layout){
        .set = data,
        .rows = source->rows[0],
        .rank = team_rank(source->team),
        .ranks = team_size(source->team),
        .fewest_rows = fewest_rows(model),
    };
    plan->columns = calloc(data->array_count, sizeof *plan->columns);
    if (!plan->columns)
        return fail_memory(err);
    program *trial;
    TRY(rehearse(&trial, source, model, err));
    for (size_t i = 0; i < data->array_count; i++) {
        const data_array *array = &data->arrays[i];
        if (!array->used)
            continue;
        tensor sent = {.type = element_for(array, model),
                       .shape = shape_of_batch(&array->sample, largest_part(source))};
        if (trial && array->type == CELL_FLOAT &&
            trial->nodes[graph_find(model, array->name)].holds_chances)
            sent.type = ELEMENT_FLOAT;
        plan->columns[plan->column_count++] = (batch_column){array, sent.type, plan->size};
        plan->size += align_up(tensor_size(&sent), TENSOR_ALIGNMENT);
    }
    if (trial)
        program_free(trial);
    return CKPT_OK;
}

static tensor bind_input(program *code, const batch_column *column, int64_t rows)
{
    const data_array *array = column->array;
    tensor sent = program_tensor(code, column->type, shape_of_batch(&array->sample, rows));
    program_expose(code, &sent);
    kernel widen = {.kind = KERNEL_WIDEN,
                    .inputs = {sent},
                    .scale = array->scaling->scale,
                    .shift = array->scaling->shift};
    code->nodes[graph_find(code->graph, array->name)].value =
        column->type == ELEMENT_BYTE ? program_compute(code, widen, sent.shape) : sent;
    return sent;
}

ckpt_status feed_model(const graph **out, const feed *source, int64_t rows, ckpt_error *err)
{
    return import_for_batch(out, source->model, &source->data,
                            batch_part(&source->layout, rows).count, rows, err);
}

static ckpt_status add_probe(program *code, int which, const feed *source, ckpt_error *err)
{
    const batch_layout *plan = &source->layout;
    const graph *model = code->graph;
    TRY(import_resize(&model, source->model, &source->data, code->share.whole_rows + which, err));
    program *probe = code->share.probes[which] = program_new(model);
    if (!probe)
        return fail_memory(err);
    probe->training = code->training;
    probe->compute = code->compute;
    probe->random_key = code->random_key;
    for (int i = 0; i < code->graph->count; i++)
        probe->nodes[i].value = code->nodes[i].value;
    for (size_t i = 0; i < plan->column_count; i++) {
        bind_input(probe, &plan->columns[i], code->share.whole_rows + which);
        code->nodes[graph_find(code->graph, plan->columns[i].array->name)].spread =
            (node_spread){.known = true, .follows_rows = true, .repeats = 1};
    }
    return CKPT_OK;
}

ckpt_status feed_bind(feed *source, program *code, int64_t rows, ckpt_error *err)
{
    const batch_layout *plan = &source->layout;
    const row_range part = batch_part(plan, rows);
    code->share.first = part.first;
    code->share.rows = part.count;
    code->share.whole_rows = rows;
    for (int i = 0; part.count < rows && i < SHARE_PROBES; i++)
        TRY(add_probe(code, i, source, err));
    feed_binding *all = array_grow(source->bindings, source->binding_count, sizeof *all);
    if (!all)
        return fail_memory(err);
    source->bindings = all;
    tensor *inputs = calloc(source->layout.column_count, sizeof *inputs);
    if (!inputs)
        return fail_memory(err);
    all[source->binding_count++] = (feed_binding){code, inputs};
    for (size_t i = 0; i < source->layout.column_count; i++)
        inputs[i] = bind_input(code, &plan->columns[i], part.count);
    return CKPT_OK;
}

/* Programs for different losses may accept different indices. Most accept the same. */
static ckpt_status check_indices(const feed *source, const data_array *array, ckpt_error *err)
{
    index_range checked = {0};
    for (size_t i = 0; i < source->binding_count; i++) {
        const program *code = source->bindings[i].program;
        const lowered *input = &code->nodes[graph_find(code->graph, array->name)];
        index_range range = {input->index_limit, input->ignores_index, input->ignored_index};
        if (!range.limit || (range.limit == checked.limit && range.ignores == checked.ignores &&
                             range.ignored == checked.ignored))
            continue;
        TRY(dataset_check_indices(&source->data, array, &range, err));
        checked = range;
    }
    return checked.limit ? CKPT_OK : dataset_check_indices(&source->data, array, &checked, err);
}

ckpt_status feed_start(feed *source, ckpt_error *err)
{
    for (size_t i = 0; i < source->layout.column_count; i++)
        if (source->layout.columns[i].type == ELEMENT_INDEX)
            TRY(check_indices(source, source->layout.columns[i].array, err));
    return prefetcher_open(&source->ahead, &source->layout, err);
}

void feed_close(feed *source)
{
    prefetcher_close(source->ahead);
    for (size_t i = 0; i < source->binding_count; i++)
        free(source->bindings[i].inputs);
    free(source->bindings);
    free(source->layout.columns);
    dataset_free(&source->data);
}

ckpt_status feed_fetch(int64_t *rows, feed *source, int64_t batch, ckpt_error *err)
{
    *rows = dataset_rows(&source->data, batch);
    return team_agree(source->team, prefetcher_take(&source->block, source->ahead, batch, err),
                      err);
}

ckpt_status feed_send(const feed *source, machine *on, const program *code, ckpt_error *err)
{
    size_t found = 0;
    while (found < source->binding_count && source->bindings[found].program != code)
        found++;
    assert(found < source->binding_count);
    for (size_t i = 0; i < source->layout.column_count; i++)
        TRY(machine_write(on, code, &source->bindings[found].inputs[i],
                          source->block + source->layout.columns[i].offset, err));
    return CKPT_OK;
}
