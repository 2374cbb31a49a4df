subdir('faults')
subdir('unit')
subdir('fuzz')
if with_trainer
  subdir('trainer')
endif
if is_variable('gpu_plugin')
  subdir('gpu')
endif
