/* Every metric. */
#include "metrics/metric.h"

extern const metric_type metric_accuracy;

const metric_type *const all_metrics[] = {&metric_accuracy, NULL};
