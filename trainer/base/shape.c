/* Arithmetic on shapes, and their text. */
#include "base/shape.h"

#include <inttypes.h>
#include <string.h>

bool shape_equal(const shape *a, const shape *b)
{
    return a->rank == b->rank &&
           memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes) == 0;
}

phrase shape_phrase(const shape *of)
{
    phrase sizes = {""};
    for (int i = 0; i < of->rank; i++)
        phrase_list(&sizes, phrase_of("%" PRId64, of->sizes[i]).text);
    return phrase_of("[%s]", sizes.text);
}

bool shape_is_usable(const shape *of)
{
    double count = 1;
    for (int i = 0; i < of->rank; i++)
        count *= of->sizes[i] > 0 ? (double)of->sizes[i] : 0;
    return count > 0 && count <= 0x1p40;
}

bool shape_broadcast(shape *out, const shape *a, const shape *b)
{
    shape both = a->rank > b->rank ? *a : *b;
    const shape *shorter = a->rank > b->rank ? b : a;
    for (int i = 0; i < shorter->rank; i++) {
        int64_t *size = &both.sizes[both.rank - shorter->rank + i];
        if (*size == 1)
            *size = shorter->sizes[i];
        else if (shorter->sizes[i] != 1 && shorter->sizes[i] != *size)
            return false;
    }
    *out = both;
    return true;
}

bool shape_expands_to(const shape *from, const shape *to)
{
    shape both;
    return shape_broadcast(&both, from, to) && shape_equal(&both, to);
}

shape shape_as_matrix(const shape *of, int leading)
{
    shape matrix = {2, {1, 1}};
    for (int i = 0; i < of->rank; i++)
        matrix.sizes[i >= leading] *= of->sizes[i];
    return matrix;
}

shape shape_of_batch(const shape *sample, int64_t rows)
{
    shape batch = {sample->rank + 1, {rows}};
    for (int i = 0; i < sample->rank; i++)
        batch.sizes[i + 1] = sample->sizes[i];
    return batch;
}
