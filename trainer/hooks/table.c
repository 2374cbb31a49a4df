/* The hooks that every run is offered. */
#include "hooks/table.h"

#define LIST(name) &hook_##name,

const hook_type *const all_hooks[] = {EVERY_HOOK(LIST) NULL};
