# These files are compiled once for each instruction set; ../dispatch.c picks one at run time.

simd_sets = {'plain': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma']
  # Instrumented, these would slow every sanitized run down tenfold. The tests also run the same
  # source as the narrower sets, which are instrumented.
  avx512 = avx2 + ['-fno-sanitize=all']
  avx512 += ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']
  simd_sets += {'avx2': avx2, 'avx512': avx512, 'avx512_bf16': avx512 + ['-mavx512bf16']}
endif

simd_objects = []
foreach name, flags : simd_sets
  simd_objects += static_library(
    'simd-' + name,
    'attention.c',
    'depthwise_line.c',
    'max_pool.c',
    'multiply.c',
    'norm_passes.c',
    'pack.c',
    'patches.c',
    'table.c',
    'winograd_filters.c',
    'winograd_images.c',
    'winograd_products.c',
    'winograd_share.c',
    c_args: ['-DSIMD_SET=' + name, '-fno-trapping-math', flags],
    dependencies: outside_deps,
    gnu_symbol_visibility: 'hidden',
    include_directories: '../..',
  ).extract_all_objects(recursive: false)
endforeach
