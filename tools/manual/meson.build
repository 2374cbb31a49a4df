manual_sources = files('bash.c', 'generate.c', 'man.c', 'offers.c', 'zsh.c')
