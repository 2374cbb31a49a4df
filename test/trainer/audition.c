/* The audition passes a sound device, and refuses one that gets any one kind of kernel wrong. */
#include "machine/audition.h"
#include "suites.h"

#include <stdlib.h>
#include <string.h>

extern const backend cpu_backend;

static kernel_kind lacking;
static kernel *lists[32];
static size_t list_count;

static backend_failure reserve_zeroed(device *on, size_t size, size_t saved_size)
{
    ck_assert_ptr_null(cpu_backend.reserve(on, size, saved_size));
    memset(cpu_backend.host_block(on), 0, size);
    return NULL;
}

static backend_failure compile_without(executable **out, device *on, const kernel *kernels,
                                       size_t count)
{
    ck_assert(list_count < COUNT_OF(lists));
    kernel *kept = lists[list_count++] = calloc(count, sizeof *kept);
    size_t kept_count = 0;
    for (size_t i = 0; i < count; i++)
        if (kernels[i].kind != lacking)
            kept[kept_count++] = kernels[i];
    return cpu_backend.compile(out, on, kept, kept_count);
}

START_TEST(every_kind_of_kernel_is_heard)
{
    backend faulty = cpu_backend;
    faulty.host_block = NULL;
    faulty.reserve = reserve_zeroed;
    faulty.compile = compile_without;
    lacking = (kernel_kind)_i;
    ckpt_error err = {0};
    ckpt_status status = machine_audition(&(machine){.backend = &faulty}, &err);
    while (list_count)
        free(lists[--list_count]);
    /* A process alone sums nothing over ranks, and only the CPU pairs a convolution's gradients. */
    if (lacking == KERNEL_KIND_COUNT || lacking == KERNEL_ALL_REDUCE || lacking == KERNEL_AWAIT ||
        lacking == KERNEL_CONVOLUTION_GRADIENTS)
        ASSERT_OK(status);
    else
        ck_assert_msg(status != CKPT_OK && strstr(err.message, "disagrees with the CPU"),
                      "kind %d goes untried; add it to run/audition_pieces.c", _i);
}

TCase *audition_tests(void)
{
    TCase *tests = tcase_create("audition");
    tcase_add_loop_test(tests, every_kind_of_kernel_is_heard, 0, KERNEL_KIND_COUNT + 1);
    return tests;
}
