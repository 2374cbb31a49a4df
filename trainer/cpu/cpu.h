/* The CPU backend's table, and what its files share. */
#ifndef TRAINER_CPU_CPU_H
#define TRAINER_CPU_CPU_H

#include "backend/backend.h"
#include "maths/random.h"

#include <dnnl.h>

extern const backend cpu_backend;

struct device {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    char *block;
    int threads;
    const peers *team; /* NULL in a process that trains alone */
    /* A thread keeps to its own part in every kernel, so that part stays in its core's cache. */
    char *scratch;
    size_t scratch_size; /* of one part */
};

static inline void *cpu_address(const device *cpu, const tensor *of)
{
    return of->type == ELEMENT_NONE ? NULL : cpu->block + of->offset;
}

static inline bool is_half(const tensor *of)
{
    return of->type == ELEMENT_BF16;
}

/* Whether a pass over so many elements saves more than waking threads costs. */
static inline bool worth_threads(int64_t elements)
{
    return elements >= 1 << 15;
}

enum { CPU_LINE_WORDS = 16 }; /* floats in a line of the cache */

/* For sharing work among threads: roughly the cycles that it takes to fetch a byte, and what is
 * added if another core wrote it. They are constants, so that no result depends on timing. */
#define CPU_NEAR_BYTE 0.04
#define CPU_FAR_BYTE 0.3

/* The key of a kernel's random numbers in this step. */
static inline uint64_t cpu_stream(const device *cpu, const tensor *key, const random_settings *of)
{
    return random_bits(*(const uint64_t *)cpu_address(cpu, key), of->stream);
}

/* ---- Our own loops --------------------------------------------------------------------------- */

/* Compiles a function for each vector width and picks one when the program starts. The compiler
 * neither reorders sums nor fuses multiplies unasked, so all widths give the same bits. For Clang
 * before 19, the function must be static, and its name unique among those so marked. */
#ifdef VECTOR_CLONES
#define CPU_VECTOR_LOOP __attribute__((target_clones(VECTOR_CLONES)))
#else
#define CPU_VECTOR_LOOP
#endif

/* Does units `first` to `end` - 1 of a kernel. Units are independent, so the result does not depend
 * on how threads share them. */
typedef void cpu_loop(const device *cpu, const kernel *job, int64_t first, int64_t end);

/* Heads the body of a cpu_loop that is compiled for each width, and that other files call. Clang
 * needs static clones for that, and Clang 14 loses their arguments if they are declared ahead. */
#define CPU_LOOP_HEAD(name)                                                                        \
    void name(const device *cpu, const kernel *job, int64_t first, int64_t end)
#ifdef __clang__
#define CPU_VECTOR_KERNEL(name)                                                                    \
    __attribute__((always_inline)) static inline cpu_loop name##_body;                             \
    CPU_VECTOR_LOOP static CPU_LOOP_HEAD(name##_clones)                                            \
    {                                                                                              \
        name##_body(cpu, job, first, end);                                                         \
    }                                                                                              \
    CPU_LOOP_HEAD(name)                                                                            \
    {                                                                                              \
        name##_clones(cpu, job, first, end);                                                       \
    }                                                                                              \
    static inline CPU_LOOP_HEAD(name##_body)
#else
#define CPU_VECTOR_KERNEL(name) CPU_VECTOR_LOOP CPU_LOOP_HEAD(name)
#endif

/* Units are elements of the output. */
cpu_loop cpu_fill, cpu_widen, cpu_arange, cpu_random, cpu_dropout, cpu_pointwise, cpu_reduce;
cpu_loop cpu_update, cpu_row_lengths;
/* Units are rows. */
cpu_loop cpu_gather_rows, cpu_scatter_rows, cpu_row_norm, cpu_row_norm_gradient;
cpu_loop cpu_softmax, cpu_softmax_gradient, cpu_softmax_loss, cpu_softmax_loss_gradient;
/* Units are heads. */
cpu_loop cpu_attention; /* also does its gradient */
/* Units are the lines of the output's samples. */
cpu_loop cpu_max_pool; /* likewise */

/* The calling thread's own part of the scratch. A task must start at most `threads` threads. */
float *cpu_scratch(const device *cpu);
int64_t cpu_attention_scratch(const kernel *job);
/* For the backend's `may_overwrite`. */
unsigned cpu_may_overwrite(const kernel *job, int output);

/* Adds `count` arrays of `size` floats, which follow each other, to `total`. Starts threads. */
void cpu_add_parts(float *total, const float *parts, int64_t count, int64_t size);

/* A kernel that keeps state of its own, or shares its work among threads itself. Only `run` is
 * required. `release` is called on whatever `prepare` left, even after a failure. */
typedef struct {
    bool (*supports)(const kernel *job);
    dnnl_status_t (*workspace_size)(size_t *out, const device *cpu, const kernel *job);
    dnnl_status_t (*prepare)(void **state, const device *cpu, const kernel *job);
    dnnl_status_t (*run)(void *state, const device *cpu, const kernel *job);
    void (*release)(void *state);
    int64_t (*scratch)(const device *cpu, const kernel *job); /* the floats for each thread */
} cpu_task;

extern const cpu_task cpu_judge, cpu_collective, cpu_linear, cpu_tall_sum;

/* ---- oneDNN's primitives --------------------------------------------------------------------- */

enum { MAX_PRIMITIVE_ARGUMENTS = MAX_KERNEL_INPUTS + MAX_KERNEL_OUTPUTS + 1 };

typedef struct {
    dnnl_primitive_t handle;
    dnnl_exec_arg_t arguments[MAX_PRIMITIVE_ARGUMENTS];
    int argument_count;
} cpu_primitive;

/* How a kind of kernel maps to a primitive. */
typedef struct {
    bool (*supports)(const kernel *job);
    dnnl_status_t (*describe)(dnnl_primitive_desc_t *out, const device *cpu, const kernel *job);
    int inputs[MAX_KERNEL_INPUTS], outputs[MAX_KERNEL_OUTPUTS]; /* each operand's DNNL_ARG */
} cpu_mapping;

extern const cpu_mapping cpu_matmul;

dnnl_status_t cpu_primitive_workspace(size_t *out, const device *cpu, const cpu_mapping *mapping,
                                      const kernel *job);
/* `out` starts zeroed, and must be destroyed even after a failure. */
dnnl_status_t cpu_primitive_create(cpu_primitive *out, const device *cpu,
                                   const cpu_mapping *mapping, const kernel *job);
void cpu_primitive_destroy(cpu_primitive *primitive);

#endif
