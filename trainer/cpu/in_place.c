/* Which of the CPU's kernels can work in place. Each of them reads an element of those inputs for
 * the last time before it writes the one in its place, and does both on one thread. */
#include "cpu/cpu.h"

unsigned cpu_may_overwrite(const kernel *job, int output)
{
    enum { FIRST = 1 << 0, SECOND = 1 << 1 };
    /* A norm's gated gradient waits in its first output, unless it is an output itself. */
    const bool keeps_gated = job->outputs[GRADIENT_GATED].type;
    if (job->kind == KERNEL_IMAGE_NORM_GRADIENT && keeps_gated && output == GRADIENT_GATED)
        return FIRST | SECOND;
    if (output != 0)
        return 0;
    switch (job->kind) {
    case KERNEL_DROPOUT:
    case KERNEL_ROW_NORM_GRADIENT:
    case KERNEL_SOFTMAX_LOSS_GRADIENT:
        return FIRST;
    case KERNEL_POINTWISE:
    case KERNEL_IMAGE_NORM:
        return FIRST | SECOND;
    case KERNEL_IMAGE_NORM_GRADIENT:
        return keeps_gated ? 1 << GRADIENT_SOURCE : FIRST | SECOND;
    case KERNEL_CONVOLUTION:
    case KERNEL_TRANSPOSED_CONVOLUTION:
    case KERNEL_CONVOLUTION_GRADIENTS:
        return 1 << IMAGE_ADDEND;
    default:
        return 0;
    }
}
