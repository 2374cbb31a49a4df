/* Moves channels into blocks of pixels and back, rectifying or gating on the way. */
#include "cpu/image.h"

typedef struct {
    cpu_image small, large; /* with many channels, and with many pixels */
    const void *result;     /* to gate by, shaped as `large` */
    float slope;
    bool up;
} shuffle;

IMAGE_INLINE void move(const shuffle *s, bool up, bool half, int64_t small, int64_t large)
{
    if (up) {
        float value = load_element(s->small.elements, small, half);
        store_element(s->large.elements, large, half, image_rectify(value, s->slope));
    } else {
        float value = load_element(s->large.elements, large, half);
        value = image_gate(value, load_element(s->result, large, half), s->slope);
        store_element(s->small.elements, small, half, value);
    }
}

IMAGE_INLINE void move_row(shuffle s, bool up, bool half, int64_t row)
{
    const int64_t factor = s.large.width / s.small.width, channels = s.large.channels;
    const int64_t down = s.large.width * channels;
    for (int64_t x = 0; x < s.small.width; x++) {
        int64_t small = pixel_at(&s.small, 0, row, x);
        int64_t large = pixel_at(&s.large, 0, row * factor, x * factor);
        if (factor == 2) { /* the usual one, written out so that it is vectorised */
#pragma omp simd
            for (int64_t c = 0; c < channels; c++) {
                move(&s, up, half, small + 4 * c, large + c);
                move(&s, up, half, small + 4 * c + 1, large + channels + c);
                move(&s, up, half, small + 4 * c + 2, large + down + c);
                move(&s, up, half, small + 4 * c + 3, large + down + channels + c);
            }
            continue;
        }
        for (int64_t i = 0; i < factor * factor; i++) {
            int64_t pixel = large + i / factor * down + i % factor * channels;
            for (int64_t c = 0; c < channels; c++)
                move(&s, up, half, small + c * factor * factor + i, pixel + c);
        }
    }
}

/* Rows are counted through the whole batch. */
CPU_VECTOR_LOOP static void shuffle_row(const shuffle *s, int64_t row)
{
    if (s->up && s->small.half)
        move_row(*s, true, true, row);
    else if (s->up)
        move_row(*s, true, false, row);
    else if (s->small.half)
        move_row(*s, false, true, row);
    else
        move_row(*s, false, false, row);
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    const bool up = job->kind == KERNEL_PIXEL_SHUFFLE;
    const tensor *result = &job->inputs[job->as.image.rectifies ? GRADIENT_RESULT : IMAGE_INPUT];
    const shuffle s = {
        .small = cpu_image_of(cpu, up ? job->inputs : job->outputs),
        .large = cpu_image_of(cpu, up ? job->outputs : job->inputs),
        .result = cpu_image_of(cpu, result).elements,
        .slope = image_slope(&job->as.image),
        .up = up,
    };
#pragma omp parallel for schedule(static) if (worth_threads(shape_count(&job->inputs[0].shape)))
    for (int64_t row = 0; row < s.small.batch * s.small.height; row++)
        shuffle_row(&s, row);
    return dnnl_success;
}

const cpu_task cpu_pixel_shuffle = {.run = run};
