/* The exponential of the mean cross-entropy over all tokens that are not ignored, whatever weights
 * or smoothing the loss has. Without tokens it is 1. */
#include "maths/random.h"
#include "metrics/predictor.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LOGITS, TARGETS };
enum { PROMPT_SHARE = 4 }; /* a sample goes on from the first quarter of a window */

static int64_t vocabulary(const operand *inputs)
{
    return tensor_columns(&(tensor){.shape = inputs[LOGITS].shape});
}

static bool accepts(const operand *inputs)
{
    return !inputs[LOGITS].indices && inputs[TARGETS].indices &&
           shape_count(&inputs[LOGITS].shape) ==
               shape_count(&inputs[TARGETS].shape) * vocabulary(inputs);
}

static int64_t likeliest(const float *logits, int64_t count)
{
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

static double log_sum_exp(const float *logits, int64_t count, float temperature)
{
    float largest = logits[likeliest(logits, count)];
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += expf((logits[i] - largest) / temperature);
    return (double)largest / temperature + log(sum);
}

static void add(tally *total, const operand *inputs, const settings *values)
{
    (void)values;
    int64_t width = vocabulary(inputs);
    for (int64_t i = 0, count = shape_count(&inputs[TARGETS].shape); i < count; i++) {
        const float *logits = inputs[LOGITS].values + i * width;
        int64_t target = (int64_t)inputs[TARGETS].values[i];
        if (target < 0)
            continue;
        total->sum += target < width ? log_sum_exp(logits, width, 1) - logits[target] : INFINITY;
        total->count++;
    }
}

static double result(const tally *total)
{
    return exp(tally_mean(total, 0));
}

static int32_t draw_token(const float *logits, int64_t count, float temperature, double chance)
{
    double all = temperature > 0 ? log_sum_exp(logits, count, temperature) : 0;
    for (int64_t i = 0; temperature > 0 && i < count; i++) {
        chance -= exp((double)logits[i] / temperature - all);
        if (chance < 0)
            return (int32_t)i;
    }
    return (int32_t)likeliest(logits, count);
}

/* Each run of the model adds a token to every row. What lies beyond is blanked, so that not even a
 * model that looks ahead can copy it. */
static ckpt_status continue_rows(int32_t *tokens, predictor *out, const metric *each, int input,
                                 int64_t length, ckpt_error *err)
{
    const lowered *known = &out->program->nodes[input];
    int64_t width = vocabulary(each->inputs), prompt = (length + PROMPT_SHARE - 1) / PROMPT_SHARE;
    int64_t choices = known->index_limit && known->index_limit < width ? known->index_limit : width;
    TRY(machine_read(tokens, out->scorer->machine, out->program, &known->value, err));
    for (int64_t i = 0; i < out->rows * length; i++)
        tokens[i] = i % length < prompt ? tokens[i] : 0;
    for (int64_t at = prompt; at < length; at++) {
        TRY(scorer_run_with(out->scorer, out->program, &known->value, tokens, err));
        for (int64_t row = 0; row < out->rows; row++) {
            uint64_t key = random_key(out->scorer->seed, RANDOM_SAMPLING, out->first + row);
            const float *logits = each->inputs[LOGITS].values + (row * length + at - 1) * width;
            tokens[row * length + at] = draw_token(logits, choices, out->options.temperature,
                                                   random_uniform(key, (uint64_t)at));
        }
    }
    return CKPT_OK;
}

static ckpt_status write_sample(predictor *out, int64_t row, const int32_t *tokens, int64_t length,
                                bool bytes, ckpt_error *err)
{
    FILE *file;
    TRY(predictor_create(&file, out, row, "sample.txt", err));
    for (int64_t i = 0; i < length; i++) {
        if (bytes)
            fputc(tokens[i], file);
        else
            fprintf(file, "%" PRId32 "%c", tokens[i], i + 1 < length ? ' ' : '\n');
    }
    return predictor_finish(out, file, err);
}

/* The model's tokens: the first column of indices that has one for each row of logits. */
static const data_array *find_prompts(const predictor *out, const metric *each)
{
    const batch_layout *plan = &out->scorer->source.layout;
    const graph *model = out->program->graph;
    int targets = each->nodes[TARGETS];
    while (model->nodes[targets].kind == NODE_OP && model->nodes[targets].input_count)
        targets = model->nodes[targets].inputs[0];
    for (size_t i = 0; i < plan->column_count; i++) {
        const data_array *array = plan->columns[i].array;
        if (plan->columns[i].type == ELEMENT_INDEX && graph_find(model, array->name) != targets &&
            shape_count(&array->sample) * out->rows == shape_count(&each->inputs[TARGETS].shape))
            return array;
    }
    return NULL;
}

static ckpt_status show(predictor *out, const metric *each, ckpt_error *err)
{
    const data_array *prompts = find_prompts(out, each);
    if (!out->shown || !prompts)
        return CKPT_OK;
    int64_t length = shape_count(&prompts->sample);
    int32_t *tokens = calloc((size_t)(out->rows * length), sizeof *tokens);
    if (!tokens)
        return fail_memory(err);
    int input = graph_find(out->program->graph, prompts->name);
    bool bytes = prompts->type == CELL_BYTE && vocabulary(each->inputs) <= UINT8_MAX + 1;
    ckpt_status status = continue_rows(tokens, out, each, input, length, err);
    for (int64_t row = 0; status == CKPT_OK && row < out->shown; row++)
        status = write_sample(out, row, tokens + row * length, length, bytes, err);
    free(tokens);
    TRY(status);
    return scorer_run_with(out->scorer, out->program, NULL, NULL, err);
}

const metric_type metric_perplexity = {
    .name = "perplexity",
    .expects = "logits, with the vocabulary last, and the targets that the loss reads",
    .input_count = 2,
    .lower_is_better = true,
    .accepts = accepts,
    .add = add,
    .result = result,
    .show = show,
};
