- id: ckpt-check
  name: ckpt check
  description: Refuse checkpoints that are damaged, unsafe to load, or not portable.
  # What is staged for a file under Git LFS is its pointer, which is as it should be.
  entry: tools/pre-commit-hook check --strict --ignore lfs-pointer
  language: script
  files: '(?i)(\.(pt|pth|ckpt|safetensors|pth\.tar|pt\.tar)|(model|optimizer)[^/]*\.bin)$'
  require_serial: true
