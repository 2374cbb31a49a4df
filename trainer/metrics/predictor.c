/* The files that predictions go to, and the way from a batch of values back to pictures. */
#include "metrics/predictor.h"

#include "base/files.h"
#include "base/json.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

ckpt_status predictor_open(predictor *self, ckpt_error *err)
{
    const char *path = self->options.folder;
    DIR *listing = make_folders(path) ? opendir(path) : NULL;
    if (!listing)
        return fail_system(err, path, "make a folder there");
    bool empty = true;
    for (const struct dirent *entry; empty && (entry = readdir(listing));)
        empty = entry->d_name[0] == '.';
    closedir(listing);
    if (!empty && !self->options.force)
        return ckpt_fail(err, CKPT_EXISTS,
                         "%s: is not empty; choose another folder, or add --force to write there",
                         path);
    return CKPT_OK;
}

static void set_path(predictor *self, const char *name)
{
    snprintf(self->path.text, sizeof self->path.text, "%s/%s", self->options.folder, name);
}

static ckpt_status create(FILE **out, predictor *self, const char *name, ckpt_error *err)
{
    set_path(self, name);
    *out = fopen(self->path.text, "wbe");
    self->file_count++;
    return *out ? CKPT_OK : fail_system(err, self->path.text, "create it");
}

ckpt_status predictor_create(FILE **out, predictor *self, int64_t row, const char *name,
                             ckpt_error *err)
{
    phrase own = phrase_of("%05" PRId64 "-%s", self->first + row, name);
    for (char *slash; (slash = strchr(own.text, '/'));)
        *slash = '_';
    return create(out, self, own.text, err);
}

ckpt_status predictor_finish(predictor *self, FILE *file, ckpt_error *err)
{
    bool failed = ferror(file);
    return fclose(file) != 0 || failed ? fail_system(err, self->path.text, "write it") : CKPT_OK;
}

ckpt_status predictor_close(predictor *self, ckpt_error *err)
{
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; i < COUNT_OF(self->lists) && self->lists[i].file; i++) {
        set_path(self, self->lists[i].name);
        if (predictor_finish(self, self->lists[i].file, err) != CKPT_OK)
            status = err->status;
        self->lists[i].file = NULL;
    }
    return status;
}

cJSON *predictor_line(const predictor *self, int64_t row)
{
    cJSON *line = cJSON_CreateObject();
    const char *path = dataset_sample_path(&self->scorer->source.data, self->first + row);
    bool whole = cJSON_AddNumberToObject(line, "sample", (double)(self->first + row)) &&
                 (!path || json_add_path(line, "file", path));
    return json_if_whole(line, whole);
}

ckpt_status predictor_write_line(predictor *self, const char *name, cJSON *line, ckpt_error *err)
{
    char *text = cJSON_PrintUnformatted(line);
    cJSON_Delete(line);
    if (!text)
        return fail_memory(err);
    size_t i = 0;
    while (self->lists[i].file && strcmp(self->lists[i].name, name) != 0)
        i++;
    self->lists[i].name = name;
    ckpt_status status =
        self->lists[i].file ? CKPT_OK : create(&self->lists[i].file, self, name, err);
    if (status == CKPT_OK)
        fprintf(self->lists[i].file, "%s\n", text);
    free(text);
    return status;
}

const char *predictor_class_name(const predictor *self, int64_t label)
{
    const dataset *namer = self->scorer->source.data.original;
    return (size_t)label < namer->class_count ? namer->classes[label] : NULL;
}

static int64_t count_channels(const operand *images)
{
    return images->shape.rank == 4 ? images->shape.sizes[1] : 1;
}

bool operand_is_image(const operand *images, int64_t rows)
{
    int rank = images->shape.rank;
    return (rank == 3 || rank == 4) && images->shape.sizes[0] == rows &&
           (count_channels(images) == 1 || count_channels(images) == 3);
}

const data_array *predictor_image_array(const predictor *self, int index, const operand *images)
{
    const dataset *data = &self->scorer->source.data;
    const data_array *found = dataset_find(data, self->program->graph->nodes[index].name);
    if (found && found->used)
        return found;
    for (size_t i = 0; i < data->array_count; i++) {
        const data_array *array = &data->arrays[i];
        int64_t channels = array->sample.rank == 3 ? array->sample.sizes[0] : 1;
        if (array->used && (array->image || array->pixels) && channels == count_channels(images))
            return array;
    }
    return NULL;
}

static uint8_t to_byte(float value, const data_array *like, int64_t channel)
{
    affine by = like ? like->scaling[like->scaling_count == 3 ? channel : 0] : (affine){1, 0};
    float original = (value - by.shift) / by.scale;
    float level = like && like->type == CELL_BYTE ? original : original * UINT8_MAX;
    return (uint8_t)fminf(fmaxf(rintf(level), 0), UINT8_MAX); /* a NaN becomes black */
}

ckpt_status predictor_paint(bitmap *out, const operand *images, int64_t row, const data_array *like,
                            ckpt_error *err)
{
    const int64_t *extent = &images->shape.sizes[images->shape.rank - 2];
    int64_t pixels = extent[0] * extent[1], channels = count_channels(images);
    *out = (bitmap){extent[0], extent[1], channels, calloc((size_t)pixels, (size_t)channels)};
    if (!out->bytes)
        return fail_memory(err);
    const float *planes = images->values + row * channels * pixels;
    for (int64_t c = 0; c < channels; c++)
        for (int64_t i = 0; i < pixels; i++)
            out->bytes[i * channels + c] = to_byte(planes[c * pixels + i], like, c);
    return CKPT_OK;
}

ckpt_status predictor_write_bitmap(predictor *self, int64_t row, const char *name, bitmap *image,
                                   ckpt_error *err)
{
    FILE *file;
    ckpt_status status = predictor_create(&file, self, row, name, err);
    if (status == CKPT_OK) {
        if (bitmap_encode(image, file, err) != CKPT_OK)
            status = fail_within(err, "%s", self->path.text);
        if (predictor_finish(self, file, err) != CKPT_OK)
            status = err->status;
    }
    free(image->bytes);
    return status;
}

ckpt_status predictor_write_images(predictor *self, const char *name, const operand *images,
                                   const data_array *like, ckpt_error *err)
{
    for (int64_t row = 0; row < self->shown; row++) {
        bitmap image;
        TRY(predictor_paint(&image, images, row, like, err));
        TRY(predictor_write_bitmap(self, row, name, &image, err));
    }
    return CKPT_OK;
}

ckpt_status predictor_show(predictor *self, scorer *from, const program *code, int64_t batch,
                           ckpt_error *err)
{
    const dataset *data = &from->source.data;
    self->scorer = from;
    self->program = code;
    self->first = batch * data->batch_size;
    self->rows = dataset_rows(data, batch);
    int64_t left = self->options.limit > self->first ? self->options.limit - self->first : 0;
    self->shown = left < self->rows ? left : self->rows;
    for (size_t i = 0; i < from->pictured_count; i++) {
        const probe *each = from->pictured[i];
        const data_array *like = predictor_image_array(self, each->node, &each->current);
        phrase name = phrase_of("%s.png", code->graph->nodes[each->node].name);
        TRY(predictor_write_images(self, name.text, &each->current, like, err));
    }
    for (size_t m = 0; m < from->metric_count; m++)
        if (from->metrics[m].type->show)
            TRY(from->metrics[m].type->show(self, &from->metrics[m], err));
    return CKPT_OK;
}
