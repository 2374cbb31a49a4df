/* The sources of samples, by the keys that name them in a config. */
#ifndef TRAINER_DATA_TABLE_H
#define TRAINER_DATA_TABLE_H

#include "data/dataset.h"

#define EVERY_SOURCE(X) X(file) X(files) X(folder) X(pairs) X(cifar10) X(text) X(synthetic)

#define DECLARE_SOURCE(key) extern const data_source source_##key;
EVERY_SOURCE(DECLARE_SOURCE)

#define SOURCE_KEY(key) #key,
/* A list of their keys, and then of others. */
#define SOURCE_KEYS_AND(...) KEYS(EVERY_SOURCE(SOURCE_KEY) __VA_ARGS__)

#endif
