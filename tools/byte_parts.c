/* Sharing out a checkpoint's bytes. */
#include "byte_parts.h"

#include <string.h>

uint64_t share_out_bytes(uint64_t parts[BYTE_PART_COUNT], const ckpt_doc_info *info,
                         const ckpt_roles *roles)
{
    memset(parts, 0, BYTE_PART_COUNT * sizeof *parts);
    uint64_t total = parts[BYTE_PART_OTHER] = roles->other_bytes;
    for (size_t i = 0; i < roles->count; i++) {
        parts[roles->roles[i].kind] += roles->roles[i].bytes;
        total += roles->roles[i].bytes;
    }
    if (!info->deflated && info->file_size > total)
        parts[BYTE_PART_STRUCTURE] = info->file_size - total;
    return total + parts[BYTE_PART_STRUCTURE];
}

const char *byte_part_name(int part)
{
    return part == BYTE_PART_OTHER       ? "other tensors"
           : part == BYTE_PART_STRUCTURE ? "structure"
                                         : ckpt_role_name(part);
}
