/* What kernels ask of OpenMP's threads, and the state in which they leave them. */
#include "harness.h"

#include <float.h>
#include <omp.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* oneDNN does these. Its threads wait for each other, and it starts only as many as have work. */
static const convolution narrow_convolutions[] = {
    {4, 6, 3, 8, 20, {3, 1, 2, 1}, 1, {3, 1, 0, 1}},
    {4, 8, 19, 21, 1, {1, 1, 0, 1}, 1, {1, 2, 0, 1}},
};

START_TEST(openmp_may_grant_fewer_threads)
{
    omp_set_dynamic(_i & 2);
    omp_set_max_active_levels(_i & 2 ? 1 : 0);
    begin_with(24, false);
    check_convolution(&narrow_convolutions[_i % 2], OF_WEIGHT, true, false, 0);
    ck_assert_int_eq(omp_get_max_threads(), 24);
    ck_assert_int_eq(omp_get_dynamic(), _i / 2);
}

#ifdef __x86_64__
/* A save uses the same workers between two steps, and a resumed run must round alike. */
START_TEST(every_worker_still_flushes_denormals_after_a_run)
{
    begin_with(24, false);
    check_convolution(&narrow_convolutions[_i / USES], _i % USES, false, false, 0);
    int workers = 0, keeping = 0;
#pragma omp parallel reduction(+ : workers) /* as a save does */
    workers++;
    ck_assert_int_gt(workers, 1);
    /* As the next step does. LLVM's workers take this mode at each region, and GNU's at birth. */
    const unsigned mode = _mm_getcsr();
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#pragma omp parallel reduction(+ : keeping)
    {
        volatile float least = FLT_MIN;
        keeping += omp_get_thread_num() > 0 && least / 2 != 0;
    }
    _mm_setcsr(mode);
    ck_assert_int_eq(keeping, 0);
}
#endif

void add_openmp_tests(TCase *tests)
{
#ifdef __x86_64__
    tcase_add_loop_test(tests, every_worker_still_flushes_denormals_after_a_run, 0,
                        USES * COUNT_OF(narrow_convolutions));
#endif
    tcase_add_loop_test(tests, openmp_may_grant_fewer_threads, 0, 4);
}
