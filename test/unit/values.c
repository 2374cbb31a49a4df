/* Building, reading and printing values. */
#include <math.h>
#include <string.h>

#include "support.h"

START_TEST(getters_accept_null)
{
    int64_t number = 7;
    ck_assert_int_eq(ckpt_value_kind(NULL), CKPT_NONE);
    ck_assert_uint_eq(ckpt_value_count(NULL), 0);
    ck_assert_ptr_null(ckpt_value_get(ckpt_value_item(ckpt_value_key(NULL, 0), 0), "key"));
    ck_assert_ptr_null(ckpt_value_text(NULL, NULL));
    ck_assert_ptr_null(ckpt_value_class(NULL));
    ck_assert(!ckpt_value_int(&number, NULL) && number == 7);
    ck_assert(!ckpt_tensor_describe(&(ckpt_tensor_info){0}, NULL));
}

START_TEST(whole_floats_and_single_elements_count_as_integers)
{
    float elements[] = {3, 4};
    int64_t number = 0;
    ck_assert(ckpt_value_int(&number, ckpt_float_new(doc, -2.0)) && number == -2);
    ck_assert(ckpt_value_int(&number, float_vector(elements, 1)) && number == 3);
    ck_assert(!ckpt_value_int(&number, float_vector(elements, 2)));
    ck_assert(!ckpt_value_int(&number, ckpt_string_new(doc, "5")));
    ck_assert_int_eq(number, 3);
}

static const double not_integers[] = {2.5, NAN, INFINITY, 0x1p63, -1e300};

START_TEST(other_floats_are_not_integers)
{
    int64_t number;
    ck_assert(!ckpt_value_int(&number, ckpt_float_new(doc, not_integers[_i])));
}

START_TEST(setting_a_key_again_keeps_its_place)
{
    ckpt_value *map = map_of("first", ckpt_int_new(doc, 1));
    ckpt_value_set(doc, map, "second", ckpt_int_new(doc, 2));
    ckpt_value_set(doc, map, "first", ckpt_int_new(doc, 3));
    ASSERT_SHOWS(map, "{'first': 3, 'second': 2}");
    ASSERT_SHOWS(ckpt_value_key(map, 1), "'second'");
    ck_assert(!ckpt_value_item(map, 2) && !ckpt_value_key(map, 2) && !ckpt_value_get(map, "fir"));
}

START_TEST(a_list_keeps_its_items_as_it_grows)
{
    enum { COUNT = 3000 };
    ckpt_value *list = ckpt_list_new(doc);
    for (int i = 0; i < COUNT; i++)
        ckpt_value_append(doc, list, ckpt_int_new(doc, i));
    ck_assert_uint_eq(ckpt_value_count(list), COUNT);
    for (int64_t i = 0, item; i < COUNT; i++)
        ck_assert(ckpt_value_int(&item, ckpt_value_item(list, i)) && item == i);
}

START_TEST(only_containers_take_items)
{
    ckpt_value *one = ckpt_int_new(doc, 1);
    ck_assert(!ckpt_value_append(doc, ckpt_map_new(doc), one));
    ck_assert(!ckpt_value_append(doc, one, one));
    ck_assert(!ckpt_value_set(doc, ckpt_list_new(doc), "key", one));
}

/* As Python's repr prints them. */
static const char *const python_values[][2] = {
    {"constants", "[None, True, False]"},
    {"integers/7", "9223372036854775808"},
    {"integers/8", "-9223372036854775809"},
    {"floats", "[0.1, -0.0, 1e+308, inf, nan]"},
    {"tuples/0", "()"},
    {"tuples/1", "(1,)"},
    {"sets/0", "{1, 2}"},
    {"bytes/1", "b'\\x00\\x80\\xff'"},
};

START_TEST(values_print_as_in_python)
{
    const ckpt_doc *file = opened(FIXTURES "/protocol2-2.6.pt");
    ASSERT_SHOWS(in_root(file, python_values[_i][0]), python_values[_i][1]);
}

START_TEST(big_integers_and_bytes_keep_their_kind)
{
    const ckpt_doc *file = opened(FIXTURES "/protocol4-2.6.pt");
    int64_t number;
    size_t size = 0;
    ck_assert_int_eq(ckpt_value_kind(in_root(file, "integers/7")), CKPT_BIGINT);
    ck_assert(!ckpt_value_int(&number, in_root(file, "integers/7")));
    ck_assert_mem_eq(ckpt_value_text(in_root(file, "bytes/1"), &size), "\x00\x80\xff", 4);
    ck_assert_uint_eq(size, 3);
}

START_TEST(an_object_gives_its_class_and_attributes)
{
    const ckpt_doc *file = opened(FIXTURES "/objects-1.8.pt");
    ck_assert_str_eq(ckpt_value_class(in_root(file, "args")), "argparse.Namespace");
    ASSERT_SHOWS(in_root(file, "args/lr"), "0.1");
    ck_assert_ptr_null(ckpt_value_class(ckpt_doc_root(file)));
    ck_assert_str_eq(ckpt_value_text(in_root(file, "others/2"), NULL), "user_types.Holder");
}

START_TEST(text_is_cut_to_any_capacity)
{
    const char *text = "a long line, with \x1b[31m, \xff and gr\xc3\xb6\xc3\x9f"
                       "e in it";
    for (size_t capacity = 1; capacity < 80; capacity++) {
        char escaped[100], formatted[100];
        memset(escaped, '#', sizeof escaped);
        memset(formatted, '#', sizeof formatted);
        size_t size = ckpt_text_escape(escaped, capacity, text, strlen(text));
        ck_assert(size == strlen(escaped) && size < capacity && escaped[capacity] == '#');
        ck_assert_ptr_null(strpbrk(escaped, "\x1b\xff"));
        size = ckpt_value_format(formatted, capacity, ckpt_string_new(doc, text));
        ck_assert(size == strlen(formatted) && size < capacity && formatted[capacity] == '#');
    }
}

START_TEST(an_error_is_one_safe_line)
{
    ck_assert_int_eq(ckpt_fail(&err, CKPT_INVALID, "bad %s", "a\nb\x1b"), CKPT_INVALID);
    ck_assert_int_eq(err.status, CKPT_INVALID);
    ck_assert_str_eq(err.message, "bad a\\nb\\x1b");
}

TCase *value_tests(void)
{
    TCase *tests = test_case_new("values");
    tcase_add_test(tests, getters_accept_null);
    tcase_add_test(tests, whole_floats_and_single_elements_count_as_integers);
    tcase_add_loop_test(tests, other_floats_are_not_integers, 0, COUNT_OF(not_integers));
    tcase_add_test(tests, setting_a_key_again_keeps_its_place);
    tcase_add_test(tests, a_list_keeps_its_items_as_it_grows);
    tcase_add_test(tests, only_containers_take_items);
    tcase_add_loop_test(tests, values_print_as_in_python, 0, COUNT_OF(python_values));
    tcase_add_test(tests, big_integers_and_bytes_keep_their_kind);
    tcase_add_test(tests, an_object_gives_its_class_and_attributes);
    tcase_add_test(tests, text_is_cut_to_any_capacity);
    tcase_add_test(tests, an_error_is_one_safe_line);
    return tests;
}
