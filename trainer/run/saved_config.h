/* The config that a checkpoint carries. */
#ifndef TRAINER_RUN_SAVED_CONFIG_H
#define TRAINER_RUN_SAVED_CONFIG_H

#include "config/config.h"

/* Reads it from a file, or from the newest save of a run that opens. The caller deletes `*out`. */
ckpt_status config_from_checkpoint(cJSON **out, const char *path, ckpt_error *err);

#endif
