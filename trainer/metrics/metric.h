/* Validation metrics. They see only the host's copies of a batch, and keep their sums on the host.
 */
#ifndef TRAINER_METRICS_METRIC_H
#define TRAINER_METRICS_METRIC_H

#include "backend/backend.h"

enum { METRIC_INPUTS = 2 }; /* a prediction and its target */

typedef struct {
    double sum, count;
} tally;

typedef struct {
    const char *name;
    const char *expects; /* its inputs, in words */
    bool (*accepts)(const tensor inputs[METRIC_INPUTS]);
    void (*add)(tally *total, const tensor inputs[METRIC_INPUTS],
                void *const values[METRIC_INPUTS]);
    /* Must be defined for an empty tally too. */
    double (*result)(const tally *total);
} metric_type;

/* Ends with NULL. */
extern const metric_type *const all_metrics[];

#endif
