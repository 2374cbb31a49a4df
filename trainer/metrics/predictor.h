/* Writes a model's predictions into a folder while a scorer runs it: a line of JSON for every
 * sample, and pictures or text for the first few. Each metric knows what to show of its inputs. */
#ifndef TRAINER_METRICS_PREDICTOR_H
#define TRAINER_METRICS_PREDICTOR_H

#include "base/files.h"
#include "data/codec.h"
#include "metrics/scorer.h"

typedef struct {
    const char *folder;
    int64_t limit;     /* the samples that get files of their own */
    float temperature; /* of text samples; 0 takes the likeliest token */
    bool force;        /* write into a folder that is not empty */
} prediction_options;

/* Starts zeroed but for its options, and must be closed even after a failure. */
struct predictor {
    prediction_options options;
    int64_t file_count;
    file_path path; /* of the file being written */
    struct {
        const char *name;
        FILE *file;
    } lists[MAX_SCORES];

    /* The current batch. */
    scorer *scorer;
    const program *program;
    int64_t first, rows;
    int64_t shown; /* the rows that are within the limit */
};

ckpt_status predictor_open(predictor *self, ckpt_error *err);
/* Writes all that there is to show of the batch that has just run. */
ckpt_status predictor_show(predictor *self, scorer *from, const program *code, int64_t batch,
                           ckpt_error *err);
/* Fails if a list could not be written out. */
ckpt_status predictor_close(predictor *self, ckpt_error *err);

/* ---- For metrics ----------------------------------------------------------------------------- */

/* An object that identifies a row's sample, or NULL when out of memory. */
cJSON *predictor_line(const predictor *self, int64_t row);
/* Appends the object to a file, and deletes it. NULL stands for a lack of memory. */
ckpt_status predictor_write_line(predictor *self, const char *name, cJSON *line, ckpt_error *err);
/* NULL if the data does not name the class. */
const char *predictor_class_name(const predictor *self, int64_t label);

/* Opens the file SAMPLE-NAME, which predictor_finish closes. */
ckpt_status predictor_create(FILE **out, predictor *self, int64_t row, const char *name,
                             ckpt_error *err);
ckpt_status predictor_finish(predictor *self, FILE *file, ckpt_error *err);

/* [rows, 1 or 3, height, width] or [rows, height, width]. */
bool operand_is_image(const operand *images, int64_t rows);
/* The array whose normalisation a node's images have: its own, or the first with as many channels.
 * NULL if there is none, which stands for values from 0 to 1. */
const data_array *predictor_image_array(const predictor *self, int index, const operand *images);
ckpt_status predictor_paint(bitmap *out, const operand *images, int64_t row, const data_array *like,
                            ckpt_error *err);
/* Frees the bitmap's bytes. */
ckpt_status predictor_write_bitmap(predictor *self, int64_t row, const char *name, bitmap *image,
                                   ckpt_error *err);
ckpt_status predictor_write_images(predictor *self, const char *name, const operand *images,
                                   const data_array *like, ckpt_error *err);

#endif
