/* What NumPy's two containers share: one array, as a header in Python's notation and its data.
 *
 * An array of numbers is a tensor. One of objects is whatever its pickle records. Any other, such
 * as text or records, is the inert call numpy.ndarray(shape, type, bytes, 0, None, order). */
#ifndef CKPT_NUMPY_H
#define CKPT_NUMPY_H

#include <stdio.h>

#include "formats/formats.h"
#include "formats/writing.h"

#define CKPT_NPY_MAGIC "\x93NUMPY"
#define CKPT_NPY_SUFFIX ".npy"
enum { CKPT_NPY_MAGIC_SIZE = sizeof CKPT_NPY_MAGIC - 1 };
enum { CKPT_NDARRAY_SHAPE, CKPT_NDARRAY_TYPE, CKPT_NDARRAY_BYTES, CKPT_NDARRAY_ORDER = 5 };

/* `extent` is a whole file, or a record of an archive. */
ckpt_status ckpt_npy_read_array(ckpt_value **out, ckpt_doc *doc, ckpt_extent *extent,
                                ckpt_error *err);
/* What an array of objects holds: a flat list, or without dimensions the one object. Else NULL. */
ckpt_value *ckpt_npy_objects(const ckpt_value *value);
/* The type of an array of numbers that no tensor can have, else NULL: long double, or the plain
 * bytes as which NumPy saves JAX's bfloat16. */
const char *ckpt_npy_odd_numbers(const ckpt_value *value);
/* The bytes of its elements; 0 if they are pickled. */
uint64_t ckpt_npy_data_size(const ckpt_value *array);
/* `array` passes ckpt_npy_holds. */
ckpt_status ckpt_npy_write_array(ckpt_summed_output *to, ckpt_doc *doc, const ckpt_value *array,
                                 ckpt_error *err);

/* Dicts, lists, tuples, strings, natural numbers, True and False. Parsing gives NULL for anything
 * else, or when out of memory. `text` is UTF-8, or with `latin1`, that. */
ckpt_value *ckpt_literal_parse(ckpt_doc *doc, const char *text, bool latin1);
/* Into a stream in memory. Returns false for a value that parsing cannot have made. */
bool ckpt_literal_print(FILE *stream, const ckpt_value *value);

ckpt_status ckpt_npy_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
bool ckpt_npy_holds(const ckpt_value *value);
ckpt_status ckpt_npz_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
bool ckpt_npz_holds(const ckpt_value *value);

#endif
