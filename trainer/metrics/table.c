/* Every metric. */
#include "metrics/metric.h"

extern const metric_type metric_accuracy, metric_perplexity, metric_psnr, metric_iou;

const metric_type *const all_metrics[] = {&metric_accuracy, &metric_perplexity, &metric_psnr,
                                          &metric_iou, NULL};
