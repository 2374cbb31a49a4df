libckpt_sources += files(
  'checksum.c',
  'cursor.c',
  'draft.c',
  'folder.c',
  'output.c',
  'pool.c',
  'reader.c',
  'source.c',
  'tar.c',
  'zip_read.c',
  'zip_walk.c',
  'zip_write.c',
)
