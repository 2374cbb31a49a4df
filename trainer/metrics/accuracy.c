/* The share of labels at which the logit is largest. As in torch.argmax, the first of equals wins.
 * A single logit says 1 if it is positive. Without labels, the accuracy is 0. */
#include "metrics/predictor.h"

enum { LOGITS, LABELS };

static int64_t count_classes(const operand *inputs)
{
    return shape_count(&inputs[LOGITS].shape) / shape_count(&inputs[LABELS].shape);
}

/* Classes come last for sequences, and second for images as in PyTorch. */
static int class_dimension(const operand *inputs)
{
    const shape *of = &inputs[LOGITS].shape;
    return of->rank == 3 && of->sizes[2] == count_classes(inputs) ? 2 : 1;
}

static bool accepts(const operand *inputs)
{
    const shape *of = &inputs[LOGITS].shape;
    int64_t classes = count_classes(inputs);
    return !inputs[LOGITS].indices &&
           classes * shape_count(&inputs[LABELS].shape) == shape_count(of) &&
           (classes == 1 || (of->rank > 1 && of->sizes[class_dimension(inputs)] == classes));
}

static int64_t choose(const operand *inputs, int64_t position)
{
    int64_t classes = count_classes(inputs);
    if (classes == 1)
        return inputs[LOGITS].values[position] > 0;
    int64_t step = tensor_stride(&(tensor){.shape = inputs[LOGITS].shape}, class_dimension(inputs));
    const float *logits =
        inputs[LOGITS].values + position / step * step * classes + position % step;
    int64_t best = 0;
    for (int64_t c = 1; c < classes; c++)
        best = logits[c * step] > logits[best * step] ? c : best;
    return best;
}

static void add(tally *total, const operand *inputs, const settings *values)
{
    (void)values;
    const float *labels = inputs[LABELS].values;
    for (int64_t i = 0, count = shape_count(&inputs[LABELS].shape); i < count; i++) {
        total->sum += (float)choose(inputs, i) == roundf(labels[i]);
        total->count += labels[i] >= 0;
    }
}

static double result(const tally *total)
{
    return tally_mean(total, 0);
}

static ckpt_status show(predictor *out, const metric *each, ckpt_error *err)
{
    const operand *labels = &each->inputs[LABELS];
    int64_t width = shape_count(&labels->shape) / out->rows;
    for (int64_t row = 0; row < (width == 1 ? out->rows : out->shown); row++) {
        cJSON *line = predictor_line(out, row);
        cJSON *chosen = width > 1 ? cJSON_AddArrayToObject(line, "predicted") : NULL;
        for (int64_t i = row * width; chosen && i < (row + 1) * width; i++)
            cJSON_AddItemToArray(chosen, cJSON_CreateNumber((double)choose(each->inputs, i)));
        if (width == 1) {
            int64_t best = choose(each->inputs, row);
            cJSON_AddNumberToObject(line, "label", labels->values[row]);
            cJSON_AddNumberToObject(line, "predicted", (double)best);
            if (predictor_class_name(out, best))
                cJSON_AddStringToObject(line, "class", predictor_class_name(out, best));
        }
        TRY(predictor_write_line(out, "classes.jsonl", line, err));
    }
    return CKPT_OK;
}

const metric_type metric_accuracy = {
    .name = "accuracy",
    .expects = "logits and their labels",
    .input_count = 2,
    .accepts = accepts,
    .add = add,
    .result = result,
    .show = show,
};
