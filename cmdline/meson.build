# What ckpt and ckpt-train share. It is compiled into each.
cmdline_include = include_directories('.')
cmdline_sources = files('options.c', 'training.c')
