/* Saving and opening again, and what a failed save leaves behind. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

static float weights[] = {1.5F, -2.25F, 3e-8F, 4e20F};
static const ckpt_format formats[] = {CKPT_FORMAT_TORCH_ZIP, CKPT_FORMAT_SAFETENSORS};

static void build_weights(void)
{
    ckpt_doc_set_root(doc, map_of("w", float_vector(weights, COUNT_OF(weights))));
}

static ckpt_status save(const char *path, ckpt_save_mode mode)
{
    return ckpt_doc_save(doc, path, CKPT_FORMAT_TORCH_ZIP, mode, &err);
}

static void save_number(const char *path, int64_t number)
{
    ckpt_doc_set_root(doc, ckpt_int_new(doc, number));
    ASSERT_OK(save(path, CKPT_SAVE_NEW));
}

START_TEST(plain_values_come_back)
{
    ckpt_value *list = ckpt_list_new(doc), *tuple = ckpt_tuple_new(doc);
    const int64_t integers[] = {0, 255, 256, 65536, -1, 2147483648, INT64_MIN, INT64_MAX};
    for (int i = 0; i < COUNT_OF(integers); i++)
        ckpt_value_append(doc, list, ckpt_int_new(doc, integers[i]));
    ckpt_value_append(doc, tuple, ckpt_none_new(doc));
    ckpt_value_append(doc, tuple, ckpt_bool_new(doc, true));
    ckpt_value_append(doc, tuple, ckpt_float_new(doc, 0.1));
    ckpt_value_append(doc, tuple, ckpt_string_new(doc, "größe"));
    ckpt_doc_set_root(doc, map_of("list", list));
    ckpt_value_set(doc, ckpt_doc_root(doc), "tuple", tuple);

    const ckpt_doc *file = reopened(doc, CKPT_FORMAT_TORCH_ZIP);
    ASSERT_SHOWS(in_root(file, "tuple"), "(None, True, 0.1, 'größe')");
    for (int64_t i = 0, found; i < COUNT_OF(integers); i++)
        ck_assert(ckpt_value_int(&found, ckpt_value_item(in_root(file, "list"), i)) &&
                  found == integers[i]);
    ck_assert_int_eq(ckpt_doc_describe(file)->pickle_protocol, 2);
}

START_TEST(tensors_of_each_common_type_come_back)
{
    const ckpt_dtype dtypes[] = {CKPT_FLOAT64, CKPT_BFLOAT16,      CKPT_INT8,
                                 CKPT_UINT32,  CKPT_FLOAT8_E4M3FN, CKPT_COMPLEX64};
    const int64_t shape[] = {2, 3};
    uint8_t bytes[48], found[48];
    for (int i = 0; i < COUNT_OF(bytes); i++)
        bytes[i] = (uint8_t)(i + 1);
    ckpt_doc_set_root(doc, ckpt_map_new(doc));
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        ckpt_value_set(doc, ckpt_doc_root(doc), ckpt_dtype_name(dtypes[i]),
                       ckpt_tensor_new(doc, &(ckpt_array){NULL, dtypes[i], 2, shape, bytes}));

    const ckpt_doc *file = reopened(doc, formats[_i]);
    ck_assert_int_eq(ckpt_doc_describe(file)->format, formats[_i]);
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        const ckpt_value *tensor = in_root(file, ckpt_dtype_name(dtypes[i]));
        ckpt_tensor_info info;
        ck_assert(ckpt_tensor_describe(&info, tensor) && info.dtype == dtypes[i] && info.rank == 2);
        ck_assert_mem_eq(info.shape, shape, sizeof shape);
        ASSERT_OK(ckpt_tensor_read(found, dtypes[i], tensor, 0, 6, &err));
        ck_assert_mem_eq(found, bytes, 6 * ckpt_dtype_size(dtypes[i]));
    }
}

START_TEST(a_tensor_larger_than_the_output_buffers_comes_back)
{
    static float big[2500001], found[COUNT_OF(big)];
    for (int i = 0; i < COUNT_OF(big); i++)
        big[i] = (float)i;
    ckpt_doc_set_root(doc, map_of("big", float_vector(big, COUNT_OF(big))));
    ckpt_value_set(doc, ckpt_doc_root(doc), "empty", float_vector(big, 0));

    const ckpt_doc *copy = reopened(reopened(doc, formats[_i]), formats[1 - _i]);
    ASSERT_OK(ckpt_tensor_read(found, CKPT_FLOAT32, in_root(copy, "big"), 0, COUNT_OF(big), &err));
    int wrong = 0;
    for (int i = 0; i < COUNT_OF(big); i++)
        wrong += found[i] != big[i];
    ck_assert_int_eq(wrong, 0);
    ck_assert_int_eq(ckpt_value_kind(in_root(copy, "empty")), CKPT_TENSOR);
}

START_TEST(arrays_at_one_address_stay_tied)
{
    build_weights();
    ckpt_value_set(doc, ckpt_doc_root(doc), "tied", float_vector(weights, COUNT_OF(weights)));
    const ckpt_doc *file = reopened(doc, CKPT_FORMAT_TORCH_ZIP);
    ckpt_tensor_info first, second;
    ck_assert(ckpt_tensor_describe(&first, in_root(file, "w")));
    ck_assert(ckpt_tensor_describe(&second, in_root(file, "tied")));
    ck_assert_int_eq(first.storage, second.storage);
}

START_TEST(a_new_save_does_not_replace)
{
    save_number("file", 1);
    build_weights();
    ASSERT_FAILS(save("file", CKPT_SAVE_NEW), CKPT_EXISTS);
    ASSERT_SHOWS(ckpt_doc_root(opened("file")), "1");
    ck_assert_int_eq(files_in_folder(), 1);
}

START_TEST(replacing_keeps_the_permissions)
{
    struct stat after;
    save_number("file", 1);
    ck_assert_int_eq(chmod("file", 0640), 0);
    ckpt_doc_set_root(doc, ckpt_int_new(doc, 2));
    ASSERT_OK(save("file", CKPT_SAVE_REPLACE));
    ASSERT_SHOWS(ckpt_doc_root(opened("file")), "2");
    ck_assert(stat("file", &after) == 0 && (after.st_mode & 0777) == 0640);
    ck_assert_int_eq(files_in_folder(), 1);
}

START_TEST(a_full_disk_leaves_the_old_file_alone)
{
    static float big[100000];
    struct rlimit limit;
    save_number("file", 1);
    ckpt_doc_set_root(doc, float_vector(big, COUNT_OF(big)));
    ck_assert(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && getrlimit(RLIMIT_FSIZE, &limit) == 0);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof big / 2, limit.rlim_max}), 0);
    ckpt_status status = save("file", CKPT_SAVE_REPLACE);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &limit), 0);

    ASSERT_FAILS(status, CKPT_IO);
    ASSERT_SHOWS(ckpt_doc_root(opened("file")), "1");
    ck_assert_int_eq(files_in_folder(), 1);
}

START_TEST(what_a_format_cannot_hold_is_not_written)
{
    ckpt_doc_set_root(doc, map_of("epoch", ckpt_int_new(doc, 1)));
    ck_assert(ckpt_doc_save(doc, "file", CKPT_FORMAT_SAFETENSORS, CKPT_SAVE_NEW, &err));
    ASSERT_FAILS(ckpt_doc_save(doc, "file", CKPT_FORMAT_TORCH_LEGACY, CKPT_SAVE_NEW, &err),
                 CKPT_UNSUPPORTED);
    ASSERT_FAILS(save("absent/file", CKPT_SAVE_NEW), CKPT_IO);
    ck_assert_int_eq(files_in_folder(), 0);
}

START_TEST(damage_is_found_and_never_copied)
{
    float found[1];
    build_weights();
    ASSERT_OK(save("file", CKPT_SAVE_NEW));
    damage("file", &weights[2], sizeof weights[2]);

    ASSERT_FAILS(ckpt_doc_verify(opened("file"), &err), CKPT_DAMAGED);
    ASSERT_FAILS(ckpt_tensor_read(found, CKPT_FLOAT32, in_root(opened("file"), "w"), 0, 1, &err),
                 CKPT_DAMAGED);
    ASSERT_FAILS(ckpt_doc_save(opened("file"), "copy", formats[_i], CKPT_SAVE_NEW, &err),
                 CKPT_DAMAGED);
    ck_assert_int_eq(files_in_folder(), 1);
}

/* Only the first store to a mapped page changes the file's times, so this is like a failing disk.
 */
START_TEST(damage_that_comes_after_verifying_is_not_copied)
{
    static float big[100000];
    const size_t counts[] = {1000, COUNT_OF(big)}, place = 2000; /* summed whole, and in parts */
    ckpt_doc_set_root(doc, map_of("w", float_vector(big, (int64_t)counts[_i])));
    ASSERT_OK(save("file", CKPT_SAVE_NEW));
    int fd = open("file", O_RDWR);
    volatile uint8_t *bytes = mmap(NULL, place + 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    ck_assert(bytes != MAP_FAILED);
    bytes[place] = 0;
    ckpt_doc *file = opened("file");
    ASSERT_OK(ckpt_doc_verify(file, &err));

    bytes[place] = 1;

    ckpt_status status = ckpt_doc_save(file, "copy", CKPT_FORMAT_TORCH_ZIP, CKPT_SAVE_NEW, &err);
    /* The page may have been written to the disk meanwhile, and then the change shows. */
    ck_assert(status == CKPT_DAMAGED || strstr(err.message, "changed"));
    ck_assert_int_eq(files_in_folder(), 1);
    munmap((void *)bytes, place + 1);
    close(fd);
}

START_TEST(a_file_that_shrinks_while_open_is_an_error)
{
    static float big[100000];
    ckpt_doc_set_root(doc, map_of("w", float_vector(big, COUNT_OF(big))));
    const ckpt_value *tensor = in_root(reopened(doc, formats[_i]), "w");
    ck_assert_int_eq(truncate("saved", 1000), 0);
    ck_assert(ckpt_tensor_read(big, CKPT_FLOAT32, tensor, 0, COUNT_OF(big), &err));
}

START_TEST(opening_tells_absent_from_cut_from_foreign)
{
    ckpt_doc *file = NULL;
    ASSERT_FAILS(ckpt_doc_open(&file, "absent", &err), CKPT_IO);
    ASSERT_FAILS(ckpt_doc_open(&file, FIXTURES "/../catalog.py", &err), CKPT_FOREIGN);
    build_weights();
    ASSERT_OK(ckpt_doc_save(doc, "file", formats[_i], CKPT_SAVE_NEW, &err));
    ck_assert_int_eq(truncate("file", (off_t)ckpt_doc_describe(opened("file"))->file_size - 5), 0);
    ASSERT_FAILS(ckpt_doc_open(&file, "file", &err), CKPT_TRUNCATED);
}

TCase *saving_tests(void)
{
    TCase *tests = test_case_new("saving");
    const int both = COUNT_OF(formats);
    tcase_add_test(tests, plain_values_come_back);
    tcase_add_loop_test(tests, tensors_of_each_common_type_come_back, 0, both);
    tcase_add_loop_test(tests, a_tensor_larger_than_the_output_buffers_comes_back, 0, both);
    tcase_add_test(tests, arrays_at_one_address_stay_tied);
    tcase_add_test(tests, a_new_save_does_not_replace);
    tcase_add_test(tests, replacing_keeps_the_permissions);
    tcase_add_test(tests, a_full_disk_leaves_the_old_file_alone);
    tcase_add_test(tests, what_a_format_cannot_hold_is_not_written);
    tcase_add_loop_test(tests, damage_is_found_and_never_copied, 0, both);
    tcase_add_loop_test(tests, damage_that_comes_after_verifying_is_not_copied, 0, 2);
    tcase_add_loop_test(tests, a_file_that_shrinks_while_open_is_an_error, 0, both);
    tcase_add_loop_test(tests, opening_tells_absent_from_cut_from_foreign, 0, both);
    return tests;
}
