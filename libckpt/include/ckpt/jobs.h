/* Jobs on whole checkpoints: comparing, converting, editing and averaging. */
#ifndef CKPT_PUBLIC_JOBS_H
#define CKPT_PUBLIC_JOBS_H

#include <ckpt/edit.h>
#include <ckpt/tensor.h>

CKPT_BEGIN_API

CKPT_END_API
#endif
