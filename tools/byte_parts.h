/* Where a checkpoint's bytes go: a part for each kind of role, and two for the rest. */
#ifndef TOOLS_BYTE_PARTS_H
#define TOOLS_BYTE_PARTS_H

#include <ckpt.h>

enum { BYTE_PART_OTHER = CKPT_ROLE_COUNT, BYTE_PART_STRUCTURE, BYTE_PART_COUNT };

/* Returns their sum: the data's own size, which for a deflated file is more than the file's. */
uint64_t share_out_bytes(uint64_t parts[BYTE_PART_COUNT], const ckpt_doc_info *info,
                         const ckpt_roles *roles);
const char *byte_part_name(int part);

#endif
