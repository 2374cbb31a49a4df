/* The table of the instruction set that this file is compiled for. */
#include "cpu/simd/vector.h"

const simd_routines SIMD(routines) = {
    .lanes = LANES,
    .panel_width = PANEL_WIDTH,
    .pairs = HAS_PAIRS,
    .multiply = simd_multiply,
    .pack_down = simd_pack_down,
    .pack_across = simd_pack_across,
    .convert = simd_convert,
    .widen = simd_widen,
    .narrow = simd_narrow,
    .depthwise_line = simd_depthwise_line,
    .attention = simd_attention,
    .attention_scratch = simd_attention_scratch,
    .gather_patches = simd_gather_patches,
    .spread_results = simd_spread_results,
    .norm_chunk = simd_norm_chunk,
    .max_pool = simd_max_pool,
    .winograd_share = simd_winograd_share,
};
