/* What both ways of computing attention share: operands by head, masks and dropout. */
#ifndef GPU_ATTENTION_HEADS_CUH
#define GPU_ATTENTION_HEADS_CUH

#include "backend/attention.h"
#include "kernels/packs.cuh"

/* A tensor of shape [batch, heads, length, width], whose rows have no gaps. */
struct by_head {
    array elements;
    int64_t heads, length, width;
    int64_t strides[3];
};

static inline by_head heads_of(const device *gpu, const tensor *of)
{
    if (of->type == ELEMENT_NONE)
        return {};
    const int64_t *sizes = of->shape.sizes;
    return {array_of(gpu, of),
            sizes[1],
            sizes[2],
            sizes[3],
            {tensor_stride(of, 0), tensor_stride(of, 1), tensor_stride(of, 2)}};
}

/* Heads are counted through the whole batch. */
static inline int64_t head_count(const kernel *job)
{
    return job->inputs[QUERIES].shape.sizes[0] * job->inputs[QUERIES].shape.sizes[1];
}

DEVICE_FUNCTION int64_t head_start(const by_head &of, int64_t head)
{
    const int64_t within = take_digit(head, of.heads);
    return head * of.strides[0] + within * of.strides[1];
}

/* How the products of queries and keys become chances. */
struct scoring {
    by_head mask;
    random_source random;
    int64_t queries, keys;
    float scale;
    int causal;
};

static inline scoring scoring_of(const device *gpu, const kernel *job)
{
    const tensor *in = job->inputs;
    return {heads_of(gpu, &in[MASK]),
            {address_of<uint64_t>(gpu, &in[RANDOM_KEY]), job->as.attention.random},
            in[QUERIES].shape.sizes[2],
            in[KEYS].shape.sizes[2],
            job->scale,
            job->as.attention.causal};
}

/* NULL without a mask. */
DEVICE_FUNCTION const float *mask_of(const scoring &rules, int64_t head)
{
    const float *all = static_cast<const float *>(rules.mask.elements.first);
    return all ? all + head_start(rules.mask, head) : nullptr;
}

/* The place in the random stream of a head's first score. The others follow it row by row. */
DEVICE_FUNCTION uint64_t first_draw(const scoring &rules, int64_t head)
{
    return random_position(&rules.random.settings, (uint64_t)(head * rules.queries * rules.keys));
}

/* Copies between operands and forms of them in the workspace, all in one launch. */
struct head_copies {
    struct {
        by_head to, from; /* what `to` has in width beyond `from` is zeroed */
    } all[UPSTREAM];
    int64_t count;
};

backend_failure launch_head_copies(const head_copies &copies, int64_t heads, cudaStream_t stream);

/* A tensor at `offset` in the block, of `like`'s shape but for its width. */
tensor staged_like(const tensor *like, element type, int64_t width, size_t offset);

/* In one kernel on tensor cores, and two for the gradient. Serves what it `supports`. */
extern const gpu_family fused_attention;
/* In fp32, with cuBLASLt's products and the scores in memory. Serves all. */
extern const gpu_family unfused_attention;

#endif
