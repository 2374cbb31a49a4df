subdir('unit')
if get_option('trainer')
  subdir('trainer')
endif
