/* Element types: their sizes, their classes and their names in each format. */
#include "core/dtype.h"

#include <string.h>

static const struct {
    size_t size;
    ckpt_dtype_class class;
    const char *names[CKPT_SPELLING_COUNT];
} dtypes[CKPT_DTYPE_COUNT] = {
    [CKPT_FLOAT32] = {4, CKPT_CLASS_FLOAT, {"float32", "FloatStorage", "F32", "f4"}},
    [CKPT_FLOAT64] = {8, CKPT_CLASS_FLOAT, {"float64", "DoubleStorage", "F64", "f8"}},
    [CKPT_FLOAT16] = {2, CKPT_CLASS_FLOAT, {"float16", "HalfStorage", "F16", "f2"}},
    [CKPT_BFLOAT16] = {2, CKPT_CLASS_FLOAT, {"bfloat16", "BFloat16Storage", "BF16"}},
    [CKPT_INT64] = {8, CKPT_CLASS_SIGNED, {"int64", "LongStorage", "I64", "i8"}},
    [CKPT_INT32] = {4, CKPT_CLASS_SIGNED, {"int32", "IntStorage", "I32", "i4"}},
    [CKPT_INT16] = {2, CKPT_CLASS_SIGNED, {"int16", "ShortStorage", "I16", "i2"}},
    [CKPT_INT8] = {1, CKPT_CLASS_SIGNED, {"int8", "CharStorage", "I8", "i1"}},
    [CKPT_UINT64] = {8, CKPT_CLASS_UNSIGNED, {"uint64", NULL, "U64", "u8"}},
    [CKPT_UINT32] = {4, CKPT_CLASS_UNSIGNED, {"uint32", NULL, "U32", "u4"}},
    [CKPT_UINT16] = {2, CKPT_CLASS_UNSIGNED, {"uint16", NULL, "U16", "u2"}},
    [CKPT_UINT8] = {1, CKPT_CLASS_UNSIGNED, {"uint8", "ByteStorage", "U8", "u1"}},
    [CKPT_BOOL8] = {1, CKPT_CLASS_UNSIGNED, {"bool", "BoolStorage", "BOOL", "b1"}},
    [CKPT_COMPLEX32] = {4, CKPT_CLASS_COMPLEX, {"complex32"}},
    [CKPT_COMPLEX64] = {8, CKPT_CLASS_COMPLEX, {"complex64", "ComplexFloatStorage", "C64", "c8"}},
    [CKPT_COMPLEX128] = {16,
                         CKPT_CLASS_COMPLEX,
                         {"complex128", "ComplexDoubleStorage", NULL, "c16"}},
    [CKPT_FLOAT8_E4M3FN] = {1, CKPT_CLASS_FLOAT, {"float8_e4m3fn", NULL, "F8_E4M3"}},
    [CKPT_FLOAT8_E5M2] = {1, CKPT_CLASS_FLOAT, {"float8_e5m2", NULL, "F8_E5M2"}},
    [CKPT_FLOAT8_E4M3FNUZ] = {1, CKPT_CLASS_FLOAT, {"float8_e4m3fnuz", NULL, "F8_E4M3FNUZ"}},
    [CKPT_FLOAT8_E5M2FNUZ] = {1, CKPT_CLASS_FLOAT, {"float8_e5m2fnuz", NULL, "F8_E5M2FNUZ"}},
    [CKPT_FLOAT8_E8M0FNU] = {1, CKPT_CLASS_FLOAT, {"float8_e8m0fnu", NULL, "F8_E8M0"}},
    [CKPT_FLOAT4_E2M1FN_X2] = {1, CKPT_CLASS_OPAQUE, {"float4_e2m1fn_x2", NULL, "F4"}},
    [CKPT_FLOAT6_E2M3_BYTES] = {1, CKPT_CLASS_OPAQUE, {"float6_e2m3_bytes", NULL, "F6_E2M3"}},
    [CKPT_FLOAT6_E3M2_BYTES] = {1, CKPT_CLASS_OPAQUE, {"float6_e3m2_bytes", NULL, "F6_E3M2"}},
    [CKPT_QINT8] = {1, CKPT_CLASS_SIGNED, {"qint8", "QInt8Storage"}},
    [CKPT_QUINT8] = {1, CKPT_CLASS_UNSIGNED, {"quint8", "QUInt8Storage"}},
    [CKPT_QINT32] = {4, CKPT_CLASS_SIGNED, {"qint32", "QInt32Storage"}},
    [CKPT_QUINT4X2] = {1, CKPT_CLASS_OPAQUE, {"quint4x2", "QUInt4x2Storage"}},
    [CKPT_QUINT2X4] = {1, CKPT_CLASS_OPAQUE, {"quint2x4", "QUInt2x4Storage"}},
    [CKPT_BITS8] = {1, CKPT_CLASS_OPAQUE, {"bits8"}},
    [CKPT_BITS16] = {2, CKPT_CLASS_OPAQUE, {"bits16"}},
    [CKPT_BITS1X8] = {1, CKPT_CLASS_OPAQUE, {"bits1x8"}},
    [CKPT_BITS2X4] = {1, CKPT_CLASS_OPAQUE, {"bits2x4"}},
    [CKPT_BITS4X2] = {1, CKPT_CLASS_OPAQUE, {"bits4x2"}},
    [CKPT_INT1] = {1, CKPT_CLASS_OPAQUE, {"int1"}},
    [CKPT_INT2] = {1, CKPT_CLASS_OPAQUE, {"int2"}},
    [CKPT_INT3] = {1, CKPT_CLASS_OPAQUE, {"int3"}},
    [CKPT_INT4] = {1, CKPT_CLASS_OPAQUE, {"int4"}},
    [CKPT_INT5] = {1, CKPT_CLASS_OPAQUE, {"int5"}},
    [CKPT_INT6] = {1, CKPT_CLASS_OPAQUE, {"int6"}},
    [CKPT_INT7] = {1, CKPT_CLASS_OPAQUE, {"int7"}},
    [CKPT_UINT1] = {1, CKPT_CLASS_OPAQUE, {"uint1"}},
    [CKPT_UINT2] = {1, CKPT_CLASS_OPAQUE, {"uint2"}},
    [CKPT_UINT3] = {1, CKPT_CLASS_OPAQUE, {"uint3"}},
    [CKPT_UINT4] = {1, CKPT_CLASS_OPAQUE, {"uint4"}},
    [CKPT_UINT5] = {1, CKPT_CLASS_OPAQUE, {"uint5"}},
    [CKPT_UINT6] = {1, CKPT_CLASS_OPAQUE, {"uint6"}},
    [CKPT_UINT7] = {1, CKPT_CLASS_OPAQUE, {"uint7"}},
};

const char *ckpt_dtype_name(ckpt_dtype dtype)
{
    return dtypes[dtype].names[CKPT_SPELLING_TORCH];
}

size_t ckpt_dtype_size(ckpt_dtype dtype)
{
    return dtypes[dtype].size;
}

bool ckpt_dtype_is_real(ckpt_dtype dtype)
{
    return dtypes[dtype].class != CKPT_CLASS_COMPLEX && dtypes[dtype].class != CKPT_CLASS_OPAQUE;
}

ckpt_dtype_class ckpt_dtype_classify(ckpt_dtype dtype)
{
    return dtypes[dtype].class;
}

const char *ckpt_dtype_spell(ckpt_dtype dtype, ckpt_spelling spelling)
{
    return dtypes[dtype].names[spelling];
}

bool ckpt_dtype_parse(ckpt_dtype *out, const char *name, ckpt_spelling spelling)
{
    for (ckpt_dtype dtype = 0; name && dtype < CKPT_DTYPE_COUNT; dtype++) {
        const char *known = dtypes[dtype].names[spelling];
        if (known && strcmp(known, name) == 0) {
            *out = dtype;
            return true;
        }
    }
    return false;
}

ckpt_dtype ckpt_dtype_component(ckpt_dtype dtype)
{
    return dtype == CKPT_COMPLEX32    ? CKPT_FLOAT16
           : dtype == CKPT_COMPLEX64  ? CKPT_FLOAT32
           : dtype == CKPT_COMPLEX128 ? CKPT_FLOAT64
                                      : dtype;
}

uint8_t ckpt_dtype_number_size(ckpt_dtype dtype)
{
    return (uint8_t)dtypes[ckpt_dtype_component(dtype)].size;
}
