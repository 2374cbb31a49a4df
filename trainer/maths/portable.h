/* Lets one definition of per-element maths compile for the host and for a CUDA device. */
#ifndef TRAINER_MATHS_PORTABLE_H
#define TRAINER_MATHS_PORTABLE_H

#ifdef __CUDACC__
#define MATHS_FUNCTION __host__ __device__ static inline
#else
#define MATHS_FUNCTION __attribute__((always_inline)) static inline
#endif

#endif
