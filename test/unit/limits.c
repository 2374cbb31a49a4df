/* Structures past the limits are refused, and those just inside them are not. */
#include "support.h"

static ckpt_walk_step count_visit(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)value, (void)path;
    ++*(size_t *)context;
    return CKPT_WALK_INTO;
}

/* Each list holds the next one `width` times. */
static void build_nested_lists(int depth, int width)
{
    ckpt_value *inner = ckpt_none_new(doc);
    for (int level = 0; level < depth; level++) {
        ckpt_value *outer = ckpt_list_new(doc);
        for (int i = 0; i < width; i++)
            ckpt_value_append(doc, outer, inner);
        inner = outer;
    }
    ckpt_doc_set_root(doc, inner);
}

/* Python's own pickler gives up at about 500 levels. */
START_TEST(any_nesting_that_python_writes_is_handled)
{
    size_t visits = 0;
    build_nested_lists(1000, 1);
    ASSERT_OK(ckpt_doc_walk(reopened(doc, CKPT_FORMAT_TORCH_ZIP), count_visit, &visits, &err));
    ck_assert_uint_eq(visits, 1001);
}

START_TEST(endless_nesting_is_an_error_and_not_a_crash)
{
    size_t visits = 0;
    const ckpt_roles *roles;
    build_nested_lists(200000, 1);
    ASSERT_FAILS(ckpt_doc_walk(doc, count_visit, &visits, &err), CKPT_LIMIT);
    ASSERT_FAILS(ckpt_roles_find(&roles, doc, &err), CKPT_LIMIT);
    ASSERT_FAILS(ckpt_doc_save(doc, "file", CKPT_FORMAT_TORCH_ZIP, CKPT_SAVE_NEW, &err),
                 CKPT_LIMIT);
    ck_assert_int_eq(shown(ckpt_doc_root(doc))[0], '[');
    ck_assert_int_eq(files_in_folder(), 0);
}

START_TEST(sharing_that_doubles_at_each_level_ends_the_walk)
{
    size_t visits = 0;
    build_nested_lists(60, 2);
    ckpt_doc *file = reopened(doc, CKPT_FORMAT_TORCH_ZIP);
    ck_assert_uint_lt(ckpt_doc_describe(file)->file_size, 4096);
    ASSERT_FAILS(ckpt_doc_walk(file, count_visit, &visits, &err), CKPT_LIMIT);
}

static float element;
static const int64_t zeros[CKPT_MAX_RANK + 1];
static const ckpt_array bad_arrays[] = {
    {"rank", CKPT_FLOAT32, CKPT_MAX_RANK + 1, zeros, &element},
    {"negative rank", CKPT_FLOAT32, -1, zeros, &element},
    {"type", CKPT_DTYPE_COUNT, 0, NULL, &element},
    {"negative size", CKPT_FLOAT32, 1, (const int64_t[]){-1}, &element},
    {"overflow", CKPT_FLOAT32, 2, (const int64_t[]){INT64_MAX / 2, 5}, &element},
    {"no shape", CKPT_FLOAT32, 1, NULL, &element},
    {"no data", CKPT_FLOAT32, 0, NULL, NULL},
};

START_TEST(one_bad_array_stops_the_save)
{
    ckpt_value *root = ckpt_map_new(doc);
    ck_assert(!ckpt_value_set(doc, root, "w", ckpt_tensor_new(doc, &bad_arrays[_i])));
    ckpt_doc_set_root(doc, root);
    ASSERT_FAILS(ckpt_doc_save(doc, "file", CKPT_FORMAT_TORCH_ZIP, CKPT_SAVE_NEW, &err),
                 CKPT_INVALID);
    ck_assert_int_eq(files_in_folder(), 0);
}

START_TEST(the_highest_rank_comes_back)
{
    ckpt_tensor_info info;
    ckpt_array array = {NULL, CKPT_FLOAT32, CKPT_MAX_RANK, zeros, &element};
    ckpt_doc_set_root(doc, ckpt_tensor_new(doc, &array));
    ck_assert(ckpt_tensor_describe(&info, ckpt_doc_root(reopened(doc, CKPT_FORMAT_TORCH_ZIP))));
    ck_assert_int_eq(info.rank, CKPT_MAX_RANK);
}

TCase *limit_tests(void)
{
    TCase *tests = test_case_new("limits");
    tcase_add_test(tests, any_nesting_that_python_writes_is_handled);
    tcase_add_test(tests, endless_nesting_is_an_error_and_not_a_crash);
    tcase_add_test(tests, sharing_that_doubles_at_each_level_ends_the_walk);
    tcase_add_loop_test(tests, one_bad_array_stops_the_save, 0, COUNT_OF(bad_arrays));
    tcase_add_test(tests, the_highest_rank_comes_back);
    return tests;
}
