/* Validation metrics. They see only the host's copies of a batch and keep their sums on the host,
 * and each says what it is when there is nothing to count. */
#ifndef TRAINER_METRICS_METRIC_H
#define TRAINER_METRICS_METRIC_H

#include "backend/tensor.h"
#include "base/settings.h"

enum { METRIC_INPUTS = 3 };

/* One batch of a layer or an input, row-major. */
typedef struct {
    shape shape;
    bool indices;  /* whole numbers, of which those that a loss ignores have become -1 */
    float *values; /* NULL until a batch has run */
} operand;

typedef struct {
    double sum, count;
} tally;

typedef struct predictor predictor;
typedef struct metric metric;

typedef struct {
    const char *name;
    const char *expects; /* its inputs, in words */
    int input_count;
    bool lower_is_better;
    const setting *settings; /* may be NULL */
    bool (*accepts)(const operand *inputs);
    /* May overwrite the values. */
    void (*add)(tally *total, const operand *inputs, const settings *values);
    double (*result)(const tally *total);
    /* Optional: writes what the model made of the current batch, for people to look at. */
    ckpt_status (*show)(predictor *out, const metric *each, ckpt_error *err);
} metric_type;

struct metric {
    const metric_type *type;
    settings settings;
    int nodes[METRIC_INPUTS];
    operand inputs[METRIC_INPUTS];
    tally total;
};

/* Ends with NULL. */
extern const metric_type *const all_metrics[];

static inline double tally_mean(const tally *total, double if_empty)
{
    return total->count > 0 ? total->sum / total->count : if_empty;
}

#endif
