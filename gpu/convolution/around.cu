/* What goes before and after a convolution: the packing of weights, and the epilogue that cuDNN
 * cannot fuse. */
#include "convolution/plain.h"
#include "kernels/pixels.cuh"

namespace
{

struct repacking {
    image filter;
    array weight, bias, packed_bias;
    int64_t unpacks;
};

__global__ void __launch_bounds__(BLOCK_THREADS) repack(const repacking work)
{
    const image &filter = work.filter;
    const spot mine = spot_in(filter);
    const int64_t taps = filter.height * filter.width,
                  packed = pack_at(filter, mine, mine.y, mine.x);
    const int64_t plain =
        (mine.sample * filter.channels + mine.channel) * taps + mine.y * filter.width + mine.x;
    if (work.unpacks)
        store(work.weight, plain, mine.count, load(filter.elements, packed, mine.count), taps);
    else
        store(filter.elements, packed, mine.count, load(work.weight, plain, mine.count, taps));
    if (work.bias.first && thread_number() < filter.batch)
        store_one(work.packed_bias, thread_number(), load_one(work.bias, thread_number()));
}

struct epilogue {
    image output;
    array addend, result; /* the forward result, if it gates */
    const float *bias;
    float slope;
};

__global__ void __launch_bounds__(BLOCK_THREADS) finish_pixels(const epilogue work)
{
    const spot mine = spot_in(work.output);
    const array &output = work.output.elements;
    const int64_t at = pack_at(work.output, mine, mine.y, mine.x);
    const raw_pack addend = fetch(work.addend, at, work.addend.first ? mine.count : 0);
    const raw_pack result = fetch(work.result, at, work.result.first ? mine.count : 0);
    pack values = load(output, at, mine.count);
    add_to(values, load_or(work.bias, mine.channel, mine.count, 0));
    add_to(values, decode(addend, output));
    const pack y = decode(result, output);
    EACH_OF_PACK (i)
        values.at[i] = work.result.first ? image_gate(values.at[i], y.at[i], work.slope)
                                         : image_rectify(values.at[i], work.slope);
    store(output, at, mine.count, values);
}

} // namespace

backend_failure launch_repacking(const device *gpu, const kernel *job, const tensor *parts,
                                 cudaStream_t stream)
{
    const bool unpacks = job->kind == KERNEL_FILTER_GRADIENT;
    const repacking work = {image_of(gpu, &parts[PART_FILTER]),
                            array_of(gpu, unpacks ? job->outputs : &job->inputs[IMAGE_WEIGHT]),
                            array_of(gpu, &job->inputs[IMAGE_BIAS]),
                            array_of(gpu, &parts[PART_BIAS]), unpacks};
    return launch_pixels(repack, work.filter, stream, work);
}

backend_failure launch_epilogue(const device *gpu, const kernel *job, cudaStream_t stream)
{
    const tensor *in = job->inputs;
    const epilogue work = {image_of(gpu, job->outputs), array_of(gpu, &in[IMAGE_ADDEND]),
                           array_of(gpu, &in[GRADIENT_RESULT]),
                           address_of<float>(gpu, &in[IMAGE_BIAS]), image_slope(&job->as.image)};
    return launch_pixels(finish_pixels, work.output, stream, work);
}
