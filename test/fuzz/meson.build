# `./run fuzz` instruments the whole build for libFuzzer. In any other, the targets replay files.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
mutator = static_library('mutator', 'mutate.c', include_directories: libckpt_include)
driver_dep = declare_dependency(
  link_args: fuzzing ? '-fsanitize=fuzzer' : [],
  link_whole: fuzzing ? mutator : [],
  sources: fuzzing ? files('input.c') : files('input.c', 'replay.c'),
)

executable('fuzz-libckpt', 'libckpt.c', dependencies: [driver_dep, libckpt_dep])
if with_trainer
  executable('fuzz-trainer', 'trainer.c', dependencies: [driver_dep, trainer_dep])
endif
