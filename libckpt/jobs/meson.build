libckpt_sources += files(
)
