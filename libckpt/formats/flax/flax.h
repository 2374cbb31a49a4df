/* Flax's use of msgpack (flax/serialization.py).
 *
 * Flax saves integer keys as text, and lists and tuples as maps keyed "0", "1", ..., and gets the
 * types back from a template. PyTorch has none, and cannot resume without them. So we write those
 * keys with a longer length field than they need, which means the same to any msgpack reader and
 * which Flax never does, and its width tells the type. An empty list or tuple has the width in the
 * map's own length. */
#ifndef CKPT_FLAX_H
#define CKPT_FLAX_H

#include "formats/formats.h"

enum { CKPT_FLAX_INTEGER_KEY = 1, CKPT_FLAX_LIST_KEY = 2, CKPT_FLAX_TUPLE_KEY = 4 };

/* Extension types. An array or a NumPy scalar holds [shape, type's name, row-major bytes], and a
 * complex number [real, imaginary]. */
enum { CKPT_FLAX_ARRAY = 1, CKPT_FLAX_COMPLEX, CKPT_FLAX_SCALAR };

/* A larger array is a map with this key, "shape", and "chunks", which are flat arrays. */
#define CKPT_FLAX_CHUNKED "__msgpack_chunked_array__"
enum { CKPT_FLAX_MAX_CHUNK = 1 << 30 };

/* Python's msgpack unpacks no deeper. */
enum { CKPT_FLAX_MAX_DEPTH = 1024 };

ckpt_status ckpt_msgpack_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
bool ckpt_msgpack_holds(const ckpt_value *value);
bool ckpt_msgpack_has_dtype(ckpt_dtype dtype);

#endif
