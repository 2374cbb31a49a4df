/* The format that an output's name asks for. Inputs are never judged by their names. */
#include <string.h>
#include <strings.h>

#include "formats/formats.h"
#include "util/error.h"

bool ckpt_format_of_name(ckpt_format *out, const char *path)
{
    static const struct {
        const char *extension;
        ckpt_format format;
    } known[] = {
        {".safetensors", CKPT_FORMAT_SAFETENSORS},
        {".pt", CKPT_FORMAT_TORCH_ZIP},
        {".pth", CKPT_FORMAT_TORCH_ZIP},
        {".ckpt", CKPT_FORMAT_TORCH_ZIP},
        {".bin", CKPT_FORMAT_TORCH_ZIP},
        {".tar", CKPT_FORMAT_TORCH_ZIP},
        {".th", CKPT_FORMAT_TORCH_ZIP},
        {".msgpack", CKPT_FORMAT_MSGPACK},
        {".npz", CKPT_FORMAT_NPZ},
        {".npy", CKPT_FORMAT_NPY},
    };
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < CKPT_COUNT_OF(known); i++)
        if (strcasecmp(extension, known[i].extension) == 0) {
            *out = known[i].format;
            return true;
        }
    return false;
}
