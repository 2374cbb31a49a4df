/* Calls libpng and libjpeg, which report a failure by jumping out of the call. */
#include "data/codec.h"

#include <jerror.h>
#include <jpeglib.h>
#include <png.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PIXELS = 1 << 28, GREY = 1, RGB = 3, CMYK = 4 };

typedef struct {
    const uint8_t *next;
    size_t left;
    bitmap *out;
    jmp_buf escape;
    char cause[JMSG_LENGTH_MAX];
} decoding;

static _Noreturn void give_up(decoding *job, const char *cause)
{
    snprintf(job->cause, sizeof job->cause, "%s", cause);
    longjmp(job->escape, 1);
}

static void make_room(decoding *job, int64_t height, int64_t width, int64_t channels)
{
    if (height * width > MOST_PIXELS)
        give_up(job, "it has too many pixels");
    *job->out = (bitmap){height, width, channels, calloc(height * width, channels)};
    if (!job->out->bytes)
        give_up(job, "out of memory");
}

static uint8_t *line_of(const bitmap *image, int64_t y)
{
    return image->bytes + y * image->width * image->channels;
}

static void on_png_error(png_structp png, const char *cause)
{
    give_up(png_get_error_ptr(png), cause);
}

static void on_png_warning(png_structp png, const char *cause)
{
    (void)png, (void)cause; /* warnings are about metadata, which is not read */
}

static void give_png_bytes(png_structp png, png_bytep to, size_t size)
{
    decoding *job = png_get_io_ptr(png);
    if (size > job->left)
        give_up(job, "it is cut short");
    memcpy(to, job->next, size);
    job->next += size;
    job->left -= size;
}

static bool read_png(decoding *job, png_structp png, png_infop info)
{
    if (setjmp(job->escape))
        return false;
    png_set_error_fn(png, job, on_png_error, on_png_warning);
    png_set_read_fn(png, job, give_png_bytes);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    make_room(job, png_get_image_height(png, info), png_get_image_width(png, info),
              png_get_channels(png, info));
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < job->out->height; y++)
            png_read_row(png, line_of(job->out, y), NULL);
    return true;
}

static bool decode_png(decoding *job)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    bool done = info && read_png(job, png, info);
    png_destroy_read_struct(&png, &info, NULL);
    return done;
}

static void on_jpeg_error(j_common_ptr jpeg)
{
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    give_up(jpeg->client_data, cause);
}

/* libjpeg only warns when it makes up pixels for missing data. */
static void on_jpeg_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_jpeg_error(jpeg);
}

/* JPEG files store the inks inverted. */
static void inks_to_rgb(bitmap *image)
{
    for (int64_t i = 0; i < image->height * image->width; i++) {
        const uint8_t *inks = image->bytes + i * CMYK;
        int light = inks[CMYK - 1];
        for (int c = 0; c < RGB; c++)
            image->bytes[i * RGB + c] = (uint8_t)((inks[c] * light + UINT8_MAX / 2) / UINT8_MAX);
    }
    image->channels = RGB;
}

static bool read_jpeg(decoding *job, struct jpeg_decompress_struct *jpeg)
{
    if (setjmp(job->escape))
        return false;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, job->next, job->left);
    jpeg_read_header(jpeg, TRUE);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        give_up(job, "its colour space is unknown");
    make_room(job, jpeg->image_height, jpeg->image_width, jpeg->num_components);
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height)
        jpeg_read_scanlines(jpeg, (JSAMPROW[]){line_of(job->out, jpeg->output_scanline)}, 1);
    if (job->out->channels == CMYK)
        inks_to_rgb(job->out);
    return true;
}

static bool decode_jpeg(decoding *job)
{
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = job};
    errors.error_exit = on_jpeg_error;
    errors.emit_message = on_jpeg_message;
    bool done = read_jpeg(job, &jpeg);
    jpeg_destroy_decompress(&jpeg);
    return done;
}

ckpt_status bitmap_decode(bitmap *out, const void *file, size_t size, ckpt_error *err)
{
    *out = (bitmap){0};
    decoding job = {.next = file, .left = size, .out = out, .cause = "out of memory"};
    bool png = size >= 4 && png_sig_cmp(file, 0, 4) == 0;
    if (!png && (size < 2 || memcmp(file, "\xff\xd8", 2) != 0))
        return ckpt_fail(err, CKPT_FOREIGN, "%s", size ? "is neither PNG nor JPEG" : "is empty");
    if (png ? decode_png(&job) : decode_jpeg(&job))
        return CKPT_OK;
    return ckpt_fail(err, CKPT_DAMAGED, "cannot be decoded: %s", job.cause);
}

ckpt_status bitmap_encode(const bitmap *image, FILE *to, ckpt_error *err)
{
    png_image png = {
        .version = PNG_IMAGE_VERSION,
        .width = (png_uint_32)image->width,
        .height = (png_uint_32)image->height,
        .format = image->channels == GREY ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB,
    };
    if (png_image_write_to_stdio(&png, to, false, image->bytes, 0, NULL))
        return CKPT_OK;
    return ckpt_fail(err, CKPT_IO, "cannot write it: %s", png.message);
}
