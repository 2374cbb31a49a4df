/* The share of samples whose largest logit is at their label. As in torch.argmax, the first wins.
 */
#include "metrics/metric.h"

enum { LOGITS, LABELS };

static bool accepts(const tensor inputs[METRIC_INPUTS])
{
    return inputs[LOGITS].type == ELEMENT_FLOAT && inputs[LABELS].type == ELEMENT_INDEX &&
           tensor_rows(&inputs[LOGITS]) == shape_count(&inputs[LABELS].shape);
}

static void add(tally *total, const tensor inputs[METRIC_INPUTS], void *const values[METRIC_INPUTS])
{
    const float *row = values[LOGITS];
    const int32_t *labels = values[LABELS];
    int64_t rows = tensor_rows(&inputs[LOGITS]), classes = tensor_columns(&inputs[LOGITS]);
    for (int64_t i = 0; i < rows; i++, row += classes) {
        int64_t best = 0;
        for (int64_t c = 1; c < classes; c++)
            best = row[c] > row[best] ? c : best;
        total->sum += best == labels[i];
    }
    total->count += (double)rows;
}

static double result(const tally *total)
{
    return total->count > 0 ? total->sum / total->count : 0;
}

const metric_type metric_accuracy = {"accuracy", "logits and their labels", accepts, add, result};
