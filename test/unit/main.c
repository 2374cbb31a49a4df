/* Runs the library's unit tests. */
#include "support.h"

int main(void)
{
    Suite *suite = suite_create("libckpt");
    suite_add_tcase(suite, value_tests());
    suite_add_tcase(suite, tensor_tests());
    suite_add_tcase(suite, walking_tests());
    suite_add_tcase(suite, saving_tests());
    suite_add_tcase(suite, ordering_tests());
    suite_add_tcase(suite, state_tests());
    suite_add_tcase(suite, limit_tests());
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_NORMAL);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed != 0;
}
