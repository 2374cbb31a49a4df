/* The places of the attention kernels' inputs. The gradient's outputs follow the first three. */
#ifndef TRAINER_BACKEND_ATTENTION_H
#define TRAINER_BACKEND_ATTENTION_H

enum { QUERIES, KEYS, VALUES, MASK, RANDOM_KEY, MIXED, LOG_SUMS, UPSTREAM };

#endif
