/* Every metric. */
#include "metrics/scorer.h"

#define EVERY_METRIC(X) X(accuracy) X(perplexity) X(psnr) X(iou)

#define DECLARE(name) extern const metric_type metric_##name;
#define LIST(name) &metric_##name,
EVERY_METRIC(DECLARE)
const metric_type *const all_metrics[] = {EVERY_METRIC(LIST) NULL};

_Static_assert(COUNT_OF(all_metrics) <= MAX_SCORES, "a run may ask for all of them, and the loss");
