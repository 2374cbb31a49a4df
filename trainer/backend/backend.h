/* All that a device must do. A backend sees only this header and the shared maths.
 *
 * A device has one block of memory, which the host reaches only by copying, and runs fixed lists of
 * kernels whose operands are offsets into that block. The same list on the same bytes must give the
 * same bits every time. */
#ifndef TRAINER_BACKEND_BACKEND_H
#define TRAINER_BACKEND_BACKEND_H

#include "backend/image.h"
#include "backend/peers.h"
#include "backend/tensor.h"
#include "maths/pointwise.h"
#include "maths/update.h"
#include "maths/verdict.h"

enum { MAX_KERNEL_INPUTS = 8, MAX_KERNEL_OUTPUTS = 6 };
enum { KERNEL_OPERANDS = MAX_KERNEL_INPUTS + MAX_KERNEL_OUTPUTS + 1 }; /* with the workspace */

typedef enum { PRECISION_FP32, PRECISION_BF16, PRECISION_FP16, PRECISION_COUNT } precision;

/* Operands are listed as inputs -> outputs, with optional ones in brackets. They are row-major
 * unless the kernel is marked "strided". Values may have any floating type, and sums are made in
 * fp32; an operand marked ' is always fp32. `key` is the step's random key, a uint64_t. */
typedef enum {
    KERNEL_FILL,      /* -> y, all `shift` */
    KERNEL_WIDEN,     /* bytes -> bytes * `scale` + `shift` */
    KERNEL_ARANGE,    /* -> the indices 0, 1, 2... */
    KERNEL_COPY,      /* x -> y of the same shape, in its own type; strided */
    KERNEL_POINTWISE, /* a, [b] -> `function`(a, b, `scale`, `shift`); strided; y may be a */
    KERNEL_RANDOM,    /* key -> y, uniform or normal, times `scale` plus `shift` */
    KERNEL_DROPOUT,   /* x, key -> y */

    /* A fusion may leave b in fp32, to be rounded to the type of `a` as it is read. */
    KERNEL_MATMUL,       /* a, b, [bias'] -> [`function`](a b + bias), as rows and columns */
    KERNEL_BATCH_MATMUL, /* a, b -> a b; of one rank; sizes of 1 broadcast; either may be transposed
                          */
    KERNEL_SUM_ROWS,     /* x -> y' = `scale` * the sum of its rows */
    KERNEL_REDUCE,       /* x [outer, n, inner] -> y' [outer, inner] = `scale` * `reduction` */
    KERNEL_GATHER_ROWS,  /* table', indices -> y' */
    KERNEL_SCATTER_ROWS, /* g, indices, [table'] -> sums, added to it in place; skips
                            `ignored_index` */

    KERNEL_SOFTMAX,           /* x -> each row's softmax, or its `logarithm` */
    KERNEL_SOFTMAX_GRADIENT,  /* g, y -> dx */
    KERNEL_ROW_NORM,          /* x, [weight'], [bias'] -> y, each row's mean' and 1 / deviation' */
    KERNEL_ROW_NORM_GRADIENT, /* g, x, [weight'], those' -> dx, rows that sum to dweight', dbias' */
    /* Strided, but for the last dimension. q, k, v, y and their gradients are [batch, heads,
     * length, width], and the mask, which is added to the scores, is [batch, heads, q's, k's]. */
    KERNEL_ATTENTION,          /* q, k, v, [mask'], [key] -> y, each query's log-sum-exp' */
    KERNEL_ATTENTION_GRADIENT, /* the same five, y, log-sum-exp', g -> dq, dk, dv */
    /* logits, labels, [class weights'] -> each row's loss', log-sum-exp' and weight' */
    KERNEL_SOFTMAX_LOSS,
    KERNEL_SOFTMAX_LOSS_GRADIENT, /* the same three, log-sum-exp', g' (1 or each row's) -> slopes */

    /* Channels last; see image.h. Those marked * can rectify, and those marked ** can gate. */
    KERNEL_CONVOLUTION,            /* x, [addend], weight', [bias'] -> y * */
    KERNEL_TRANSPOSED_CONVOLUTION, /* g, [addend], weight', -, [y] -> dx ** */
    KERNEL_FILTER_GRADIENT,        /* g, -, -, -, -, x -> dweight', [dbias'] */
    /* g, [addend], weight', -, [y], x -> dx, dweight', [dbias'] **
     * The two above at once. Only fusion makes it, so a backend need not have it. */
    KERNEL_CONVOLUTION_GRADIENTS,
    /* x, [addend], [weight'], [bias'] -> y, statistics', [running statistics', in place] * */
    KERNEL_IMAGE_NORM,
    /* g, [addend], [weight'], [bias'], [y], x, statistics' -> dx, [dweight'], [dbias'], [gated g]
     * ** Without y, it gates by what x, the weight and the bias give. */
    KERNEL_IMAGE_NORM_GRADIENT,
    KERNEL_MAX_POOL,          /* x -> y, and the index of each winner's pixel within its sample */
    KERNEL_MAX_POOL_GRADIENT, /* g, indices -> dx */
    KERNEL_RESAMPLE,          /* x -> y */
    KERNEL_RESAMPLE_GRADIENT, /* g -> dx */
    KERNEL_PIXEL_SHUFFLE,     /* x -> y * */
    KERNEL_PIXEL_UNSHUFFLE,   /* g, -, -, -, [y] -> dx ** */

    KERNEL_ROW_LENGTHS, /* x' with a multiple of 16 columns -> each row's Euclidean length' */
    /* lengths', loss', verdict_terms, [former buffers'] -> verdict, rows of update_coefficients,
     * [buffers', which become the former ones if it skips]; all in place */
    KERNEL_JUDGE,
    KERNEL_UPDATE, /* gradient, update_coefficients -> weight, [average], slots; all in place */

    /* Every rank has the same of these, in the same order. No kernel between the two uses x. */
    KERNEL_ALL_REDUCE, /* -> x', in place: starts to sum it over the ranks, to the same bits on all
                        */
    KERNEL_AWAIT,      /* -> the same x', once it is summed */
    KERNEL_KIND_COUNT
} kernel_kind;

enum { JUDGE_LENGTHS, JUDGE_LOSS, JUDGE_TERMS, JUDGE_FORMER_BUFFERS };
enum { JUDGE_VERDICT, JUDGE_COEFFICIENTS, JUDGE_BUFFERS };
enum { UPDATE_WEIGHT, UPDATE_AVERAGE, UPDATE_FIRST_SLOT };

typedef enum reduction { REDUCE_SUM, REDUCE_MAX, REDUCE_MIN } reduction;

/* Element n draws number random_position(n) of the stream random_bits(key, `stream`). */
typedef struct {
    uint64_t stream;
    /* A rank's elements lie in the whole batch from `first` on, with a `gap` after each `run`. A
     * run holds whole samples. All three are 0 for a whole batch. */
    uint64_t first, run, gap;
    float drop; /* the chance that dropout zeroes an element */
    bool normal;
} random_settings;

MATHS_FUNCTION uint64_t random_position(const random_settings *of, uint64_t index)
{
    return of->first + index + (of->gap ? index / of->run * of->gap : 0);
}

typedef struct {
    kernel_kind kind;
    tensor inputs[MAX_KERNEL_INPUTS], outputs[MAX_KERNEL_OUTPUTS];
    tensor workspace; /* as much as the backend asked for, for this kernel alone */
    pointwise function;
    update_rule rule;
    bool transpose[2]; /* of a product's operands */
    float scale, shift;
    /* What only one family of kernels needs. */
    union {
        image_settings image;
        random_settings random;
        enum reduction reduction;
        bool logarithm;
        struct {
            float eps;
            bool centred; /* false for RMS norm */
        } row_norm;
        struct {
            random_settings random;
            bool causal;
        } attention;
        struct {
            int64_t ignored_index;
            float smoothing;
        } labels;
    } as;
} kernel;

typedef struct device device;
typedef struct executable executable;

/* NULL on success, else the cause in a few words. */
typedef const char *backend_failure;

enum { ANY_ORDINAL = -1, LARGEST_LATER_READ = 64 };

typedef struct {
    const char *name; /* as `--device` spells it */
    /* With ANY_ORDINAL, the processes on a machine take its devices in turn, by `local_rank`. */
    backend_failure (*open)(device **out, int ordinal, int local_rank);
    void (*close)(device *device);
    /* Links the device to those of the other ranks, once all are open. Called only if there are
     * several, and before `compile`. `team` outlives the device. */
    backend_failure (*join)(device *device, const peers *team);
    bool (*supports_precision)(const device *device, precision precision);
    /* Asked before kernels are fused. */
    bool (*supports_kernel)(const device *device, const kernel *kernel);
    /* Optional. A bit for each input whose memory may also be that of an `output` of its form. */
    unsigned (*may_overwrite)(const kernel *kernel, int output);
    backend_failure (*workspace_size)(size_t *out, device *device, const kernel *kernel);
    /* Allocates the block. Called once, before any of the entries below. Saves will want its
     * first `saved_size` bytes. */
    backend_failure (*reserve)(device *device, size_t size, size_t saved_size);
    /* Copies are ordered with runs, and `host` is free again when they return. */
    backend_failure (*write)(device *device, size_t offset, const void *host, size_t size);
    backend_failure (*read)(void *host, device *device, size_t offset, size_t size);
    /* Makes every choice and allocation that running needs. `kernels` outlives the result. */
    backend_failure (*compile)(executable **out, device *device, const kernel *kernels,
                               size_t count);
    backend_failure (*run)(device *device, executable *executable);
    void (*release)(executable *executable);
    /* Optional. Says in a sentence what has been compiled to run far slower than it should; gives
     * NULL if nothing has. */
    const char *(*slowdown)(const device *device);

    /* Only for a device whose block is the host's own memory, and whose runs end before they
     * return. The host may then use it in place of copies. */
    char *(*host_block)(device *device);

    /* Only for one that works while the host goes on. */
    /* Asks for at most LARGEST_LATER_READ bytes as they are after the runs so far. */
    backend_failure (*read_later)(void *host, device *device, size_t offset, size_t size);
    /* Returns once all but the last `left` of those have reached their `host`. */
    backend_failure (*await)(device *device, size_t left);
    /* Sets aside the block's first bytes as they are after the runs so far, if there is room. */
    backend_failure (*hold)(bool *held, device *device, size_t size);
    /* Copies those. Alone of all entries, it may be called by one thread while another runs. */
    backend_failure (*read_held)(void *host, device *device, size_t size);
} backend;

/* What a plug-in exports. Only `build` may be read unless it is the program's own BACKEND_BUILD. */
typedef struct {
    const char *build;
    const backend *table;
} backend_plugin;

#endif
